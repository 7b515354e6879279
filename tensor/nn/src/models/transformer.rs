//! What the transformers share: their sizes, their text, and the ways to read an answer from them.

use std::num::NonZeroUsize;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Attention, Cache, Graph, Init, Linear, Matrix, Qkv, Result, Value};

/// The first weights of embeddings and dense layers, in all the papers.
pub(super) const INIT: Init = Init::Normal(DEVIATION);
pub(super) const DEVIATION: f32 = 0.02;

/// The sizes and the dropout of a transformer.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Sizes {
    /// The numbers that stand for a token.
    pub width: NonZeroUsize,
    /// The number of blocks.
    pub layers: NonZeroUsize,
    /// The number of attention heads. It divides `width`.
    pub heads: NonZeroUsize,
    /// The width inside each block's dense layers. By default it is 4 times `width`, or 8/3 in a `llama`.
    pub feed_forward: Option<NonZeroUsize>,
    /// The share of the embeddings, and of what each block adds, to drop in training.
    #[serde(default)]
    pub dropout: f64,
    /// The share of the attention weights to drop in training. By default it is `dropout`.
    pub attention_dropout: Option<f64>,
}

impl Sizes {
    /// The width inside a block's dense layers, in the families that have two.
    pub fn inner_width(&self) -> usize {
        self.feed_forward.map_or(self.width.get().saturating_mul(4), NonZeroUsize::get)
    }

    /// The dropout on attention weights.
    pub fn attention_dropout(&self) -> f64 {
        self.attention_dropout.unwrap_or(self.dropout)
    }

    pub(super) fn attention(&self) -> Attention {
        Attention { dropout: self.attention_dropout() as f32, ..Attention::new(self.heads.get()) }
    }

    /// The residual connection: `x`, plus `change` after dropout.
    pub(super) fn add_to(&self, graph: &mut Graph, x: Value, change: Value) -> Result<Value> {
        let change = graph.dropout(change, self.dropout as f32)?;
        graph.add(change, x)
    }

    /// Attention through the dense layers `query`, `key` and `value`, as the encoders name them.
    pub(super) fn self_attention(&self, graph: &mut Graph, x: Value) -> Result<Value> {
        let mut project = |name| graph.linear(name, x, dense(self.width.get()));
        let qkv = Qkv::Apart([project("query")?, project("key")?, project("value")?]);
        graph.attention(qkv, self.attention())
    }
}

/// A batch of texts.
#[derive(Clone, Copy, Debug)]
pub struct Text {
    /// Token IDs, as `[examples, tokens]`.
    pub ids: Value,
    /// Each example's length without padding, if there may be any.
    pub lengths: Option<Value>,
    /// The number of token IDs in the data.
    pub vocabulary: usize,
    /// The most tokens in any batch.
    pub max_length: usize,
}

impl Text {
    /// The rows of a table of embeddings: those that the config gives, or else one for each token ID.
    pub fn entries(&self, given: Option<NonZeroUsize>) -> usize {
        given.map_or(self.vocabulary, NonZeroUsize::get)
    }

    /// The most tokens that a model can take: those that the config gives, or else those of the data.
    pub fn context(&self, given: Option<NonZeroUsize>) -> usize {
        given.map_or(self.max_length, NonZeroUsize::get)
    }
}

/// What a decoder computes from its last layer.
#[derive(Clone, Copy, Debug)]
pub enum Readout {
    /// At each position, the logits of the token after it.
    EveryToken,
    /// The logits of the token after the last. The tokens continue those that the cache has seen.
    NextToken(Cache),
    /// This many numbers for each whole text, from its last token.
    WholeText(usize),
}

impl Readout {
    pub(super) fn cache(self) -> Option<Cache> {
        if let Self::NextToken(cache) = self { Some(cache) } else { None }
    }

    pub(super) fn attention(self, sizes: &Sizes, text: Text) -> Attention {
        // Padding comes last, so no real token sees it. Lengths only save the work on it.
        let lengths = text.lengths.filter(|_| matches!(self, Self::WholeText(_)));
        Attention { causal: true, lengths, cache: self.cache(), ..sizes.attention() }
    }

    /// Reads the normalised outputs `x` of the last block. `vocabulary` gives the matrix that makes logits.
    pub(super) fn read(
        self,
        graph: &mut Graph,
        x: Value,
        text: Text,
        vocabulary: impl FnOnce(&mut Graph) -> Result<Matrix>,
    ) -> Result<Value> {
        let x = if matches!(self, Self::EveryToken) { x } else { graph.last_token(x, text.lengths)? };
        if let Self::WholeText(outputs) = self {
            return new_head(graph, "score", x, dense(outputs).bias(false));
        }
        let matrix = vocabulary(graph)?;
        graph.scope("lm_head", |graph| {
            let logits = graph.project(x, matrix)?;
            // Some checkpoints round their table up with rows that no token has.
            start_of(graph, logits, graph.shape(logits).len() - 1, text.vocabulary)
        })
    }
}

pub(super) fn dense(outputs: usize) -> Linear {
    Linear::new(outputs).init(INIT)
}

/// A last layer, which learns in full also when the rest of the model has adapters.
pub(super) fn new_head(graph: &mut Graph, name: &str, x: Value, layer: Linear) -> Result<Value> {
    graph.new_layers(|graph| graph.linear(name, x, layer))
}

/// Builds layers that neither see the padding of `x` nor spend time on it.
pub(super) fn without_padding(
    graph: &mut Graph,
    x: Value,
    lengths: Option<Value>,
    build: impl FnOnce(&mut Graph, Value) -> Result<Value>,
) -> Result<Value> {
    match lengths {
        Some(lengths) => graph.without_padding(x, lengths, build),
        None => build(graph, x),
    }
}

/// The first `length` positions along `axis`.
pub(super) fn start_of(graph: &mut Graph, x: Value, axis: usize, length: usize) -> Result<Value> {
    if graph.shape(x)[axis] == length { Ok(x) } else { graph.slice(x, axis, 0..length) }
}

/// The learned embedding `name.weight` of each position of `text`, counted from the integer `start` or zero.
pub(super) fn positions(
    graph: &mut Graph,
    name: &str,
    text: Text,
    shape: [usize; 2],
    start: Option<Value>,
) -> Result<Value> {
    let positions = graph.positions(graph.width(text.ids), start)?;
    graph.embedding(name, positions, shape, INIT)
}
