//! What the steps that score a stored model have in common.

use engine_backend::ArrayRef;
use engine_core::machine::require_memory;
use engine_core::{Auto, Context, Error, Input, OneOrMany, Part, Ref, Result, ResultExt};
use engine_data::{
    Dataloader, Dataset, DatasetKind, DefaultDataloader, HeldOut, Loader, Purpose, Seen, SeenRows, Split,
};
use engine_nn::Precision;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::device::Device;
use crate::inference::{Event, Runner};
use crate::loss::Loss;
use crate::metric::{self, Metric};
use crate::scorer::Scorer;
use crate::trained::{ModelKind, TrainedModel};
use crate::{Head, diagnosis, weights};

/// A model, the data to score it on, and the measures to take.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Scoring {
    /// The trained model. Its own preprocessing and order of labels apply to the data.
    pub model: Input<ModelKind>,
    /// The data.
    dataset: Ref<DatasetKind>,
    /// The split to score.
    #[serde(default)]
    #[schemars(with = "String")]
    pub split: SplitName,
    /// What to do if the model was trained on some of its rows, on their groups or on later times. A training
    /// split is never refused.
    #[serde(default)]
    seen_rows: SeenRows,
    /// The head to score, if the model has several.
    #[serde(default)]
    head: Option<String>,
    /// The loss. By default it is the one that the model was trained with.
    #[serde(default)]
    loss: Auto<OneOrMany<Part<dyn Loss>>>,
    /// The metrics. By default they are the usual ones for the task and those of the model's step.
    #[serde(default)]
    metrics: Auto<OneOrMany<Part<dyn Metric>>>,
    /// How the split is cut into batches. By default they have a size that is fast for the data.
    #[serde(default)]
    dataloader: Option<Part<dyn Dataloader>>,
    /// What matrix products are rounded to.
    #[serde(default, skip_serializing_if = "Precision::is_f32")]
    precision: Precision,
    /// Where the model runs.
    #[serde(default, skip_serializing_if = "Device::is_cpu")]
    pub device: Device,
}

/// A split's name, which is `test` unless it is written.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub struct SplitName(Option<String>);

impl SplitName {
    pub fn is_written(&self) -> bool {
        self.0.is_some()
    }

    fn as_str(&self) -> &str {
        self.0.as_deref().unwrap_or("test")
    }
}

impl From<String> for SplitName {
    fn from(name: String) -> Self {
        Self(Some(name))
    }
}

impl From<SplitName> for String {
    fn from(name: SplitName) -> Self {
        name.as_str().to_owned()
    }
}

impl Scoring {
    pub fn check(&self) -> Result<()> {
        check_losses(&self.loss)?;
        self.metrics.given().map_or(Ok(()), |given| metric::check_distinct(given))?;
        self.dataset.facts().map_or(Ok(()), |facts| facts.check_split(self.split.as_str()).at("split"))
    }

    /// A report for each of the model's snapshots after `updates`, where `None` is the model itself.
    /// With `diagnoses`, the files of a [`diagnosis`] are written too.
    pub fn reports(
        &self,
        context: &Context,
        updates: &[Option<u64>],
        diagnoses: bool,
    ) -> Result<Vec<Map<String, Value>>> {
        let folder = self.model.path()?;
        let (network, provenance) =
            TrainedModel::describe(folder, context.registry()).map_err(|error| self.model.blame(error))?;
        let position = network.find_head(self.head.as_deref()).at("head")?;
        let (head, trained_with) = (&network.heads[position], &provenance.criteria[position]);

        let unknown = |field: &'static str| {
            move |error: Error| {
                Error::new(format!("cannot use the model's {field}: {error}"))
                    .hint(format!("set `{field}`"))
                    .at("model")
            }
        };
        let losses: Vec<Part<dyn Loss>> = match self.loss.given() {
            Some(given) => given.to_vec(),
            None => context.registry().parse(&trained_with.loss).map_err(unknown("loss"))?,
        };
        losses
            .iter()
            .filter_map(|loss| loss.attachment())
            .try_for_each(|it| it.locate(folder))
            .map_err(unknown("loss"))?;
        let mut metrics = match self.metrics.given() {
            Some(given) => given.to_vec(),
            None => {
                let own: Vec<Part<dyn Metric>> =
                    context.registry().parse(&trained_with.metrics).map_err(unknown("metrics"))?;
                [own, head.task.metrics()].concat()
            }
        };
        let diagnoses = diagnoses && head.task.is_plain();
        metrics.extend(diagnosis::metric_for(&head.signature.target).filter(|_| diagnoses));
        let task = Scorer::new(&network, position, &losses, &metrics)?;

