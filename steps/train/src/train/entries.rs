//! A step's datasets, each with the settings that apply to it.

use engine_core::{Auto, OneOrMany, OneOrMap, Part, Ref};
use engine_data::{Dataloader, DatasetKind};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::config::TrainConfig;
use crate::loss::Loss;
use crate::metric::Metric;
use crate::task::Task;

/// What one of several datasets has of its own. Each setting that is left out is the step's.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct TaskSettings {
    /// The name of its head; by default its own. Datasets that name the same head share it.
    pub head: Option<String>,
    /// How often it is picked when `mix` is `weight`, relative to the others.
    pub weight: f64,
    /// What its loss is multiplied by.
    pub loss_weight: f64,
    /// What is learned from it, in place of the step's `task`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub task: Option<Part<dyn Task>>,
    /// Its loss.
    pub loss: Auto<OneOrMany<Part<dyn Loss>>>,
    /// Its metrics in validation.
    pub metrics: Auto<OneOrMany<Part<dyn Metric>>>,
    /// Its split to train on.
    pub train_split: Option<String>,
    /// Its splits to validate on; `[]` for none.
    pub validation_split: Option<OneOrMany<String>>,
    /// How it is cut into batches.
    pub train_dataloader: Option<Part<dyn Dataloader>>,
}

impl TaskSettings {
    const UNSET: Self = Self {
        head: None,
        weight: 1.0,
        loss_weight: 1.0,
        task: None,
        loss: Auto::Auto,
        metrics: Auto::Auto,
        train_split: None,
        validation_split: None,
        train_dataloader: None,
    };
}

impl Default for TaskSettings {
    fn default() -> Self {
        Self::UNSET
    }
}

/// One dataset with the settings that apply to it.
pub struct Entry<'a> {
    /// Its name, if the datasets have names.
    pub name: Option<&'a str>,
    pub dataset: &'a Ref<DatasetKind>,
    pub head: Option<&'a str>,
    pub weight: f64,
    pub loss_weight: f64,
    pub task: Option<&'a Part<dyn Task>>,
    pub loss: Option<&'a [Part<dyn Loss>]>,
    pub metrics: Option<&'a [Part<dyn Metric>]>,
    pub train_split: &'a str,
    pub validation_splits: &'a [String],
    pub dataloader: &'a Part<dyn Dataloader>,
    own: &'a TaskSettings,
}

impl Entry<'_> {
    /// The place of its `train_split` in the step.
    pub fn train_split_field(&self) -> String {
        self.field("train_split", self.own.train_split.is_some())
    }

    /// The place of its `validation_split` in the step.
    pub fn validation_split_field(&self) -> String {
        self.field("validation_split", self.own.validation_split.is_some())
    }

    fn field(&self, field: &str, is_own: bool) -> String {
        self.name.filter(|_| is_own).map_or(field.to_owned(), |name| format!("tasks.{name}.{field}"))
    }
}

impl TrainConfig {
    /// Each dataset, in the order of their names.
    pub fn entries(&self) -> Vec<Entry<'_>> {
        static UNSET: TaskSettings = TaskSettings::UNSET;
        let datasets = match &self.dataset {
            OneOrMap::One(dataset) => vec![(None, dataset)],
            OneOrMap::Map(named) => {
                named.iter().map(|(name, dataset)| (Some(name.as_str()), dataset)).collect()
            }
        };
        let entries = datasets.into_iter().map(|(name, dataset)| {
            let own = name.and_then(|name| self.tasks.get(name)).unwrap_or(&UNSET);
            Entry {
                name,
                dataset,
                head: own.head.as_deref().or(name),
                weight: own.weight,
                loss_weight: own.loss_weight,
                task: own.task.as_ref().or(self.task.as_ref()),
                loss: own.loss.given().or(self.loss.given()).map(|given| &given[..]),
                metrics: own.metrics.given().or(self.metrics.given()).map(|given| &given[..]),
                train_split: own.train_split.as_ref().unwrap_or(&self.train_split),
                validation_splits: own.validation_split.as_ref().unwrap_or(&self.validation_split),
                dataloader: own.train_dataloader.as_ref().unwrap_or(&self.train_dataloader),
                own,
            }
        });
        entries.collect()
    }
}
