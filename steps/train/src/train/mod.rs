//! The step that trains a model.

mod budget;
mod check;
mod checkpoints;
mod describe;
mod divergence;
mod entries;
mod first_weights;
mod freeze;
mod gradient;
mod groups;
mod history;
mod hooks;
mod init;
mod loss_scale;
mod mixture;
mod on_gpu;
mod preparation;
mod profile;
mod ranks;
mod recipe;
mod result;
mod reuse;
mod setup;
mod state;
mod trainer;
mod update;
mod validation;

use std::time::Duration;

use engine_core::config::{by_shape, parse};
use engine_core::{Config, Context, Registry, Result, SharedWork, Step};
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};

pub use self::history::History;
pub(crate) use self::history::Written;
use self::preparation::Preparation;
use self::recipe::Recipe;
use self::setup::Setup;
use self::trainer::Trainer;
use crate::callback::watchdog::Watchdog;
use crate::{ModelFacts, ModelKind};

#[derive(Serialize, JsonSchema)]
#[serde(transparent)]
pub struct Train(Recipe);

impl<'de> Deserialize<'de> for Train {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        by_shape(deserializer, |written| {
            Ok(Self(parse::<Recipe>(&groups::inherit(written.clone()))?.with_defaults()))
        })
    }
}

impl Config for Train {
    const NAME: &str = "train";
    const VERSION: Option<u32> = Some(4);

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
        let tasks = setup.tasks()?;
        let preparation = Preparation::new(&setup, &tasks)?;
        context.notice(describe::summary(&preparation));
        let timeout = Duration::try_from_secs_f64(self.0.stall_timeout).unwrap_or(Duration::MAX);
        context.on_ranks(ranks::usable(context, &preparation), |ranks| {
            std::thread::scope(|scope| {
                Trainer::new(context, ranks, preparation, Watchdog::start(scope, context, timeout))?.run()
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
        if !datasets_ready || self.0.init.as_ref().is_some_and(|init| init.path().is_err()) {
            return Ok(None);
        }
        let setup = Setup::new(&self.0, registry)?;
        describe::in_full(&Preparation::new(&setup, &setup.tasks()?)?).map(Some)
    }
}
