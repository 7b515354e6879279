//! One head of a model as an ONNX file, which takes and gives tensors as PyTorch lays them out.

use std::path::{Path, PathBuf};

use engine_core::{Result, ResultExt};
use engine_data::{BatchShape, InputKind, TargetKind, TargetTransform};
use engine_nn::{DType, Graph, Mode, Sizes, Value};
use engine_onnx::{Contents, Forward, Model, Port};
use engine_train::{Head, Pass, model};
use serde::Deserialize;

use crate::ReadyModel;

const CHANNELS_FIRST: [usize; 4] = [0, 3, 1, 2];
const CHANNELS_LAST: [usize; 4] = [0, 2, 3, 1];

/// What [`export_onnx`] wrote.
pub struct OnnxFile {
    /// The model's inputs.
    pub inputs: Vec<Port>,
    /// Its outputs, of which the first is `logits`.
    pub outputs: Vec<Port>,
    /// The second file, if the weights did not fit in the first.
    pub weights: Option<PathBuf>,
    /// What the user should know, such as that the length is fixed.
    pub notes: Vec<String>,
}

/// Writes the model's head in use to `path`, which must be new. The file appears whole or not at all.
pub fn export_onnx(model: &ReadyModel, path: &Path) -> Result<OnnxFile> {
    let (head, longest) = (model.head(), model.head().max_length());
    let scaling = scaling_of(head)?;
    let traced = Model::trace(longest, |sizes| forward(model, &scaling, sizes))?;

    let labels = head.signature.target.labels();
    let metadata = [
        (!labels.is_empty()).then_some(("labels", serde_json::to_string(labels)?)),
        (longest > 0).then(|| ("max_length", longest.to_string())),
    ];
    let contents = Contents {
        parameters: &model.network.parameters,
        weights: &model.weights,
        metadata: &Vec::from_iter(metadata.into_iter().flatten()),
        most_bytes: Contents::MOST_BYTES,
    };
    let weights = traced.write(path, &contents).context(format!("cannot write `{}`", path.display()))?;

    let notes = [
        traced.fixed_length.map(|length| {
            format!("this model's length cannot be left free, so pad each text to {length} tokens")
        }),
        traced
            .has_fixed_batch
            .then(|| "this model's batch size cannot be left free, so give it one example at a time".into()),
    ];
    Ok(OnnxFile {
        inputs: traced.inputs,
        outputs: traced.outputs,
        weights,
        notes: notes.into_iter().flatten().collect(),
    })
}

fn forward(model: &ReadyModel, scaling: &[Column], Sizes { batch, length }: Sizes) -> Result<Forward> {
    let Pass { mut graph, inputs, outputs: main, .. } =
        model.network.forward(model.head, BatchShape { rows: batch, length }, Mode::Evaluation)?;
    take_pytorch_inputs(&mut graph, &inputs)?;
    let logits = match model.head().signature.target {
        TargetKind::Pixels { .. } => graph.permute(main, &CHANNELS_FIRST)?,
        _ => unscale(&mut graph, main, scaling)?,
    };
    let is_main = |name: &str, value: Value| name == "main" || (name, value) == ("logits", main);
    let others = graph.outputs().clone().into_iter().filter(|(name, value)| !is_main(name, *value));
    Ok(Forward { outputs: [("logits".to_owned(), logits)].into_iter().chain(others).collect(), graph })
}

/// Puts inputs with the signature's names in place of the network's own: images channels-first, and masks for lengths.
fn take_pytorch_inputs(graph: &mut Graph, ports: &[model::Port]) -> Result<()> {
    let has_one_text = ports.iter().filter(|port| port.lengths.is_some()).count() == 1;
    Ok(graph.rewrite(0, |graph, node| {
        let defines = |value: Value| node.outputs.first() == Some(&value);
        let Some(port) = ports.iter().find(|port| defines(port.values) || port.lengths.is_some_and(defines))
        else {
            return Ok(None);
        };
        let (dtype, shape) = (graph.dtype(port.values), graph.shape(port.values));
        let replacement = if !defines(port.values) {
            let name = if has_one_text { "attention_mask".into() } else { format!("{}_mask", port.name) };
            let mask = graph.input(&name, DType::I32, &shape);
            graph.sum_after(mask, 1)?
        } else if let InputKind::Image { .. } = port.kind {
            let images = graph.input(port.name, dtype, &CHANNELS_FIRST.map(|axis| shape[axis]));
            graph.permute(images, &CHANNELS_LAST)?
        } else {
            graph.input(port.name, dtype, &shape)
        };
        Ok(Some(vec![replacement]))
    })?)
}

/// How one of a regression's targets was scaled, as `model.json` has it.
#[derive(Deserialize)]
struct Column {
    mean: f32,
    std: f32,
    transform: TargetTransform,
    non_negative: bool,
}

/// None unless the head's outputs are the data's own targets, scaled.
fn scaling_of(head: &Head) -> Result<Vec<Column>> {
    if !head.task.is_plain() || !matches!(head.signature.target, TargetKind::Values { .. }) {
        return Ok(Vec::new());
    }
    let stored = serde_json::to_value(&head.preprocessing)?;
    Ok(stored.pointer("/target/scaling").map_or(Ok(Vec::new()), Vec::deserialize)?)
}

/// [`Head::unscaled`] as nodes.
fn unscale(graph: &mut Graph, outputs: Value, columns: &[Column]) -> Result<Value> {
    // A pipeline has one transform for all its targets.
    let Some(&Column { transform, .. }) = columns.first() else { return Ok(outputs) };
    let mut vector = |field: fn(&Column) -> f32| graph.vector(&Vec::from_iter(columns.iter().map(field)));
    let (means, deviations) = (vector(|column| column.mean), vector(|column| column.std));
    let floors = vector(|column| if column.non_negative { 0.0 } else { f32::NEG_INFINITY });
    let mut values = graph.multiply(outputs, deviations).and_then(|spread| graph.add(spread, means))?;
    values = match transform {
        TargetTransform::None => values,
        TargetTransform::Log => graph.exp(values)?,
        TargetTransform::Log1p => {
            let one = graph.scalar(1.0);
            graph.exp(values).and_then(|power| graph.subtract(power, one))?
        }
    };
    if columns.iter().any(|column| column.non_negative) {
        values = graph.maximum(values, floors)?;
    }
    Ok(values)
}
