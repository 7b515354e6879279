//! Llama (Touvron et al., 2023), with the parameter names of transformers.

use std::f64::consts::TAU;
use std::num::NonZeroUsize;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::transformer::{INIT, dense};
use super::{Readout, Sizes, Text};
use crate::{Activation, Attention, Graph, Qkv, Result, Rotary, Value};

/// Llama: a decoder with RMS norm, rotary positions, SwiGLU and grouped queries.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Llama {
    #[serde(flatten)]
    #[allow(missing_docs)]
    pub sizes: Sizes,
    /// The number of key and value heads. It divides `heads`, and by default equals it.
    pub key_heads: Option<NonZeroUsize>,
    /// The width of a head, which is even. By default it is `width` over `heads`.
    pub head_width: Option<NonZeroUsize>,
    /// Whether the token embeddings also make the logits.
    #[serde(default = "Llama::default_tie_embeddings")]
    pub tie_embeddings: bool,
    /// The base of the rotary frequencies.
    #[serde(default = "Llama::default_rope_theta")]
    pub rope_theta: f64,
    /// Llama 3's stretch of the low frequencies.
    pub rope_scaling: Option<RopeScaling>,
    /// What RMS norms add to the mean square.
    #[serde(default = "Llama::default_epsilon")]
    pub epsilon: f64,
    /// The number of token embeddings. By default it is the data's.
    pub vocabulary: Option<NonZeroUsize>,
    /// The most tokens that it sees at once. By default it is the data's.
    pub context: Option<NonZeroUsize>,
    /// The IDs of the tokens at which generation stops.
    #[serde(default)]
    pub end_tokens: Vec<u32>,
}

/// Slows the rotations that are long beside the context of pretraining. The names are those of transformers.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
pub struct RopeScaling {
    /// What the slowest are slowed by.
    pub factor: f64,
    /// Those with fewer turns in the original context get the whole factor.
    pub low_freq_factor: f64,
    /// Those with more turns stay as they are.
    pub high_freq_factor: f64,
    /// The context of pretraining.
    pub original_max_position_embeddings: usize,
}

impl RopeScaling {
    fn apply(self, frequency: f64) -> f64 {
        let turns = frequency * self.original_max_position_embeddings as f64 / TAU;
        let kept =
            ((turns - self.low_freq_factor) / (self.high_freq_factor - self.low_freq_factor)).clamp(0.0, 1.0);
        frequency * (kept + (1.0 - kept) / self.factor)
    }
}

impl Llama {
    /// Maps text to what `readout` asks for.
    pub fn build(&self, graph: &mut Graph, text: Text, readout: Readout) -> Result<Value> {
        let shape = [text.entries(self.vocabulary), self.sizes.width.get()];
        let table = graph.matrix("model.embed_tokens.weight", shape, INIT)?;
        let x = graph.scope("model", |graph| {
            let x = graph.scope("embed_tokens", |graph| Ok(graph.rows_of_matrix(table, text.ids)))?;
            let mut x = graph.dropout(x, self.sizes.dropout as f32)?;
            let start = readout.cache().map(|cache| cache.start);
            let rotary = graph.rotary(&self.frequencies(), graph.width(text.ids), start);
            let attention = Attention { key_heads: self.key_heads(), ..readout.attention(&self.sizes, text) };
            for layer in 0..self.sizes.layers.get() {
                x = graph
                    .scope(&format!("layers.{layer}"), |graph| self.block(graph, x, attention, rotary))?;
            }
            graph.rms_norm("norm", x, self.epsilon as f32)
        })?;
        readout.read(graph, x, text, |graph| {
            if self.tie_embeddings { Ok(table) } else { graph.matrix("lm_head.weight", shape, INIT) }
        })
    }

    fn block(&self, graph: &mut Graph, x: Value, attention: Attention, rotary: Rotary) -> Result<Value> {
        let layer = |outputs| dense(outputs).bias(false);
        let heads = |count: usize| layer(count.saturating_mul(self.head_width()));
        let back = layer(self.sizes.width.get());

        let y = graph.rms_norm("input_layernorm", x, self.epsilon as f32)?;
        let y = graph.scope("self_attn", |graph| {
            let queries = graph.linear("q_proj", y, heads(attention.heads))?;
            let keys = graph.linear("k_proj", y, heads(attention.key_heads))?;
            let values = graph.linear("v_proj", y, heads(attention.key_heads))?;
            let qkv = [graph.rotate(queries, rotary)?, graph.rotate(keys, rotary)?, values];
            let y = graph.attention(Qkv::Apart(qkv), attention)?;
            graph.linear("o_proj", y, back)
        })?;
        let x = self.sizes.add_to(graph, x, y)?;

        let y = graph.rms_norm("post_attention_layernorm", x, self.epsilon as f32)?;
        let y = graph.scope("mlp", |graph| {
            let gate = graph.linear("gate_proj", y, layer(self.inner_width()))?;
            let gate = graph.activate(gate, Activation::Silu);
            let up = graph.linear("up_proj", y, layer(self.inner_width()))?;
            let y = graph.multiply(gate, up)?;
            graph.linear("down_proj", y, back)
        })?;
        self.sizes.add_to(graph, x, y)
    }

    /// The number of key and value heads.
    pub fn key_heads(&self) -> usize {
        self.key_heads.unwrap_or(self.sizes.heads).get()
    }

    /// The width of a head.
    pub fn head_width(&self) -> usize {
        self.head_width.map_or(self.sizes.width.get() / self.sizes.heads, NonZeroUsize::get)
    }

    /// The width inside a block's dense layers. By default its three have as many weights as GPT-2's two.
    pub fn inner_width(&self) -> usize {
        let usual = || (self.sizes.width.get().saturating_mul(8) / 3).next_multiple_of(16);
        self.sizes.feed_forward.map_or_else(usual, NonZeroUsize::get)
    }

    fn frequencies(&self) -> Vec<f32> {
        let pairs = self.head_width() / 2;
        let plain = (0..pairs).map(|pair| libm::pow(self.rope_theta, -(pair as f64) / pairs as f64));
        plain
            .map(|frequency| self.rope_scaling.map_or(frequency, |scaling| scaling.apply(frequency)) as f32)
            .collect()
    }

    fn default_tie_embeddings() -> bool {
        true
    }

    fn default_rope_theta() -> f64 {
        10_000.0
    }

    fn default_epsilon() -> f64 {
        1e-5
    }
}
