//! The vision transformer (Dosovitskiy et al., 2020), with the parameter names of transformers.

use std::num::NonZeroUsize;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Sizes;
use super::transformer::{INIT, dense, new_head};
use crate::{Activation, Convolution, Graph, Result, Value};

/// The vision transformer: an encoder of square patches, and of one more token for the whole image.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Vit {
    #[serde(flatten)]
    #[allow(missing_docs)]
    pub sizes: Sizes,
    /// The side of a patch in pixels. It divides the images' height and width.
    pub patch: NonZeroUsize,
    /// What layer norms add to the variance.
    #[serde(default = "Vit::default_epsilon")]
    pub epsilon: f64,
}

impl Vit {
    /// Maps images to `outputs` numbers each.
    pub fn build(&self, graph: &mut Graph, images: Value, outputs: usize) -> Result<Value> {
        let layers = self.sizes.layers.get();
        let features = graph.scope("vit", |graph| {
            let mut x = graph.scope("embeddings", |graph| self.embed(graph, images))?;
            for layer in 0..layers {
                let is_last = layer + 1 == layers;
                x = graph.scope(&format!("encoder.layer.{layer}"), |graph| self.block(graph, x, is_last))?;
            }
            self.norm(graph, "layernorm", x)
        })?;
        new_head(graph, "classifier", features, dense(outputs))
    }

    fn embed(&self, graph: &mut Graph, images: Value) -> Result<Value> {
        let (width, patch) = (self.sizes.width.get(), self.patch.get());
        let [examples, rows, columns, _] = graph.image_axes(images)?;
        graph.require(rows % patch == 0 && columns % patch == 0, || {
            format!("patches of {:?} do not tile images of {:?}", [patch; 2], [rows, columns])
        })?;
        let patches = (rows / patch) * (columns / patch);

        let layer = Convolution::new(width, patch).stride(patch).init(INIT);
        let x = graph.convolution("patch_embeddings.projection", images, layer)?;
        let x = graph.reshape(x, &[examples, patches, width])?;
        let x = graph.pad(x, 1, [1, 0])?;

        // The class token is the same in each example, so it joins the positions and repeats with them.
        let class = graph.parameter("cls_token", &[1, 1, width], INIT)?;
        let class = graph.pad(class, 1, [0, patches])?;
        let positions = graph.parameter("position_embeddings", &[1, patches + 1, width], INIT)?;
        let places = graph.add(class, positions)?;
        let places = graph.reshape(places, &[patches + 1, width])?;
        let x = graph.add(x, places)?;
        graph.dropout(x, self.sizes.dropout as f32)
    }

    fn block(&self, graph: &mut Graph, mut x: Value, is_last: bool) -> Result<Value> {
        let (sizes, back) = (&self.sizes, dense(self.sizes.width.get()));
        let y = self.norm(graph, "layernorm_before", x)?;
        let mut y = graph.scope("attention.attention", |graph| sizes.self_attention(graph, y))?;
        if is_last {
            // Nothing reads the patches from here on.
            (x, y) = (graph.first_token(x)?, graph.first_token(y)?);
        }
        let y = graph.linear("attention.output.dense", y, back)?;
        let x = sizes.add_to(graph, x, y)?;

        let y = self.norm(graph, "layernorm_after", x)?;
        let y = graph.linear("intermediate.dense", y, dense(sizes.inner_width()))?;
        let y = graph.activate(y, Activation::Gelu);
        let y = graph.linear("output.dense", y, back)?;
        sizes.add_to(graph, x, y)
    }

    fn norm(&self, graph: &mut Graph, name: &str, x: Value) -> Result<Value> {
        graph.layer_norm(name, x, self.epsilon as f32, true)
    }

    fn default_epsilon() -> f64 {
        1e-12
    }
}
