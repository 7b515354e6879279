//! The settings of a training step.

use std::collections::BTreeMap;
use std::num::{NonZeroU16, NonZeroU64, NonZeroUsize};

use engine_core::{Auto, Input, OneOrMany, OneOrMap, Part, Ref, outside_id};
use engine_data::{Dataloader, DatasetKind, DefaultDataloader, PreprocessingSettings, SeenRows};
use engine_nn::Precision;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::entries::TaskSettings;
use super::freeze::Freeze;
use super::groups::ParameterGroup;
use super::loss_scale::LossScale;
use super::mixture::Mix;
use crate::callback::Callback;
use crate::device::Device;
use crate::loss::Loss;
use crate::metric::Metric;
use crate::model::Model;
use crate::optimizer::Optimizer;
use crate::schedule::{self, Scheduler};
use crate::span::Period;
use crate::task::Task;
use crate::{ModelKind, Span};

/// Trains a model. The result has its weights, its preprocessing, its metrics and its history.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TrainConfig {
    /// The architecture. Its inputs and outputs follow from the dataset.
    pub model: Part<dyn Model>,
    /// What the model learns from the data. By default it predicts the dataset's target.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub task: Option<Part<dyn Task>>,
    /// The data, or an object from the name of each task to its data.
    pub dataset: OneOrMap<Ref<DatasetKind>>,
    /// Settings for some of the named datasets.
    #[serde(default)]
    pub tasks: BTreeMap<String, TaskSettings>,
    /// How each update picks one of several datasets.
    #[serde(default)]
    pub mix: Mix,
    /// How columns become the model's inputs and target.
    #[serde(default)]
    pub preprocessing: PreprocessingSettings,
    /// How the weights move.
    pub optimizer: Part<dyn Optimizer>,
    /// Parameters with optimizers of their own. A parameter belongs to the first group that names it.
    #[serde(default)]
    pub parameter_groups: Vec<ParameterGroup>,
    /// What scales the learning rate over the run.
    #[serde(default = "schedule::constant")]
    pub lr_scheduler: Part<dyn Scheduler>,
    /// The loss, or several that add up by their `weight`. By default it is the usual one for the task.
    #[serde(default)]
    pub loss: Auto<OneOrMany<Part<dyn Loss>>>,
    /// What validation measures besides the loss. By default, the usual metrics for the task.
    #[serde(default)]
    pub metrics: Auto<OneOrMany<Part<dyn Metric>>>,
    /// What the history records of each update's own examples. By default, a classifier's accuracy.
    #[serde(default)]
    pub train_metrics: Auto<OneOrMany<Part<dyn Metric>>>,
    /// The number of updates. With 0, the result has the first weights.
    #[serde(default)]
    pub train_steps: Option<u64>,
    /// The number of passes over the data. Without `train_steps` it is 1.
    #[serde(default)]
    pub train_epochs: Option<f64>,
    /// How the training split is cut into batches.
    #[serde(default = "default_dataloader")]
    pub train_dataloader: Part<dyn Dataloader>,
    /// The batches in one update. An epoch's last update may have fewer.
    #[serde(default = "one_batch")]
    pub grad_accum: NonZeroU16,
    /// Decides the first weights, the order of the data, dropout and augmentation.
    #[serde(default = "number::<{ crate::DEFAULT_SEED }>")]
    pub seed: u64,
    /// Weights to start from: a trained model, which brings its preprocessing, or a safetensors file.
    #[serde(default)]
    pub init: Option<Input<ModelKind>>,
    /// A trained model that stays as it is, and whose logits the loss can read. It brings its preprocessing.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub teacher: Option<Input<ModelKind>>,
    /// Whether the optimizer goes on from its state in `init`, which must have `save_optimizer`.
    #[serde(default)]
    pub init_optimizer: bool,
    /// Whether the result has the optimizer's state after the last update.
    #[serde(default)]
    pub save_optimizer: bool,
    /// The split to train on.
    #[serde(default = "train_split")]
    pub train_split: String,
    /// The split to validate on, or several, which are reported apart and together.
    #[serde(default, deserialize_with = "none_if_null")]
    pub validation_split: OneOrMany<String>,
    /// What to do if validation rows, their groups or later times are also trained on.
    #[serde(default)]
    pub seen_rows: SeenRows,
    /// How validation sets are cut into batches. By default they have a size that is fast for the data.
    #[serde(default)]
    pub validation_dataloader: Option<Part<dyn Dataloader>>,
    /// Validates on one fixed sample of this many batches, of the training size unless
    /// `validation_dataloader` gives another.
    #[serde(default)]
    pub validation_steps: Option<NonZeroUsize>,
    /// The time between validations; by default an epoch. There is always one after the last update.
    #[serde(default)]
    pub validate_every: Option<Span>,
    /// The metric that says which weights are best: by default that of early stopping, or else `loss`.
    #[serde(default)]
    pub val_metric_name: Option<String>,
    /// Whether lower is better for it. By default it is as in early stopping, or else the metric knows.
    #[serde(default)]
    pub minimize_val_metric: Option<bool>,
    /// Which weights are the result. The default is `last`, or `best` under early stopping.
    #[serde(default)]
    pub select: Option<Select>,
    /// Scales the whole gradient down to this norm if it is longer.
    #[serde(default)]
    pub clip_grad_norm: Option<f64>,
    /// Limits each number of the gradient to plus or minus this, after `clip_grad_norm`.
    #[serde(default)]
    pub clip_grad_value: Option<f64>,
    /// What matrix products are rounded to in training. The weights stay `f32`.
    #[serde(default)]
    pub precision: Precision,
    /// What the loss is multiplied by under `fp16`, so that small gradients survive. By default it is dynamic.
    #[serde(default)]
    pub loss_scale: Option<LossScale>,
    /// The pieces into which each batch is cut, and so the most replicas that can share it. On a GPU the
    /// default is 1, and with `"device": "xla"` it is `device_count`.
    #[serde(default)]
    pub shards: Auto<NonZeroUsize>,
    /// Parameters that are not trained, for good or at first.
    #[serde(default)]
    pub freeze: OneOrMany<Freeze>,
    /// What else happens during the run.
    #[serde(default)]
    pub callbacks: OneOrMany<Part<dyn Callback>>,
    /// Where it trains.
    #[serde(default)]
    pub device: Device,
    /// The number of replicas. By default it is what is fastest here, or one GPU. It changes no byte of the
    /// result, except through XLA.
    #[serde(default, serialize_with = "outside_id")]
    pub device_count: Auto<NonZeroUsize>,
    /// The updates between two lines of the log.
    #[serde(default = "count::<10>", serialize_with = "outside_id")]
    pub log_every: NonZeroU64,
    /// The time between recovery checkpoints: updates, `{"epochs": N}` or `{"seconds": N}`.
    #[serde(default, serialize_with = "outside_id")]
    pub checkpoint_every: Period,
    /// How many of the last checkpoints to keep until the step has its result.
    #[serde(default = "count::<5>", serialize_with = "outside_id")]
    pub keep_checkpoints: NonZeroU64,
    /// The seconds after which a batch that has not finished is reported. The run goes on waiting.
    #[serde(default = "five_minutes", serialize_with = "outside_id")]
    pub stall_timeout: f64,
}

