//! Losses that are written in PyTorch.

use std::collections::BTreeMap;
use std::sync::OnceLock;

use engine_aten::Tensor;
use engine_core::config::{by_shape, parse};
use engine_core::process::Python;
use engine_core::{Config, Digest, Error, Input, Part, Result, ResultExt, outside_key};
use engine_data::TargetKind;
use engine_nn::{Graph, Sizes, Value};
use engine_train::loss::{Denominator, Loss, mean_by_example};
use engine_train::{Attachment, Network, range};
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};

use super::implied_trace;
use super::module::{MAIN, TARGETS, in_pytorch, take, targets_in_pytorch};
use super::traced::Traced;

/// A loss that is written in PyTorch. It is traced once, and stored with the model.
#[derive(Serialize, JsonSchema)]
pub(super) struct TorchLoss {
    #[serde(flatten)]
    fields: Fields,
    #[schemars(skip)]
    trace: Option<Input>,
    #[serde(skip)]
    traced: OnceLock<Result<Part<dyn Loss>>>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
struct Fields {
    /// `FILE.py:NAME` or `package.module:NAME`: a function of the logits and the targets that gives a loss for each example, or a class of such.
    #[serde(serialize_with = "outside_key")]
    function: String,
    /// Further keyword arguments of the function, or those of the class.
    #[serde(default, serialize_with = "outside_key")]
    args: BTreeMap<String, serde_json::Value>,
    /// Its factor among several losses.
    #[serde(default = "one")]
    weight: f64,
}

fn one() -> f64 {
    1.0
}

impl<'de> Deserialize<'de> for TorchLoss {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        by_shape(deserializer, |written| {
            Ok(Self { fields: parse(written)?, trace: implied_trace(written), traced: OnceLock::new() })
        })
    }
}

impl Config for TorchLoss {
    const NAME: &str = "torch";
    const VERSION: Option<u32> = TracedLoss::VERSION;

    fn validate(&self) -> Result<()> {
        Python::split(&self.fields.function).at("function")?;
        range::not_negative("weight", self.fields.weight)
    }
}

impl TorchLoss {
    fn traced(&self) -> Result<&Part<dyn Loss>> {
        let open = || {
            let trace = self.trace.as_ref().ok_or_else(|| Error::new("this step cannot trace a loss"))?;
            let name = format!("loss-{:.12}", Digest::of(&serde_json::to_vec(trace)?));
            let loss =
                TracedLoss { traced: Traced::in_result(name, trace.path()?), weight: self.fields.weight };
            Ok(Part::<dyn Loss>::new(loss, |part| part))
        };
        self.traced.get_or_init(open).as_ref().map_err(Clone::clone)
    }
}

impl Loss for TorchLoss {
    fn denominator(&self, target: &TargetKind) -> Result<Denominator> {
        self.traced()?.denominator(target)
    }

    fn build(&self, graph: &mut Graph, outputs: Value, targets: Value, target: &TargetKind) -> Result<Value> {
        self.traced()?.build(graph, outputs, targets, target)
    }

    fn weight(&self) -> f64 {
        self.fields.weight
    }

    fn mixes_examples(&self) -> bool {
        self.traced().is_ok_and(|loss| loss.mixes_examples())
    }

    fn needs_teacher(&self) -> bool {
        self.traced().is_ok_and(|loss| loss.needs_teacher())
    }

    fn stored(&self) -> Result<Option<Part<dyn Loss>>> {
        self.traced().cloned().map(Some)
    }
}

/// What a trained model keeps of one.
#[derive(Serialize, Deserialize, JsonSchema)]
pub(super) struct TracedLoss {
    #[serde(flatten)]
    traced: Traced,
    weight: f64,
}

impl Config for TracedLoss {
    const NAME: &str = "traced";
    const VERSION: Option<u32> = Some(1);
    const HIDDEN: bool = true;
}

impl Loss for TracedLoss {
    fn denominator(&self, _: &TargetKind) -> Result<Denominator> {
        self.traced.module().map(|_| Denominator::Examples)
    }

    fn build(&self, graph: &mut Graph, outputs: Value, targets: Value, _: &TargetKind) -> Result<Value> {
        let named = graph.outputs().iter().map(|(name, &value)| match name.as_str() {
            Network::TEACHER => (name.clone(), in_pytorch(graph, value)),
            _ => (name.clone(), Tensor::new(graph, value)),
        });
        let mut tensors = BTreeMap::from_iter(named);
        tensors.extend([
            (MAIN.into(), in_pytorch(graph, outputs)),
            (TARGETS.into(), targets_in_pytorch(graph, targets)?),
        ]);
        let tokens = graph.nodes().iter().find(|node| {
            matches!(&node.op, engine_nn::Op::Input(input) if input.name.starts_with("inputs."))
                && graph.dtype(node.outputs[0]) == engine_nn::DType::I32
        });
        let sizes = Sizes {
            batch: graph.shape(outputs)[0],
            length: tokens.map_or(1, |node| graph.width(node.outputs[0])),
        };
        let mut losses =
            self.traced.module()?.trace.lower(graph, &tensors, sizes).map_err(|error| error.0)?;
        let losses = take(&mut losses, MAIN)?.to_value(graph)?;
        mean_by_example(graph, losses, sizes.batch)
    }

    fn weight(&self) -> f64 {
        self.weight
    }

    fn mixes_examples(&self) -> bool {
        self.traced.module().is_ok_and(|module| module.trace.mixes_examples)
    }

    fn needs_teacher(&self) -> bool {
        self.traced.module().is_ok_and(|module| module.trace.reads(Network::TEACHER))
    }

    fn attachment(&self) -> Option<&Attachment> {
        Some(&self.traced.graph)
    }
}
