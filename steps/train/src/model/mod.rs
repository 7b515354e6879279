//! Models: what a pipeline names under `model`.

mod mlp;

use engine_core::{Family, Part, Registry, Result};
use engine_data::{InputKind, Pretrained, Signature, TargetKind};
use engine_nn::{Cache, Graph, Lora, Parameter, Parameters, Value};
use serde::{Deserialize, Serialize};

use crate::weights::FurtherTensor;
use crate::{Attachment, Head};

/// An architecture. It sizes itself from the data, so its config holds only what the data cannot tell.
pub trait Model: Send + Sync {
    /// Adds the layers, and returns the logits or predicted values. Their shape is that of the target:
    /// `[examples, outputs]`, `[examples, length, vocabulary]` or `[examples, height, width, classes]`.
    ///
    /// It is called once for each shape of batch, and must declare the same parameters each time. Further outputs, for a
    /// loss or a task to read, go to [`Graph::set_output`].
    fn build(&self, graph: &mut Graph, ports: &Ports) -> Result<Value>;

    /// Reads the checkpoint that the model starts from, if it has one. [`build`](Self::build) and
    /// [`head`](Self::head) are then called on the origin's architecture instead.
    fn origin(&self, _registry: &Registry) -> Result<Option<Origin>> {
        Ok(None)
    }

    /// The preprocessing of its [`origin`](Self::origin), for a model that cannot have one before it knows the
    /// [shapes](crate::Shapes) of its data.
    fn dictates(&self) -> Result<Pretrained> {
        Ok(Pretrained::default())
    }

    /// The files that it needs.
    fn attachment(&self) -> Option<&Attachment> {
        None
    }

    /// What its file of weights has beyond each parameter as `f32`, or in the place of one.
    fn further_tensors(&self) -> Result<Vec<FurtherTensor>> {
        Ok(Vec::new())
    }

    /// Whether it wants [`Ports::targets`], as for a loss of its own.
    fn reads_targets(&self) -> bool {
        false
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

    /// Whether what it gives for one example depends on the others, beyond what batch norm does. A batch is then not
    /// cut into shards unless the step says so.
    fn mixes_examples(&self) -> bool {
        false
    }

    /// Whether a text's outputs change with the length of its batch. Texts are then scored one at a time.
    fn reads_padding(&self) -> bool {
        false
    }

    /// What `generate` should know of a language model. Without it, the model is given the whole text for each token.
    fn decoder(&self) -> Option<Decoder<'_>> {
        None
    }

    /// If it is another model with adapters: that model, and the adapters, which an export merges into it.
    fn adapted(&self) -> Option<(&Part<dyn Model>, Lora)> {
        None
    }

    /// What another library needs to load an export of it with this head, if one has this architecture.
    fn foreign(&self, _head: &Head, _parameters: &Parameters) -> Result<Option<Foreign>> {
        Ok(None)
    }
}

/// A language model that keeps the keys and values of the tokens that it has seen, when [`Ports::cache`] asks it to.
#[derive(Clone, Copy, Default)]
pub struct Decoder<'a> {
    /// The most tokens that it sees at once, if its config sets that.
    pub context: Option<usize>,
    /// The tokens that end a text.
    pub end_tokens: &'a [u32],
    /// Whether it keeps none after all, and is given the whole text for each token.
    pub recomputes: bool,
}

/// A model as another library knows it.
pub struct Foreign {
    /// The library.
    pub library: Library,
    /// Files of JSON by their names. The first is `config.json`.
    pub configs: Vec<(&'static str, serde_json::Value)>,
    /// The names and lengths of vectors that the library expects and the model lacks. They are written as zeros.
    pub zeros: Vec<(String, usize)>,
    /// A folder whose files go with them, unless the engine writes one of that name.
    pub companions: Option<Attachment>,
}

/// Another library that can load an exported model.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Library {
    /// Hugging Face's transformers.
    Transformers,
    /// PyTorch Image Models.
    Timm,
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
    /// Is there when a [decoder](Model::decoder) continues one text. Hand it to each attention layer, and count
    /// [positions](Graph::positions) from its `start`. The logits may be the last token's alone, as `[1, vocabulary]`.
    pub cache: Option<Cache>,
    /// The batch's targets, for a model that [reads them](Model::reads_targets). A prediction has none.
    pub targets: Option<Value>,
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
