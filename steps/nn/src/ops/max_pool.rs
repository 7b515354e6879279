//! Max pooling.

use engine_kernels::{Window, max_pool};

use crate::{Backward, Call, Description, Gradients, Graph, Operation, Result, Value};

/// A square pooling window, as in PyTorch.
#[derive(Clone, Copy, Debug)]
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

    pub(super) fn over(self, graph: &Graph, x: Value) -> Result<Window> {
        let Self { size, stride, padding } = self;
        graph.require(padding <= size / 2, || {
            format!("a padding of {padding} is over half the window's {size}")
        })?;
        graph.window(x, [[size; 2], [stride; 2], [padding; 2]])
    }
}

struct MaxPool(Window);

impl Operation for MaxPool {
    fn name(&self) -> &'static str {
        "max pool"
    }

    fn describe(&self) -> Option<Description<'_>> {
        Some(Description::MaxPool(self.0))
    }

    fn run(&self, mut call: Call) {
        let ([input], [output, winners]) = call.operands();
        max_pool::forward(call.team, self.0, input, output, winners);
    }

    fn gradient(&self, graph: &mut Graph, node: &Backward) -> Result<Gradients> {
        Ok(vec![Some(graph.apply(
            Unpool(self.0),
            &[node.upstream, node.outputs[1]],
            &graph.shape(node.inputs[0]),
        ))])
    }

    fn treats_examples_apart(&self) -> bool {
        true
    }
}

struct Unpool(Window);

impl Operation for Unpool {
    fn name(&self) -> &'static str {
        "max pool gradient"
    }

    fn describe(&self) -> Option<Description<'_>> {
        Some(Description::Unpool(self.0))
    }

    fn run(&self, mut call: Call) {
        let ([upstream, winners], [gradient]) = call.operands();
        max_pool::backward(call.team, self.0, upstream, winners, gradient);
    }
}

impl Graph {
    /// The largest value of each channel in each window.
    ///
    /// ReLU commutes with it, and is cheaper after it: then the large input need not be kept.
    pub fn max_pool(&mut self, x: Value, pooling: Pooling) -> Result<Value> {
        let window = pooling.over(self, x)?;
        self.require(pooling.size <= 256, || "a max pool's window is at most 256 wide".into())?;
        let [height, width] = window.output();
        let shape = [window.examples, height, width, self.width(x)];
        Ok(self.apply_many(MaxPool(window), &[x], [&shape, &shape])[0])
    }
}
