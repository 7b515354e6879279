//! Running one step under its lock, and filing what it made.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::time::Instant;

use engine_workspace::{Area, Digest, Outcome, Run, Shelf, Staging, Status};

use super::RunOptions;
use super::ending::Ending;
use super::resolve::Resolved;
use super::watch::Watch;
use crate::dependencies::{CHECKPOINT_FILES, Tracker};
use crate::error::Nature;
use crate::plan::Node;
use crate::spread::Crew;
use crate::{Context, Error, Plan, Result};

pub(super) struct Attempt<'a> {
    pub plan: &'a Plan,
    pub run: &'a Run,
    pub options: &'a RunOptions,
    pub node: &'a Node,
    pub resolved: Resolved,
    pub cores: Arc<AtomicUsize>,
    pub is_forced: bool,
}

impl Attempt<'_> {
    /// It always returns, because the scheduler waits for it.
    pub fn run(self) -> Ending {
        without_panic(|| Ok(self.run_and_log()))
            .unwrap_or_else(|error| Ending::failed(Some(self.resolved.key), error))
    }

    fn run_and_log(&self) -> Ending {
        let (key, started) = (self.resolved.key, Instant::now());
        self.plan.engine.console.line(format_args!("{}: running", self.node.name));
        self.journal(&Ending::new(Status::Pending, Some(key)));
        let prepared =
            self.run.stage().map_err(Error::from).and_then(|staging| Ok((self.context(&staging)?, staging)));
        let (mut context, staging) = match prepared {
            Ok(prepared) => prepared,
            Err(error) => return Ending::failed(Some(key), error),
        };
        let ending = self
            .compute(&mut context, &staging, started)
            .unwrap_or_else(|error| Ending::failed(Some(key), error));
        ending.error.iter().for_each(|error| context.log(format_args!("error: {error}")));
        if let Some(filed) = ending.key.filter(|filed| *filed != key) {
            self.run.workspace().copy_logs(key, filed);
        }
        let counters = std::mem::take(&mut *context.counters.lock().unwrap());
        let ending = Ending { seconds: started.elapsed().as_secs_f64(), counters, ..ending };
        self.journal(&ending);
        ending
    }

    fn journal(&self, ending: &Ending) {
        self.run.journal(&ending.record(self.node, &self.plan.nodes));
    }

    /// Whether it runs only to be compared with its stored result.
    fn is_check(&self) -> bool {
        self.is_forced && self.options.compare_only
    }

    /// Whether later runs may build on its outcome and its states.
    fn is_kept(&self) -> bool {
        self.resolved.instance(self.node).cacheable() && !self.is_check()
    }

    fn context(&self, staging: &Staging) -> Result<Context> {
        let (engine, key, instance) =
            (&self.plan.engine, self.resolved.key, self.resolved.instance(self.node));
        let (name, interrupt) = (&self.node.name, self.options.interrupt.clone());
        let mut context = Context {
            project: self.plan.folder(),
            output: staging.output(),
            config: Some(self.node.counted.clone()),
            profile: self.options.profile.then(|| self.run.file_for(name, "trace.json")),
            cores: self.cores.clone(),
            crew: Crew::led_from(self.options.world.as_ref(), self.node, instance, key),
            ..Context::apart(name.clone(), instance, engine.clone(), staging.path(), interrupt)
        };
        if self.is_check() {
            return Ok(context);
        }
        context.log_path = engine.workspace.path(Area::Logs, key);
        context.checkpoints = Shelf::new(engine.workspace.path(Area::Checkpoints, key));
        if self.is_forced {
            context.checkpoints.clear()?;
        }
        // A step that resumes goes on with its log.
        let has_files = context
            .checkpoints
            .side_file(CHECKPOINT_FILES)
            .read_dir()
            .is_ok_and(|mut it| it.next().is_some());
        if context.checkpoints.names()?.is_empty() && !has_files {
            engine.workspace.retire_log(key)?;
        }
        // Even a result that is not kept must not come from stale checkpoints.
        let track = |surroundings| Tracker::new(engine.workspace.clone(), self.plan.folder(), surroundings);
        context.tracker = self.resolved.surroundings.clone().map(track);
        if self.is_kept() {
            let (states, is_forced) = (self.run.states(key), self.is_forced);
            context.open_states =
                Box::new(move |hash| if is_forced { states.open_afresh(hash) } else { states.open(hash) });
        } else {
            // They outlast an interruption, and go with the checkpoints.
            let checkpoints = context.checkpoints.clone();
            context.open_states = Box::new(move |hash| Shelf::new(checkpoints.side_file(&hash.to_string())));
        }
        Ok(context)
    }

    fn compute(&self, context: &mut Context, staging: &Staging, started: Instant) -> Result<Ending> {
        let (key, instance) = (self.resolved.key, self.resolved.instance(self.node));
        let watch = Arc::new(Watch::new(self.run.workspace(), self.node, &self.resolved)?);
        // A state that was made from other data must never be there, since the process may be killed at any time.
        context.guard = Some(watch.clone());
        let ran = without_panic(|| instance.step.run(context));
        // A program's checkpoints pass no guard.
        watch
            .check()
            .inspect_err(|_| _ = std::fs::remove_dir_all(context.checkpoints.side_file(CHECKPOINT_FILES)))?;
        let failure = match ran {
            Err(error) if error.0.nature != Nature::Remembered => return Err(error),
            ran => ran.err(),
        };
        let stored = self.run.commit(staging)?;
        let message = failure.as_ref().map(|error| error.message().to_owned());
        let (seconds, states) = (started.elapsed().as_secs_f64(), context.states.lock().unwrap());
        let mut outcome = Outcome {
            result: stored.digest,
            failure: message,
            is_local: failure.is_some() && !instance.step.deterministic(),
            seconds,
            states: states.keys().copied().collect(),
            dependencies: None,
        };
        let key = if self.is_kept() { self.file(context, &mut outcome)? } else { key };
        states.values().try_for_each(|shelf| shelf.end_loans(&context.checkpoints))?;
        context.checkpoints.clear()?;
        Ok(Ending { error: failure, ..Ending::stored(Status::Ran, key, outcome, stored) })
    }

    /// Files the outcome, unless it cannot be tied to its dependencies. Returns the key that the run's record gets.
    fn file(&self, context: &Context, outcome: &mut Outcome) -> Result<Digest> {
        let config_key = self.resolved.key;
        match context.tracker.as_ref().map(|tracker| tracker.conclude(config_key)).transpose() {
            Ok(dependencies) => outcome.dependencies = dependencies,
            Err(doubt) => {
                context.notice(format_args!(
                    "{doubt}, so it will run again next time; if that cannot change its result, list it in `untracked`"
                ));
                return Ok(config_key);
            }
        }
        let key = outcome.dependencies.as_ref().map_or(config_key, |dependencies| dependencies.key());
        self.run.file(key, outcome)?;
        Ok(key)
    }
}

fn without_panic<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
        let message =
            panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        Err(Error::new(format!("it panicked, which is a bug: {}", message.unwrap_or("no message"))))
    })
}
