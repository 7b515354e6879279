//! GPT-2 (Radford et al., 2019), with the parameter names of transformers.

use std::num::NonZeroUsize;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::transformer::{DEVIATION, INIT, dense, positions, without_padding};
use super::{Readout, Sizes, Text};
use crate::{Activation, Attention, Graph, Init, Qkv, Result, Value};

/// GPT-2: a decoder with learned positions, whose token embeddings also make its logits.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Gpt {
    #[serde(flatten)]
    #[allow(missing_docs)]
    pub sizes: Sizes,
    /// The share of the embeddings to drop in training. By default it is `dropout`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub embedding_dropout: Option<f64>,
    /// Whether dense layers and layer norms have biases.
    #[serde(default = "Gpt::default_bias")]
    pub bias: bool,
    /// The function between each block's dense layers.
    #[serde(default = "Gpt::default_activation")]
    pub activation: Activation,
    /// What layer norms add to the variance.
    #[serde(default = "Gpt::default_epsilon")]
    pub epsilon: f64,
    /// The number of token embeddings. By default it is the data's.
    pub vocabulary: Option<NonZeroUsize>,
    /// The number of positions. By default it is the data's.
    pub context: Option<NonZeroUsize>,
    /// The IDs of the tokens at which generation stops.
    #[serde(default)]
    pub end_tokens: Vec<u32>,
}

impl Gpt {
    /// Maps text to what `readout` asks for.
    pub fn build(&self, graph: &mut Graph, text: Text, readout: Readout) -> Result<Value> {
        let (width, start) = (self.sizes.width.get(), readout.cache().map(|cache| cache.start));
        let table = graph.matrix("transformer.wte.weight", [text.entries(self.vocabulary), width], INIT)?;
        let x = graph.scope("transformer", |graph| {
            let tokens = graph.scope("wte", |graph| Ok(graph.rows_of_matrix(table, text.ids)))?;
            let positions = positions(graph, "wpe", text, [text.context(self.context), width], start)?;
            let x = graph.add(tokens, positions)?;
            let x = graph.dropout(x, self.embedding_dropout.unwrap_or(self.sizes.dropout) as f32)?;
            let attention = readout.attention(&self.sizes, text);
            let x = without_padding(graph, x, attention.lengths, |graph, x| {
                let block =
                    |x, layer| graph.scope(&format!("h.{layer}"), |graph| self.block(graph, x, attention));
                (0..self.sizes.layers.get()).try_fold(x, block)
            })?;
            self.norm(graph, "ln_f", x)
        })?;
        readout.read(graph, x, text, |_| Ok(table))
    }

    fn block(&self, graph: &mut Graph, x: Value, attention: Attention) -> Result<Value> {
        let (sizes, width) = (&self.sizes, self.sizes.width.get());
        let layer = |outputs| dense(outputs).bias(self.bias).transposed();
        // What is added to the residual stream starts smaller, the more is added.
        let back = layer(width).init(Init::Normal(DEVIATION / (2.0 * sizes.layers.get() as f32).sqrt()));

        let y = self.norm(graph, "ln_1", x)?;
        let qkv = graph.linear("attn.c_attn", y, layer(width.saturating_mul(3)))?;
        let y = graph.scope("attn", |graph| graph.attention(Qkv::Joined(qkv), attention))?;
        let y = graph.linear("attn.c_proj", y, back)?;
        let x = sizes.add_to(graph, x, y)?;

        let y = self.norm(graph, "ln_2", x)?;
        let y = graph.linear("mlp.c_fc", y, layer(sizes.inner_width()))?;
        let y = graph.activate(y, self.activation);
        let y = graph.linear("mlp.c_proj", y, back)?;
        sizes.add_to(graph, x, y)
    }

    fn norm(&self, graph: &mut Graph, name: &str, x: Value) -> Result<Value> {
        graph.layer_norm(name, x, self.epsilon as f32, self.bias)
    }

    fn default_bias() -> bool {
        true
    }

    fn default_activation() -> Activation {
        Activation::GeluTanh
    }

    fn default_epsilon() -> f64 {
        1e-5
    }
}