        let dataset = Dataset::open(self.dataset.path()?).at("dataset")?;
        let seen = Seen::read(folder).map_err(|error| self.model.blame(error))?;
        let split = dataset.split(self.split.as_str());
        let HeldOut { split, seen, note } =
            split.and_then(|split| seen.hold_out(split, self.seen_rows)).at("split")?;
        note.iter().for_each(|note| context.notice(note));
        let loader = scoring_loader(self.dataloader.as_ref(), &split, head).at("dataset")?;
        loader.notes().iter().for_each(|note| context.notice(note));
        let mut runner = Runner::new(&network, &task, self.precision);
        let (footprint, of_weights) =
            (runner.footprint(&*loader, self.device.is_cpu())?, weights::memory_use(&network.parameters));
        let [least, most] =
            [1, context.cores()].map(|count| footprint.total(count).saturating_add(of_weights.bytes));
        let reserved = context.reserve_memory(least, most)?;
        let memory = reserved.bytes().saturating_sub(of_weights.bytes);
        require_memory("scoring", &[footprint.uses(1), vec![of_weights]].concat(), reserved.limit())?;
        let mut backend =
            runner.backend(&*loader, &footprint, (context.cores(), memory), self.device.open(context)?)?;
        let mut uploaded = None;
        let progress = context.progress((loader.examples().unwrap_or(0) * updates.len()) as u64, "examples");
        let report = |update: &Option<u64>| {
            let path = update.map_or(folder.join(TrainedModel::WEIGHTS), |update| {
                TrainedModel::snapshot_path(folder, update)
            });
            let weights =
                weights::read(&path, &network.parameters).map_err(|error| self.model.blame(error))?;
            let handle = backend.upload(&weights, uploaded)?;
            uploaded = Some(handle);
            let sums =
                runner.score(&mut *backend, ArrayRef { host: &weights, handle }, &*loader, |event| {
                    if let Event::Finished(_, batch, ()) = event {
                        progress.advance(batch.examples);
                    }
                    context.stop_if_interrupted()
                })?;
            let mut report = task.report(&sums);
            if report["loss"].is_null() {
                let cause = match sums.targets {
                    0 => "none of its examples has a label that counts",
                    _ => "the model's outputs for it are not finite; look for extreme values in the data",
                };
                return Err(Error::new(format!("cannot score `{}`: {cause}", split.name())).at("split"));
            }
            if seen > 0 {
                report.insert("seen_rows".into(), seen.into());
            }
            if diagnoses {
                diagnosis::write(context, &mut report, &network, position, &weights, &split)?;
            }
            Ok(report)
        };
        updates.iter().map(report).collect()
    }
}

/// Each example of `split` once, in the batches of `dataloader` or else in those that are fast for `head`.
pub fn scoring_loader(
    dataloader: Option<&Part<dyn Dataloader>>,
    split: &Split,
    head: &Head,
) -> Result<Box<dyn Loader>> {
    let fast = DefaultDataloader::with_batch_size(head.inference_batch_size());
    dataloader.map_or(&fast as &dyn Dataloader, |given| &**given).build(
        split,
        &head.preprocessing,
        Purpose::Score,
    )
}

pub fn check_losses(losses: &Auto<OneOrMany<Part<dyn Loss>>>) -> Result<()> {
    let is_empty = losses.given().is_some_and(|losses| losses.is_empty());
    if is_empty { Err(Error::new("there must be at least one loss").at("loss")) } else { Ok(()) }
}
