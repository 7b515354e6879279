//! Callbacks: all that happens in a run besides the updates themselves.
//!
//! ```
//! use engine_core::{Config, Result};
//! use engine_train::callback::{Callback, Hooks, Outline, Run, Traits};
//!
//! /// Stops when an update's loss is below `loss`.
//! #[derive(Clone, serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
//! struct GoodEnough {
//!     loss: f64,
//! }
//!
//! impl Config for GoodEnough {
//!     const NAME: &str = "good_enough";
//! }
//!
//! impl Callback for GoodEnough {
//!     fn start(&self, _: &Outline) -> Result<Box<dyn Hooks + '_>> {
//!         Ok(Box::new(self.clone()))
//!     }
//!
//!     fn traits(&self) -> Traits {
//!         Traits { ignores_length: true, ..Traits::default() }
//!     }
//! }
//!
//! impl Hooks for GoodEnough {
//!     fn after_update(&mut self, run: &mut Run) -> Result<()> {
//!         if run.history.mean("loss", 1) < self.loss { run.stop() } else { Ok(()) }
//!     }
//! }
//!
//! engine_core::Registry::default().part::<dyn Callback, GoodEnough>(|part| part);
//! ```

mod early_stopping;
mod ema;
mod feed;
mod goal;
pub(crate) mod log;
mod parameter_statistics;
mod run;
mod snapshots;
pub(crate) mod watchdog;

use engine_core::{Family, Registry, Result};

pub(crate) use self::goal::Patience;
pub use self::goal::{Goal, Outline, Report};
pub use self::parameter_statistics::{Histogram, Logged};
pub(crate) use self::run::Controls;
pub use self::run::{Memory, Run};
pub use crate::train::History;

/// A description of a callback, which becomes [`Hooks`] once the run is laid out.
///
/// One that cannot change the result sets [`Config::WATCH_ONLY`](engine_core::Config::WATCH_ONLY).
pub trait Callback: Send + Sync {
    /// Checks the settings against the run. It is called again when a run resumes, so whatever must
    /// outlast that belongs in [`Run::memory`].
    fn start(&self, outline: &Outline) -> Result<Box<dyn Hooks + '_>>;

    /// What the step must know about it beforehand.
    fn traits(&self) -> Traits {
        Traits::default()
    }
}

impl Family for dyn Callback {
    const NAME: &str = "callback";
}

/// What a callback tells about itself.
#[derive(Clone, Debug, Default)]
pub struct Traits {
    /// Until [`Hooks::after_run`], it acts the same however long the run is. Otherwise no run with
    /// this callback continues another.
    pub ignores_length: bool,
    /// It is an error without a `validation_split`.
    pub needs_validation: bool,
    /// The metric that it watches, if it names one.
    pub metric: Option<String>,
    /// Whether lower is better for that metric, if it says.
    pub minimize: Option<bool>,
    /// It makes `best` the default of `select`, and its metric that of `val_metric_name`.
    pub prefers_best: bool,
    /// It calls [`Run::average_weights`]. Its hooks are called before the others'.
    pub averages_weights: bool,
}

/// The hooks that are called often.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Occasion {
    /// [`Hooks::before_update`] and [`Hooks::after_update`].
    Update,
    /// [`Hooks::on_log`].
    Log,
    /// [`Hooks::before_epoch`] and [`Hooks::after_epoch`].
    Epoch,
}

/// How much of a [`Run`] must be up to date. A run on a GPU has to wait for more than the counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Sight {
    /// The counts of updates, examples and tokens. The run's methods need no more.
    Counts,
    /// Also the history and the gradient norms.
    History,
    /// Also the weights.
    Weights,
}

/// The moments at which a callback is called. Each does nothing by default.
#[allow(unused_variables)]
pub trait Hooks {
    /// The most arrays of the weights' size that it keeps, for planning memory.
    fn arrays(&self) -> usize {
        0
    }

    /// What the hooks of an occasion read.
    fn sight(&self, occasion: Occasion) -> Sight {
        Sight::Weights
    }

    /// Whether the other hooks read [`Run::weights`]. If none does, a validation leaves the weights on the device.
    fn reads_weights(&self) -> bool {
        true
    }

    /// Before the first update that this process computes, so also when a run resumes.
    fn before_run(&mut self, run: &mut Run) -> Result<()> {
        Ok(())
    }

    /// Before an epoch's first update.
    fn before_epoch(&mut self, run: &mut Run) -> Result<()> {
        Ok(())
    }

    /// Before the batch, or under `grad_accum` the batches, of one update.
    fn before_update(&mut self, run: &mut Run) -> Result<()> {
        Ok(())
    }

    /// When the weights have moved and the history has the update's line.
    fn after_update(&mut self, run: &mut Run) -> Result<()> {
        Ok(())
    }

    /// Each `log_every` updates. That setting is outside the ID, so this hook can only watch.
    fn on_log(&mut self, run: &Run) -> Result<()> {
        Ok(())
    }

    /// Before each validation. If an interruption cuts that short, only its batches come again.
    fn before_validation(&mut self, run: &mut Run) -> Result<()> {
        Ok(())
    }

    /// When a batch of the validation set `set` is handed out. Several are under way at once.
    fn before_validation_batch(&mut self, set: &str, batch: u64) {}

    /// With each validation batch's own loss, in order.
    fn after_validation_batch(&mut self, set: &str, batch: u64, loss: f64) {}

    /// With the metrics of each validation.
    fn after_validation(&mut self, run: &mut Run, report: &Report) -> Result<()> {
        Ok(())
    }

    /// After an epoch's last update, and its validation if there is one.
    fn after_epoch(&mut self, run: &mut Run) -> Result<()> {
        Ok(())
    }

    /// When the run fails or is interrupted, with all of the history that there is.
    fn on_failure(&mut self, history: &crate::train::History) {}

    /// After the closing validation. Files written to the context's output are part of the result.
    fn after_run(&mut self, run: &mut Run) -> Result<()> {
        Ok(())
    }
}

pub(crate) fn register(registry: &mut Registry) {
    registry.part::<dyn Callback, early_stopping::EarlyStopping>(|part| part);
    registry.part::<dyn Callback, ema::Ema>(|part| part);
    registry.part::<dyn Callback, snapshots::Snapshots>(|part| part);
    registry.part::<dyn Callback, parameter_statistics::ParameterStatistics>(|part| part);
}
