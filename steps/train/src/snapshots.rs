//! The steps that read a model's snapshots.

use std::num::NonZeroUsize;

use engine_backend::{Array, Backend};
use engine_core::{Config, Context, Error, Files, Input, Result, Step};
use engine_data::Seen;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::scoring::Scoring;
use crate::trained::{ModelFacts, ModelKind, TrainedModel};
use crate::{range, weights};

/// A model whose weights are the average of another's last snapshots.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AverageSnapshots {
    /// A model that was trained with the `snapshots` callback.
    model: Input<ModelKind>,
    /// How many of the last snapshots to average. By default, all.
    #[serde(default)]
    last: Option<NonZeroUsize>,
    /// Makes it a moving average, in which each snapshot has `1 - decay` of the weight when it is added.
    #[serde(default)]
    decay: Option<f64>,
}

impl Config for AverageSnapshots {
    const NAME: &str = "average_snapshots";
    const VERSION: Option<u32> = crate::numeric_version(2);

    fn validate(&self) -> Result<()> {
        self.decay.map_or(Ok(()), |decay| range::fraction_below_one("decay", decay))
    }
}

impl Step for AverageSnapshots {
    type Output = ModelKind;

    fn run(&self, context: &Context) -> Result<()> {
        let (folder, blame) = (self.model.path()?, |error| self.model.blame(error));
        let (network, provenance) = TrainedModel::describe(folder, context.registry()).map_err(blame)?;
        let all = TrainedModel::snapshots(folder).map_err(blame)?;
        let count = self.last.map_or(all.len(), NonZeroUsize::get);
        let too_few = || Error::new(format!("the model has only {} snapshots", all.len())).at("last");
        let first = all.len().checked_sub(count).ok_or_else(too_few)?;

        let (mut cpu, mut average) =
            (crate::device::cpu(1, context.cores())?, Array::on_host(weights::zeros(&network.parameters)?));
        for (index, &update) in all[first..].iter().enumerate() {
            context.stop_if_interrupted()?;
            let snapshot = weights::read(&TrainedModel::snapshot_path(folder, update), &network.parameters)
                .map_err(blame)?;
            let share =
                self.decay.filter(|_| index > 0).map_or(1.0 / (index + 1) as f64, |decay| 1.0 - decay);
            cpu.blend(&mut average, Array::on_host(snapshot).borrow(), share as f32)?;
        }
        Seen::read(folder).map_err(blame)?.write(context.output())?;
        TrainedModel::write(context.output(), &network, &average.host, &provenance)
    }

    fn facts(&self) -> Option<ModelFacts> {
        Some(ModelFacts { saves_optimizer: false })
    }

    fn max_cores(&self) -> usize {
        usize::MAX
    }
}

/// Scores each of a model's snapshots. `snapshots.jsonl` has a line for each, with its `step`.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
#[schemars(!transparent)]
pub struct EvalSnapshots {
    #[schemars(flatten)]
    scoring: Scoring,
}

impl Config for EvalSnapshots {
    const NAME: &str = "eval_snapshots";
    const VERSION: Option<u32> = crate::numeric_version(4);
}

impl Step for EvalSnapshots {
    type Output = Files;

    fn run(&self, context: &Context) -> Result<()> {
        let model = &self.scoring.model;
        let updates: Vec<_> = TrainedModel::snapshots(model.path()?)
            .map_err(|error| model.blame(error))?
            .into_iter()
            .map(Some)
            .collect();
        let lines =
            updates.iter().zip(self.scoring.reports(context, &updates, false)?).map(|(&update, report)| {
                let line: Map<_, _> =
                    [("step".to_owned(), update.into())].into_iter().chain(report).collect();
                format!("{}\n", Value::Object(line))
            });
        context.write("snapshots.jsonl", lines.collect::<String>())
    }

    fn deterministic(&self) -> bool {
        self.scoring.device.is_cpu()
    }

    fn check(&self) -> Result<()> {
        self.scoring.check()
    }

    fn max_cores(&self) -> usize {
        usize::MAX
    }
}
