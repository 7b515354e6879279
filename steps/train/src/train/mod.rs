//! The step that trains a model.

mod budget;
mod check;
mod checkpoints;
mod config;
mod describe;
mod devices;
mod divergence;
mod entries;
mod first_weights;
mod fitted;
mod freeze;
mod groups;
mod history;
mod hooks;
mod init;
mod learner;
mod loss_scale;
mod mixture;
mod plan;
mod profile;
mod ranks;
mod result;
mod reuse;
mod setup;
mod stage;
mod state;
mod step;
mod teacher;
mod trainer;
mod update;
mod validation;

use std::time::Duration;

use engine_core::config::{by_shape, parse};
use engine_core::{Config, Context, Registry, Result, SharedWork, Step};
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};

use self::budget::Budget;
pub(crate) use self::config::TrainConfig;
pub(crate) use self::fitted::Fitted;
pub use self::history::History;
pub(crate) use self::history::Written;
use self::plan::RunPlan;
pub(crate) use self::setup::Setup;
use self::trainer::Trainer;
use crate::callback::watchdog::Watchdog;
use crate::{ModelFacts, ModelKind};

#[derive(Serialize, JsonSchema)]
#[serde(transparent)]
pub struct Train(TrainConfig);

impl<'de> Deserialize<'de> for Train {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        by_shape(deserializer, |written| {
            Ok(Self(parse::<TrainConfig>(&groups::inherit(written.clone()))?.with_defaults()))
        })
    }
}

impl Config for Train {
    const NAME: &str = "train";
    const VERSION: Option<u32> = crate::numeric_version(4);

    fn validate(&self) -> Result<()> {
        self.0.validate()
    }
}

impl Step for Train {
    type Output = ModelKind;
    const COUNTERS: &[&str] = &["updates_run"];

    fn run(&self, context: &Context) -> Result<()> {
        let setup = Setup::new(&self.0, context.registry())?;
        setup.notes.iter().for_each(|note| context.notice(note));
        let scorers = setup.scorers()?;
        let plan = RunPlan::new(&setup, &scorers)?;
        let callbacks = hooks::attach(&self.0, &plan.outline)?;
        let budget = Budget::new(&plan, &callbacks)?;
        context.notice(describe::summary(&plan, &budget));
        let timeout = Duration::try_from_secs_f64(self.0.stall_timeout).unwrap_or(Duration::MAX);
        context.on_ranks(ranks::usable(context, &plan), |ranks| {
            std::thread::scope(|scope| {
                Trainer::new(
                    context,
                    ranks,
                    (&plan, budget),
                    callbacks,
                    Watchdog::start(scope, context, timeout),
                )?
                .run()
            })
        })
    }

    fn check(&self) -> Result<()> {
        self.0.check()
    }

    fn facts(&self) -> Option<ModelFacts> {
        Some(ModelFacts { saves_optimizer: self.0.save_optimizer })
    }

    fn deterministic(&self) -> bool {
        self.0.model.deterministic() && self.0.device.is_cpu()
    }

    fn resumes(&self) -> bool {
        true
    }

    fn max_cores(&self) -> usize {
        usize::MAX
    }

    fn shared_work(&self) -> Result<Option<SharedWork>> {
        reuse::shared_work(&self.0)
    }

    fn describe(&self, registry: &Registry) -> Result<Option<String>> {
        let datasets_ready = self.0.entries().iter().all(|entry| entry.dataset.path().is_ok());
        if !datasets_ready || self.0.init.iter().chain(&self.0.teacher).any(|it| it.path().is_err()) {
            return Ok(None);
        }
        let setup = Setup::new(&self.0, registry)?;
        let scorers = setup.scorers()?;
        let plan = RunPlan::new(&setup, &scorers)?;
        let budget = Budget::new(&plan, &hooks::attach(&self.0, &plan.outline)?)?;
        describe::in_full(&plan, &budget).map(Some)
    }
}
