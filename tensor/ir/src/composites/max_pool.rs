//! Max pooling.

use engine_kernels::Window;
use serde::{Deserialize, Serialize};

use crate::op::{Inferred, operands};
use crate::{Backward, Definition, GradientKernel, Gradients, Graph, Result, Type, Value};

/// A square pooling window, as in PyTorch. As an operation it is max pooling: `[x] -> [y, winning taps]`.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Pooling {
    /// Its side.
    pub size: usize,
    /// How far it moves.
    pub stride: usize,
    /// The border added on each side; at most half its side.
    pub padding: usize,
}

impl Pooling {
    /// Windows that tile the image.
    pub fn tiles(size: usize) -> Self {
        Self { size, stride: size, padding: 0 }
    }

    /// The window over images of this type, if it fits.
    pub fn over(self, x: &Type) -> std::result::Result<Window, String> {
        let Self { size, stride, padding } = self;
        require!(padding <= size / 2, "a padding of {padding} is over half the window's {size}");
        super::convolution::window(x, [[size; 2], [stride; 2], [padding; 2]])
    }
}

impl Definition for Pooling {
    fn name(&self) -> &'static str {
        "max pool"
    }

    fn infer(&self, inputs: &[&Type]) -> Inferred {
        let [x] = operands(inputs)?;
        let [height, width] = self.over(x)?.output();
        require!(self.size <= 256, "a max pool's window is at most 256 wide");
        Ok(vec![x.resized(1, height).resized(2, width); 2])
    }

    fn gradient(&self, graph: &mut Graph, node: &Backward) -> Result<Gradients> {
        node.each(|_| {
            graph.gradient(GradientKernel::MaxPool(*self), &[node.upstream, node.outputs[1]], node.inputs[0])
        })
    }

    fn decompose(&self, graph: &mut Graph, inputs: &[Value]) -> Result<Option<Vec<Value>>> {
        let window = self.over(graph.type_of(inputs[0])).map_err(|problem| graph.error(problem))?;
        let patches = graph.patches(inputs[0], window, f64::NEG_INFINITY)?;
        let [largest, _] = graph.top_k(patches, 4, 1)?;
        Ok(Some(vec![graph.reshape(largest, &graph.shape(largest)[..4])?]))
    }

    fn treats_examples_apart(&self) -> bool {
        true
    }
}

impl Graph {
    /// The largest value of each channel in each window.
    ///
    /// ReLU commutes with it, and is cheaper after it: then the large input need not be kept.
    pub fn max_pool(&mut self, x: Value, pooling: Pooling) -> Result<Value> {
        self.push(pooling, &[x])
    }
}
