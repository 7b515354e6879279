//! Layers for text.

use std::num::NonZeroUsize;

use engine_core::{Auto, Error, Result};
use engine_data::InputKind;
use engine_nn::{Graph, Init, Linear, Qkv, Value};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Layer, Site};

const INIT: Init = Init::Normal(0.02);

layers!("embedding" => Embedding, "attention" => Attention where Attention::check, "mean" => Mean);

/// Turns each token into a learned row of numbers.
#[derive(Serialize, Deserialize, JsonSchema)]
struct Embedding {
    /// The length of a row.
    width: NonZeroUsize,
    /// Whether a learned row for its position is added, which attention needs to see the order.
    #[serde(default)]
    positions: bool,
}

impl Layer for Embedding {
    fn build(&self, graph: &mut Graph, site: &Site) -> Result<Value> {
        let (input, width) = (site.only()?, self.width.get());
        let Some(InputKind::Tokens { vocabulary, max_length }) = input.tokens else {
            return Err(Error::new("this layer takes text, and is given numbers")
                .hint("name a text column in `from`"));
        };
        let x = graph.embedding("", input.values, [vocabulary, width], INIT)?;
        if !self.positions {
            return Ok(x);
        }
        let positions = graph.parameter("positions", &[max_length, width], INIT)?;
        let positions = graph.slice(positions, 0, 0..graph.width(input.values))?;
        Ok(graph.add(x, positions)?)
    }
}

/// Self-attention between tokens, with its dense layers.
#[derive(Serialize, Deserialize, JsonSchema)]
struct Attention {
    /// The number of heads. It divides the input's width.
    heads: NonZeroUsize,
    /// The share of the attention weights to drop in training.
    #[serde(default)]
    dropout: f64,
    /// Whether a token sees only itself and those before it. By default that is so if the target is the next token.
    #[serde(default)]
    causal: Auto<bool>,
}

impl Attention {
    fn check(&self) -> Result<()> {
        engine_train::range::fraction_below_one("dropout", self.dropout)
    }
}

impl Layer for Attention {
    fn build(&self, graph: &mut Graph, site: &Site) -> Result<Value> {
        let (x, heads) = (site.input()?, self.heads.get());
        let [.., width] = graph.token_axes(x)?;
        graph.require(width.is_multiple_of(heads), || {
            format!("{heads} heads do not divide the width of {:?}", graph.shape(x))
        })?;
        let layer = engine_nn::Attention {
            causal: self.causal.given().copied().unwrap_or(site.predicts_next_token),
            lengths: site.lengths(),
            dropout: self.dropout as f32,
            ..engine_nn::Attention::new(heads)
        };
        let qkv = graph.linear("qkv", x, Linear::new(width.saturating_mul(3)))?;
        let y = graph.attention(Qkv::Joined(qkv), layer)?;
        Ok(graph.linear("out", y, Linear::new(width))?)
    }
}

/// The mean over a text's tokens without its padding, or over an image's pixels.
#[derive(Serialize, Deserialize, JsonSchema)]
struct Mean {}

impl Layer for Mean {
    fn build(&self, graph: &mut Graph, site: &Site) -> Result<Value> {
        let x = site.input()?;
        let is_image = graph.image_axes(x).is_ok();
        Ok(if is_image {
            graph.global_average_pool(x)?
        } else {
            graph.mean_over_tokens(x, site.lengths())?
        })
    }
}
