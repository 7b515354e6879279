//! A trace, opened, and its nodes in a graph.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use engine_aten::{LoweringError, Tensor, Tensors, Trace};
use engine_core::{Error, Result, ResultExt};
use engine_formats::safetensors::Reader;
use engine_nn::{DType, Graph, Mode, Sizes, Value, passes};
use engine_train::model::Library;
use serde::Deserialize;

/// The name of the logits among a trace's outputs, and among the inputs of a loss.
pub(super) const MAIN: &str = "main";
pub(super) const TARGETS: &str = "targets";
/// The class that PyTorch's losses ignore.
const IGNORE_INDEX: f64 = -100.0;

pub(super) struct Module {
    pub trace: Trace,
    pub facts: Facts,
    pub folder: PathBuf,
}

/// What the tracer knows of a model.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Facts {
    pub library: Option<Library>,
    /// The layers or parameters that are made for the target.
    pub head: Vec<String>,
    pub end_tokens: Vec<u32>,
    /// The outputs that mean nothing in a prediction.
    pub need_targets: Vec<String>,
    /// Whether a text's logits change with the length of its batch.
    pub reads_padding: bool,
}

/// The tensors of one batch, by their names in the trace.
pub(super) struct Feed {
    pub tensors: Tensors,
    pub sizes: Sizes,
    /// The inputs whose second axis is the tokens, and the most that a text can have.
    pub texts: (Vec<String>, usize),
}

impl Module {
    /// In the result of a trace, the folder that a trained model keeps, and the file of first weights.
    pub const FOLDER: &str = "graph";
    pub const WEIGHTS: &str = "weights.safetensors";

    pub fn open(folder: &Path) -> Result<Self> {
        let path = folder.join("graph.json");
        let open = || {
            let (json, constants) = (std::fs::read(&path)?, Self::constants_in(folder)?);
            let trace = Trace::read(&json, |name| constants.doubles(name).map_err(|error| error.to_string()));
            Ok::<_, Error>(Self {
                trace: trace.map_err(Error::new)?,
                facts: serde_json::from_slice(&json)?,
                folder: folder.into(),
            })
        };
        open().context(format!("cannot use `{}`", path.display()))
    }

    pub fn constants_in(folder: &Path) -> Result<Reader> {
        Ok(Reader::open(&folder.join("constants.safetensors"))?)
    }

    /// Adds its nodes, and returns its outputs. Texts are padded further if it has no graph for their length.
    pub fn apply(
        &self,
        graph: &mut Graph,
        Feed { mut tensors, sizes, texts }: Feed,
    ) -> Result<Tensors, LoweringError> {
        let mode = if graph.training() { Mode::Training } else { Mode::Evaluation };
        let (length, first) = (self.trace.length_for(mode, sizes, texts.1), graph.nodes().len());
        for (name, tensor) in tensors.iter_mut().filter(|(name, _)| texts.0.contains(name)) {
            let padding = if name == TARGETS { IGNORE_INDEX } else { 0.0 };
            *tensor = tensor.pad(graph, 1, [0, length - sizes.length], padding)?;
        }
        let mut outputs = self.trace.lower(graph, &tensors, Sizes { length, ..sizes })?;
        let values =
            passes::skip_padding(graph, first, &Vec::from_iter(outputs.values().map(Tensor::elements)))?;
        for (output, value) in outputs.values_mut().zip(values) {
            *output = output.with(value);
            if output.shape.len() > 2 && output.shape[1] == length {
                *output = output.slice(graph, 1, 0..sizes.length, 1)?;
            }
        }
        Ok(outputs)
    }
}

/// Logits or images as PyTorch has them, with the channels of an image second.
pub(super) fn in_pytorch(graph: &Graph, value: Value) -> Tensor {
    if graph.shape(value).len() == 4 {
        Tensor::from_channels_last(graph, value)
    } else {
        Tensor::new(graph, value)
    }
}

/// Targets as PyTorch's losses take them.
pub(super) fn targets_in_pytorch(graph: &mut Graph, mut targets: Value) -> Result<Tensor> {
    if graph.dtype(targets) == DType::I32 {
        let [zero, ignored] = [0.0, IGNORE_INDEX].map(|number| graph.full(DType::I32, &[], number));
        targets =
            graph.less(targets, zero).and_then(|is_ignored| graph.select(is_ignored, ignored, targets))?;
    }
    Ok(Tensor::new(graph, targets))
}

/// The output of this name, which a sound trace has.
pub(super) fn take(outputs: &mut BTreeMap<String, Tensor>, name: &str) -> Result<Tensor> {
    outputs.remove(name).ok_or_else(|| Error::new(format!("the trace has no output `{name}`")))
}
