use std::sync::Arc;

use engine_workspace::Digest;
use serde::Serialize;

use crate::dependencies::Surroundings;
use crate::identity::{self, View};
use crate::{Config, Context, Family, Result};

/// A unit of work whose result is a folder, determined by its config and its inputs.
pub trait Step: Config {
    /// The kind of result. A [`Ref`](crate::Ref) that wants another kind is refused before anything runs.
    type Output: Kind;

    /// Counts of work done that `--json` reports, such as `updates_run`.
    ///
    /// Each is 0 unless [`Context::count`] adds to it, so a cached step reports 0.
    const COUNTERS: &'static [&'static str] = &[];

    /// Does the work, and writes the result into [`Context::output`].
    ///
    /// The result must hold no times, paths, step names or host names.
    fn run(&self, context: &Context) -> Result<()>;

    /// Checks the config against the [facts](crate::Ref::facts) of the steps that it refers to.
    ///
    /// It is called before any step starts, also on a cache hit, so it should open no data.
    fn check(&self) -> Result<()> {
        Ok(())
    }

    /// What the config alone tells about the result, for the [`check`](Self::check) of later steps.
    fn facts(&self) -> Option<<Self::Output as Kind>::Facts> {
        None
    }

    /// Whether the same config and inputs always give the same bytes.
    fn deterministic(&self) -> bool {
        true
    }

    /// Whether a stored result may stand in for running the step.
    fn cacheable(&self) -> bool {
        true
    }

    /// Whether it saves when it is [interrupted](Context::interrupted), and goes on from there.
    ///
    /// Its Slurm job is then requeued at the time limit, as long as one of its counters has moved.
    fn resumes(&self) -> bool {
        false
    }

    /// The most cores that the step can use; `usize::MAX` for any number. See [`Context::cores`].
    fn max_cores(&self) -> usize {
        1
    }

    /// Where its programs are found, if it runs other people's code.
    ///
    /// What a [`Recorder`](crate::dependencies::Recorder) sees them use then counts in its key, as do the run
    /// bits of its inputs. Its [checkpoints](Context::checkpoints) go by its config alone.
    fn surroundings(&self) -> Option<Surroundings> {
        None
    }

    /// For an [implied](crate::Input::implied) step: whether its files show that it has nothing to do. It is then left
    /// out of the run, and the input that stands for it has no path.
    fn is_idle(&self) -> bool {
        false
    }

    /// Work that this step may have in common with others, so that they take turns.
    fn shared_work(&self) -> Result<Option<SharedWork>> {
        Ok(None)
    }

    /// What `--dry-run` says about the step. The paths of references exist only where they are cached.
    fn describe(&self, _registry: &crate::Registry) -> Result<Option<String>> {
        Ok(None)
    }
}

/// A kind of result, such as a dataset or a model.
pub trait Kind: 'static {
    /// A noun for messages. Kinds are the same if their names are.
    const NAME: &'static str;
    /// What an address in its place will be opened as, for its [resolver](crate::remote::Resolver::resolve_as).
    const ROLE: &'static str = Self::NAME;
    /// What can be known about such a result before it exists, such as the names of its splits.
    type Facts: Send + Sync + 'static;
}

/// Files with no further meaning.
pub enum Files {}

impl Kind for Files {
    const NAME: &str = "folder of files";
    type Facts = ();
}

/// In a reference: any result will do. As an output: it may be any kind, so its reader must check.
pub enum Any {}

impl Kind for Any {
    const NAME: &str = "result";
    type Facts = ();
}

/// Names work that several steps have in common.
///
/// Steps with equal `work` run one after another by rising `order`, so that each finds what the
/// earlier ones left in [`Context::states`]. It only orders: none fails because another did.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SharedWork {
    pub(crate) work: Digest,
    pub(crate) order: u64,
}

impl SharedWork {
    /// `work` is any selection from the config, such as a tuple of fields. It counts as it does in the ID.
    pub fn new(work: &impl Serialize, order: u64) -> Result<Self> {
        Ok(SharedWork { work: identity::digest(&identity::tree(work, View::Id)?), order })
    }

    /// Whether both name the same work.
    pub fn is_with(&self, other: &Self) -> bool {
        self.work == other.work
    }
}

pub(crate) type Facts = Arc<dyn std::any::Any + Send + Sync>;

/// [`Step`] without its types, as the scheduler sees it.
pub(crate) trait AnyStep: Send + Sync {
    fn kind(&self) -> &'static str;
    fn counters(&self) -> &'static [&'static str];
    fn run(&self, context: &Context) -> Result<()>;
    fn check(&self) -> Result<()>;
    fn facts(&self) -> Option<Facts>;
    fn deterministic(&self) -> bool;
    fn cacheable(&self) -> bool;
    fn resumes(&self) -> bool;
    fn max_cores(&self) -> usize;
    fn surroundings(&self) -> Option<Surroundings>;
    fn is_idle(&self) -> bool;
    fn shared_work(&self) -> Result<Option<SharedWork>>;
    fn describe(&self, registry: &crate::Registry) -> Result<Option<String>>;
}

impl Family for dyn AnyStep {
    const NAME: &str = "step";

    fn shared_fields(generator: &mut schemars::SchemaGenerator) -> Option<schemars::Schema> {
        Some(crate::plan::shared_fields(generator))
    }
}

impl<S: Step> AnyStep for S {
    fn kind(&self) -> &'static str {
        <S::Output as Kind>::NAME
    }
    fn counters(&self) -> &'static [&'static str] {
        S::COUNTERS
    }
    fn run(&self, context: &Context) -> Result<()> {
        Step::run(self, context)
    }
    fn check(&self) -> Result<()> {
        Step::check(self)
    }
    fn facts(&self) -> Option<Facts> {
        Some(Arc::new(Step::facts(self)?))
    }
    fn deterministic(&self) -> bool {
        Step::deterministic(self)
    }
    fn cacheable(&self) -> bool {
        Step::cacheable(self)
    }
    fn resumes(&self) -> bool {
        Step::resumes(self)
    }
    fn max_cores(&self) -> usize {
        Step::max_cores(self)
    }
    fn surroundings(&self) -> Option<Surroundings> {
        Step::surroundings(self)
    }
    fn is_idle(&self) -> bool {
        Step::is_idle(self)
    }
    fn shared_work(&self) -> Result<Option<SharedWork>> {
        Step::shared_work(self)
    }
    fn describe(&self, registry: &crate::Registry) -> Result<Option<String>> {
        Step::describe(self, registry)
    }
}
