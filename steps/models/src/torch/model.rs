//! The model that a pipeline names by its Python code.

use std::collections::BTreeMap;

use engine_core::config::{by_shape, parse};
use engine_core::process::Python;
use engine_core::{Config, Error, Input, Registry, Result, ResultExt, outside_key};
use engine_nn::Graph;
use engine_train::model::{Model, Origin, Ports};
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

use super::{TracedModel, implied_trace};
use crate::parts::Adapters;

/// A PyTorch module. It is traced once, and then trained without Python, from its own first weights.
#[derive(Serialize, JsonSchema)]
pub(super) struct TorchModel {
    #[serde(flatten)]
    fields: Fields,
    #[schemars(skip)]
    trace: Option<Input>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
struct Fields {
    /// `FILE.py:NAME` or `package.module:NAME`: anything that returns an `nn.Module` when it is called with `args`.
    #[serde(serialize_with = "outside_key")]
    module: String,
    /// Its keyword arguments. One such as `"$num_outputs"` stands for a size of the data, which a parameter of that name gets anyway.
    #[serde(default, serialize_with = "outside_key")]
    args: BTreeMap<String, Value>,
    /// Trains low-rank adapters, and the last layer unless it predicts tokens, and leaves the module's other weights as they are.
    lora: Option<Adapters>,
}

impl<'de> Deserialize<'de> for TorchModel {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        by_shape(deserializer, |written| Ok(Self { fields: parse(written)?, trace: implied_trace(written) }))
    }
}

impl Config for TorchModel {
    const NAME: &str = "torch";
    const VERSION: Option<u32> = Some(TracedModel::RAISES + 1);

    fn validate(&self) -> Result<()> {
        Python::split(&self.fields.module).at("module")?;
        self.fields.lora.as_ref().map_or(Ok(()), Adapters::validate).at("lora")
    }
}

fn misplaced() -> Error {
    Error::new("a `torch` model can only be the whole `model` of a `train` step")
        .hint("combine it with other layers in its Python code")
}

impl Model for TorchModel {
    fn build(&self, _: &mut Graph, _: &Ports) -> Result<engine_nn::Value> {
        Err(misplaced())
    }

    fn origin(&self, _: &Registry) -> Result<Option<Origin>> {
        let trace = self.trace.as_ref().ok_or_else(misplaced)?.path()?;
        TracedModel::origin_in(trace, self.fields.lora.clone(), Default::default()).map(Some)
    }
}
