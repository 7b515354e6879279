//! The keys that any step may have beside its own fields, under Tango's names.

use std::num::NonZeroUsize;
use std::sync::Arc;

use bytesize::ByteSize;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use crate::config::{Link, by_shape, parse, parse_root};
use crate::dependencies::Surroundings;
use crate::step::AnyStep;
use crate::{Error, Input, Part, Registry, Result, near_miss};

const KEYS: [&str; 4] = ["cache_results", "step_extra_dependencies", "step_metadata", "step_resources"];

#[derive(Deserialize, JsonSchema)]
pub(crate) struct Options {
    /// With `false`, the step runs every time.
    pub cache_results: Option<bool>,
    /// Paths or references that count in the ID although the step does not read them.
    #[serde(default)]
    pub step_extra_dependencies: Vec<Input>,
    /// Anything, to be kept in the run's record. It does not count in the ID.
    #[serde(default)]
    pub step_metadata: Value,
    /// What the step needs in order to start.
    #[serde(default)]
    pub step_resources: Resources,
}

/// What a step needs in order to start. On one machine only cores and memory count; the rest is for Slurm.
#[derive(Clone, Default, Deserialize, JsonSchema)]
pub struct Resources {
    /// The cores that it gets, on each rank.
    pub cpu_count: Option<f64>,
    /// The memory that must be left for it, such as `"8GiB"`, on each node.
    pub memory: Option<Bytes>,
    /// The GPUs on each node of its job.
    pub gpu_count: Option<usize>,
    /// Their type, as the cluster names it.
    pub gpu_type: Option<String>,
    /// The nodes of its job.
    pub nodes: Option<NonZeroUsize>,
    /// The processes that share its training. By default there is one on each node.
    pub ranks: Option<NonZeroUsize>,
    /// Its job's time limit as Slurm writes it, such as `"2:30:00"` or `"1-12"`.
    pub time: Option<String>,
    /// More options for `sbatch`, such as `["--partition=long"]`.
    #[serde(default)]
    pub sbatch: Vec<String>,
    /// Accepted as in Tango. It has no effect.
    #[serde(rename = "machine")]
    _machine: Option<String>,
    /// Accepted as in Tango. It has no effect.
    #[serde(rename = "shared_memory")]
    _shared_memory: Option<Bytes>,
}

impl Resources {
    /// The number of processes in its job.
    pub fn rank_count(&self) -> usize {
        self.ranks.or(self.nodes).map_or(1, usize::from)
    }

    /// The whole cores that it asks for.
    pub fn cores(&self) -> Option<NonZeroUsize> {
        NonZeroUsize::new(self.cpu_count?.ceil() as usize)
    }
}

/// A number of bytes, or a string such as `2.5GiB`.
#[derive(Clone, Copy, JsonSchema)]
#[schemars(extend("type" = ["integer", "string"]))]
pub struct Bytes(pub u64);

impl<'de> Deserialize<'de> for Bytes {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        by_shape(deserializer, |value| match value.as_str().map(str::parse::<ByteSize>) {
            Some(Ok(size)) => Ok(Bytes(size.as_u64())),
            Some(Err(_)) => Err(Error::new(format!("expected a size such as \"2.5GiB\", found {value}"))),
            None => parse(value).map(Bytes),
        })
    }
}

/// The schema of these keys and of `sweep`, which is gone by the time that they are read.
pub(crate) fn shared_fields(generator: &mut SchemaGenerator) -> Schema {
    let mut schema = Options::json_schema(generator);
    schema.ensure_object()["properties"]["sweep"] = serde_json::json!({
        "type": "object",
        "description": "Lists of values by the dotted path of a field, or `{\"grid\": {...}, \"sample\": N}`. \
            The step runs at each point.",
    });
    schema
}

/// One parse of a step's config.
pub(crate) struct Instance {
    pub step: Part<dyn AnyStep>,
    pub options: Options,
    pub links: Vec<Arc<Link>>,
    pub written: Arc<Value>,
}

impl Instance {
    pub fn parse(registry: &Registry, written: &Arc<Value>) -> Result<Self> {
        let read = |value: &Value| {
            if !value.is_object() {
                return Err(Error::new(format!(
                    "expected a step, as an object with a `type`, found {value}"
                )));
            }
            let options = KEYS.into_iter().filter_map(|key| Some((key, value.get(key)?.clone())));
            Ok((Part::read_without(value, &KEYS)?, parse(&options.collect())?))
        };
        let ((step, options), links) = parse_root(registry, written, read).map_err(suggest_option)?;
        Ok(Instance { step, options, links, written: written.clone() })
    }

    pub fn cacheable(&self) -> bool {
        self.step.cacheable() && self.options.cache_results != Some(false)
    }

    /// The threads that its programs must be given on any machine, if their bytes are to repeat.
    pub fn fixed_threads(&self) -> Option<usize> {
        self.step.deterministic().then(|| self.options.step_resources.cores().map_or(1, usize::from))
    }

    pub fn surroundings(&self) -> Option<Surroundings> {
        Some(self.step.surroundings()?.insisting_on(self.fixed_threads()))
    }
}

/// The step's type knows only its own fields, so it cannot suggest these.
fn suggest_option(error: Error) -> Error {
    let has_suggestion = error.0.hint.as_ref().is_some_and(|hint| hint.starts_with("did you mean"));
    match error.0.field.as_slice() {
        [name] if error.0.in_name && !has_suggestion => {
            match near_miss(name, KEYS.into_iter().chain(["sweep"])) {
                Some(key) => error.hint(format!("did you mean `{key}`?")),
                None => error,
            }
        }
        _ => error,
    }
}
