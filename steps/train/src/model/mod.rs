//! Models: what a pipeline names under `model`.

mod mlp;

use engine_core::{Family, Part, Registry, Result};
use engine_data::{InputKind, Pretrained, Signature, TargetKind};
use engine_nn::{Graph, Parameter, Parameters, Value};

/// An architecture. It sizes itself from the data, so its config holds only what the data cannot tell.
pub trait Model: Send + Sync {
    /// Adds the layers, and returns the logits or predicted values. Their shape is that of the target:
    /// `[examples, outputs]`, `[examples, length, vocabulary]` or `[examples, height, width, classes]`.
    ///
    /// It is called once for each shape of batch, and must declare the same parameters each time.
    fn build(&self, graph: &mut Graph, ports: &Ports) -> Result<Value>;

    /// Reads the checkpoint that the model starts from, if it has one. [`build`](Self::build) and
    /// [`head`](Self::head) are then called on the origin's architecture instead.
    fn origin(&self, _registry: &Registry) -> Result<Option<Origin>> {
        Ok(None)
    }

    /// The layers or parameters that form the group `head`; all others are the `backbone`.
    ///
    /// Each task gets its own copy of these, and new labels get new ones. By default it is the last layer.
    fn head(&self, parameters: &Parameters) -> Vec<String> {
        let layer =
            |last: &Parameter| last.name.rsplit_once('.').map_or(&*last.name, |(layer, _)| layer).to_owned();
        parameters.last().map(layer).into_iter().collect()
    }

    /// The most tokens that it takes at once, if its config sets that. Longer texts are then cut.
    fn max_length(&self) -> Option<usize> {
        None
    }

    /// Whether it computes the same bytes on every CPU, as all that is built from the graph's own layers does.
    fn deterministic(&self) -> bool {
        true
    }
}

impl Family for dyn Model {
    const NAME: &str = "model";
}

/// What a model is built between.
pub struct Ports<'a> {
    /// The inputs, in the order of the signature.
    pub inputs: Vec<Port<'a>>,
    /// What it must predict.
    pub target: &'a TargetKind,
    /// Whether the target at each position is the input at the next, so that no position may see a later one.
    pub predicts_next_token: bool,
    /// Which head is being built, if there are several.
    pub head: Option<&'a str>,
}

/// One input in a graph.
#[derive(Clone, Copy)]
pub struct Port<'a> {
    /// The column's name, or `features`.
    pub name: &'a str,
    /// Its type and size.
    pub kind: InputKind,
    /// `[examples, width]`, `[examples, height, width, channels]`, or token IDs as `[examples, length]`.
    pub values: Value,
    /// For tokens, each example's length without padding.
    pub lengths: Option<Value>,
}

/// Gives a parameter's first values in PyTorch's layout, or `None` to leave it newly initialised.
pub type StartingWeights = Box<dyn Fn(&Signature, &Parameter) -> Result<Option<Vec<f32>>> + Send + Sync>;

/// The checkpoint that a model starts from.
pub struct Origin {
    /// The model with all its sizes and no path. It is stored with the trained weights, which then need
    /// no checkpoint.
    pub architecture: Part<dyn Model>,
    /// How the checkpoint wants its inputs.
    pub preprocessing: Pretrained,
    /// The checkpoint's weights.
    pub weights: StartingWeights,
}

pub(crate) fn register(registry: &mut Registry) {
    registry.part::<dyn Model, mlp::MlpModel>(|part| part);
}
