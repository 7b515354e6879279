//! A dataset step, a training step with nested parts, and a step that does what a test tells it to.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::sync::Mutex;

use engine_core::*;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub fn registry() -> Registry {
    let mut registry = Registry::default();
    registry.step::<Data>().step::<Fit>().step::<Task>();
    registry.part::<dyn Rule, Sgd>(|part| part).part::<dyn Rule, Chain>(|part| part);
    registry.part::<dyn Rule, Logger>(|part| part).part::<dyn Rule, Unversioned>(|part| part);
    registry
}

macro_rules! config {
    ($type:ty, $name:literal $(, $($more:tt)*)?) => {
        impl Config for $type {
            const NAME: &str = $name;
            const VERSION: Option<u32> = Some(1);
            $($($more)*)?
        }
    };
}

pub enum Dataset {}

impl Kind for Dataset {
    const NAME: &str = "dataset";
    type Facts = Vec<String>;
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Data {
    path: Option<OneOrMap<Input>>,
    #[serde(flatten)]
    splitting: Splitting,
}

#[derive(Serialize, Deserialize, JsonSchema)]
struct Splitting {
    #[serde(default)]
    splits: BTreeMap<String, f64>,
    groups: Option<Input>,
}

config!(Data, "data");

impl Step for Data {
    type Output = Dataset;

    fn facts(&self) -> Option<Vec<String>> {
        Some(self.splitting.splits.keys().cloned().collect())
    }

    fn run(&self, context: &Context) -> Result<()> {
        context.write_json("metrics.json", &self.splitting.splits)
    }
}

pub trait Rule: Send + Sync {}

impl Family for dyn Rule {
    const NAME: &str = "rule";
    const DEFAULT_TYPE: Option<&str> = Some("sgd");
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Sgd {
    pub learning_rate: f64,
    betas: [f32; 2],
}

config!(
    Sgd,
    "sgd",
    fn validate(&self) -> Result<()> {
        if self.learning_rate < 0.0 {
            Err(Error::new("must not be negative").at("learning_rate"))
        } else {
            Ok(())
        }
    }
);

#[derive(Serialize, Deserialize, JsonSchema)]
struct Chain {
    rules: Vec<Part<dyn Rule>>,
}

config!(Chain, "chain");

#[derive(Serialize, Deserialize, JsonSchema)]
struct Logger {
    every: Option<u32>,
}

config!(Logger, "logger", const WATCH_ONLY: bool = true;);

#[derive(Serialize, Deserialize, JsonSchema)]
struct Unversioned {}

impl Config for Unversioned {
    const NAME: &str = "unversioned";
}

impl Rule for Sgd {}
impl Rule for Chain {}
impl Rule for Logger {}
impl Rule for Unversioned {}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Fit {
    dataset: Ref<Dataset>,
    split: Option<String>,
    #[serde(default)]
    rule: OneOrMany<Part<dyn Rule>>,
    #[serde(default)]
    seed: u64,
    #[serde(default)]
    shards: Auto<NonZeroUsize>,
    #[serde(default, serialize_with = "outside_id")]
    device_count: usize,
}

config!(Fit, "fit");

impl Step for Fit {
    type Output = Files;

    fn check(&self) -> Result<()> {
        match (&self.split, self.dataset.facts()) {
            (Some(split), Some(splits)) if !splits.contains(split) => {
                Err(Error::unknown("split", split, splits).at("split"))
            }
            _ => Ok(()),
        }
    }

    fn run(&self, context: &Context) -> Result<()> {
        context.write_json("rule.json", &self.rule)
    }
}

type Behaviour = Box<dyn Fn(&Task, &Context) -> Result<()> + Send + Sync>;

/// What the tasks of each test do, by the test's name.
pub static BEHAVIOURS: Mutex<BTreeMap<String, &'static Behaviour>> = Mutex::new(BTreeMap::new());

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Task {
    pub test: String,
    pub size: u64,
    pub after: Vec<Input>,
    pub shares: bool,
    pub parallel: bool,
}

config!(Task, "task");

impl Step for Task {
    type Output = Files;
    const COUNTERS: &[&str] = &["work"];

    fn max_cores(&self) -> usize {
        if self.parallel { usize::MAX } else { 1 }
    }

    fn shared_work(&self) -> Result<Option<SharedWork>> {
        self.shares.then(|| SharedWork::new(&self.test, self.size)).transpose()
    }

    fn run(&self, context: &Context) -> Result<()> {
        let behaviour = BEHAVIOURS.lock().unwrap()[&self.test];
        behaviour(self, context)
    }
}
