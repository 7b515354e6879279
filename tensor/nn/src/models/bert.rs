//! BERT (Devlin et al., 2018) with a head for whole texts, and the parameter names of transformers.

use std::num::NonZeroUsize;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::transformer::{INIT, dense, new_head, positions, start_of, without_padding};
use super::{Sizes, Text};
use crate::{Activation, Graph, Result, Value};

/// Pretraining tells two sentences apart by a segment each. A single text is all of the first.
const SEGMENTS: usize = 2;

/// BERT: an encoder whose first token stands for the whole text.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Bert {
    #[serde(flatten)]
    #[allow(missing_docs)]
    pub sizes: Sizes,
    /// The share of the head's inputs to drop in training. By default it is `dropout`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub classifier_dropout: Option<f64>,
    /// What layer norms add to the variance.
    #[serde(default = "Bert::default_epsilon")]
    pub epsilon: f64,
    /// The number of token embeddings. By default it is the data's.
    pub vocabulary: Option<NonZeroUsize>,
    /// The number of positions. By default it is the data's.
    pub context: Option<NonZeroUsize>,
}

impl Bert {
    /// Maps texts to `outputs` numbers each.
    pub fn build(&self, graph: &mut Graph, text: Text, outputs: usize) -> Result<Value> {
        let (last, name) = (self.sizes.layers.get() - 1, |layer| format!("encoder.layer.{layer}"));
        let pooled = graph.scope("bert", |graph| {
            let x = graph.scope("embeddings", |graph| self.embed(graph, text))?;
            let x = without_padding(graph, x, text.lengths, |graph, x| {
                (0..last).try_fold(x, |x, layer| graph.scope(&name(layer), |graph| self.block(graph, x)))
            })?;
            let x = graph.scope(&name(last), |graph| {
                // After the last attention, only the first token is read.
                let y = without_padding(graph, x, text.lengths, |graph, x| self.attend(graph, x))?;
                let (x, y) = (graph.first_token(x)?, graph.first_token(y)?);
                self.after_attention(graph, x, y)
            })?;
            let pooled = graph.linear("pooler.dense", x, dense(self.sizes.width.get()))?;
            Ok(graph.activate(pooled, Activation::Tanh))
        })?;
        let pooled = graph.dropout(pooled, self.classifier_dropout.unwrap_or(self.sizes.dropout) as f32)?;
        new_head(graph, "classifier", pooled, dense(outputs))
    }

    fn embed(&self, graph: &mut Graph, text: Text) -> Result<Value> {
        let width = self.sizes.width.get();
        let words =
            graph.embedding("word_embeddings", text.ids, [text.entries(self.vocabulary), width], INIT)?;
        let positions =
            positions(graph, "position_embeddings", text, [text.context(self.context), width], None)?;
        let segments = graph.parameter("token_type_embeddings.weight", &[SEGMENTS, width], INIT)?;
        let segment = start_of(graph, segments, 0, 1)?;
        let segment = graph.reshape(segment, &[width])?;

        let places = graph.add(positions, segment)?;
        let x = graph.add(words, places)?;
        let x = graph.layer_norm("LayerNorm", x, self.epsilon as f32, true)?;
        graph.dropout(x, self.sizes.dropout as f32)
    }

    fn block(&self, graph: &mut Graph, x: Value) -> Result<Value> {
        let y = self.attend(graph, x)?;
        self.after_attention(graph, x, y)
    }

    fn attend(&self, graph: &mut Graph, x: Value) -> Result<Value> {
        graph.scope("attention.self", |graph| self.sizes.self_attention(graph, x))
    }

    fn after_attention(&self, graph: &mut Graph, x: Value, y: Value) -> Result<Value> {
        let x = graph.scope("attention.output", |graph| self.add_and_norm(graph, x, y))?;

        let y = graph.linear("intermediate.dense", x, dense(self.sizes.inner_width()))?;
        let y = graph.activate(y, Activation::Gelu);
        graph.scope("output", |graph| self.add_and_norm(graph, x, y))
    }

    fn add_and_norm(&self, graph: &mut Graph, x: Value, y: Value) -> Result<Value> {
        let y = graph.linear("dense", y, dense(self.sizes.width.get()))?;
        let sum = self.sizes.add_to(graph, x, y)?;
        graph.layer_norm("LayerNorm", sum, self.epsilon as f32, true)
    }

    fn default_epsilon() -> f64 {
        1e-12
    }
}
