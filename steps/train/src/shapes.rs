//! The implied steps that find the shapes of a model's inputs and outputs, for parts that are traced for those.
//!
//! Their results hold none of the data, so a trace outlasts any change to the data that leaves its shapes.

use std::collections::BTreeMap;

use engine_core::config::enclosing_step;
use engine_core::{Config, Context, Files, Input, Result, Step};
use engine_data::{BatchShape, Signature};
use engine_nn::{DType, Mode};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::train::{Fitted, Setup, TrainConfig};
use crate::{ModelKind, Network, TrainedModel};

/// The fields of `train` that bear on the shapes.
const FIELDS: [&str; 9] = [
    "model",
    "task",
    "dataset",
    "tasks",
    "preprocessing",
    "init",
    "teacher",
    "train_split",
    "train_dataloader",
];

/// What such a step writes.
#[derive(Serialize, Deserialize)]
pub struct Shapes {
    /// The inputs and the target of each head.
    pub signatures: Vec<Signature>,
    /// The model's outputs in PyTorch's layouts. An axis is a number, `rows` or `length`.
    pub outputs: BTreeMap<String, Vec<Value>>,
}

impl Shapes {
    const FILE: &str = "shapes.json";

    /// For the part that is being parsed, the config of a step that finds the inputs and the target, and if it is
    /// `of_model` the outputs too. There is none outside the steps that train and score, or if the part is not needed.
    pub fn step(of_model: bool) -> Option<Value> {
        let (step, _) = enclosing_step()?;
        let copy = |kind: &str, fields: &[&str]| {
            let mut config = json!({"type": kind});
            fields
                .iter()
                .filter(|field| !step[field].is_null())
                .for_each(|&field| config[field] = step[field].clone());
            config
        };
        let mut config = match (step["type"].as_str()?, of_model) {
            ("train", true) => copy(ModelShapes::NAME, &[&FIELDS[..], &["seed"]].concat()),
            ("train" | ModelShapes::NAME, false) => copy(DataShapes::NAME, &FIELDS),
            ("eval" | "eval_snapshots", true) => return Some(copy(StoredShapes::NAME, &["model", "head"])),
            _ => return None,
        };
        // So that a sweep over the batch size has one such step.
        let dataloader = config.get_mut("train_dataloader").and_then(Value::as_object_mut);
        dataloader.filter(|it| !it.contains_key("type")).map(|it| it.shift_remove("batch_size"));
        config["optimizer"] = "sgd".into();
        Some(config)
    }

    /// Reads the result of such a step.
    pub fn read(input: &Input) -> Result<Self> {
        Ok(serde_json::from_slice(&std::fs::read(input.path()?.join(Self::FILE))?)?)
    }

    fn of(network: &Network, heads: std::ops::Range<usize>) -> Result<Self> {
        let (head, longest) = (heads.start, network.heads[heads.start].max_length());
        let sizes = [(3, longest), (5, longest.saturating_sub(1).max(longest.min(1)))];
        let [first, second] =
            sizes.map(|(rows, length)| network.scored(head, BatchShape { rows, length }, Mode::Training));
        let (first, second, mut outputs) = (first?.graph, second?.graph, BTreeMap::new());
        for (name, &value) in first.outputs().iter().filter(|(_, value)| first.dtype(**value) == DType::F32) {
            let axis = |lens: (usize, usize)| match lens {
                (3, 5) => Some("rows".into()),
                (one, other) if one == other => Some(one.into()),
                _ => (lens == (sizes[0].1, sizes[1].1)).then(|| "length".into()),
            };
            let axes = first.shape(value).into_iter().zip(second.shape(second.output(name)?)).map(axis);
            outputs.extend(axes.collect::<Option<Vec<Value>>>().map(|shape| (name.clone(), shape)));
        }
        if let Some(shape) = outputs.get_mut(Network::TEACHER).filter(|shape| shape.len() == 4) {
            shape[1..].rotate_right(1);
        }
        Ok(Self {
            signatures: network.heads[heads].iter().map(|head| head.signature.clone()).collect(),
            outputs,
        })
    }
}

// Fits the preprocessing, and needs no model for that. A doc comment would hide the fields from the schema.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub(crate) struct DataShapes(TrainConfig);

// Also builds the model.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub(crate) struct ModelShapes(TrainConfig);

/// Opens a trained model.
#[derive(Serialize, Deserialize, JsonSchema)]
pub(crate) struct StoredShapes {
    model: Input<ModelKind>,
    head: Option<String>,
}

macro_rules! steps {
    ($($step:ident = $name:literal, |$this:ident, $context:ident| $shapes:expr;)*) => {$(
        impl Config for $step {
            const NAME: &str = $name;
            // What a preprocessing comes to changes with that of `train`.
            const VERSION: Option<u32> = <crate::train::Train as Config>::VERSION;
            const HIDDEN: bool = true;
        }

        impl Step for $step {
            type Output = Files;

            fn run(&self, $context: &Context) -> Result<()> {
                let $this = self;
                $context.write_json(Shapes::FILE, &$shapes)
            }
        }
    )*};
}

steps! {
    DataShapes = "data_shapes", |this, context| {
        let model = &this.0.model;
        let fitted = Fitted::new(&this.0, context.registry(), model.dictates().map_err(|error| model.blame(error))?, None)?;
        let signatures = fitted.heads.into_iter().map(|head| Ok(crate::Head::new(head)?.signature));
        Shapes { signatures: signatures.collect::<Result<_>>()?, outputs: BTreeMap::new() }
    };
    ModelShapes = "model_shapes", |this, context| {
        let network = Setup::new(&this.0, context.registry())?.network;
        Shapes::of(&network, 0..network.heads.len())?
    };
    StoredShapes = "stored_shapes", |this, context| {
        let (network, _) = TrainedModel::describe(this.model.path()?, context.registry())?;
        let head = network.find_head(this.head.as_deref())?;
        Shapes::of(&network, head..head + 1)?
    };
}