/// Which weights are the result.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Select {
    /// Those after the last update.
    Last,
    /// Those of the validation with the best `val_metric_name`.
    Best,
}

impl TrainConfig {
    pub fn validates(&self) -> bool {
        self.entries().iter().any(|entry| !entry.validation_splits.is_empty())
    }

    pub fn metric_name(&self) -> &str {
        self.val_metric_name.as_deref().unwrap_or("loss")
    }

    /// Spells out the defaults that depend on other settings, so that writing them leaves the ID alone.
    pub fn with_defaults(mut self) -> Self {
        let stopper =
            self.callbacks.iter().map(|callback| callback.traits()).find(|traits| traits.prefers_best);
        if let Some(traits) = &stopper {
            self.val_metric_name = self.val_metric_name.or_else(|| traits.metric.clone());
            if traits.metric.is_none() || traits.metric == self.val_metric_name {
                self.minimize_val_metric = self.minimize_val_metric.or(traits.minimize);
            }
        }
        self.val_metric_name.get_or_insert_with(|| "loss".into());
        self.select.get_or_insert(if stopper.is_some() { Select::Best } else { Select::Last });
        if self.train_steps.is_none() {
            self.train_epochs.get_or_insert(1.0);
        }
        if self.device == Device::Xla && self.shards.given().is_none() {
            self.shards = self
                .device_count
                .given()
                .copied()
                .filter(|count| count.get() > 1)
                .map_or(self.shards, Auto::Given);
        }
        if self.precision == Precision::Fp16 {
            self.loss_scale.get_or_insert_default();
        }
        self.loss_scale.iter_mut().for_each(LossScale::complete);
        if self.metric_name() == "loss" && self.minimize_val_metric == Some(true) {
            self.minimize_val_metric = None;
        }
        if self.validate_every == Some(Span::EPOCH) && self.validates() {
            self.validate_every = None;
        }
        self
    }
}

fn default_dataloader() -> Part<dyn Dataloader> {
    Part::new(DefaultDataloader::default(), |part| part)
}

fn none_if_null<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<OneOrMany<String>, D::Error> {
    Option::deserialize(deserializer).map(Option::unwrap_or_default)
}

fn one_batch() -> NonZeroU16 {
    NonZeroU16::MIN
}

fn number<const N: u64>() -> u64 {
    N
}

fn count<const N: u64>() -> NonZeroU64 {
    const { NonZeroU64::new(N).unwrap() }
}

fn five_minutes() -> f64 {
    300.0
}

fn train_split() -> String {
    "train".into()
}
