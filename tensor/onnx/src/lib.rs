//! Graphs and their weights as ONNX files. It knows no pipelines.
//!
//! A [`Graph`] has concrete sizes and an ONNX model should not. So [`Model::trace`] translates the graph at several
//! sizes, and has the model compute the numbers that differ from the shape of its input.

mod builder;
mod file;
mod messages;
mod polynomial;
mod port;
mod serialize;
mod trace;
mod translate;

use engine_ir::{Graph, Value};

pub use file::Contents;
pub use port::{Axis, Port};

/// A forward pass at one size. The graph's inputs become the model's, with integers as `int64`.
pub struct Forward {
    /// The graph.
    pub graph: Graph,
    /// The model's outputs with their names, in order.
    pub outputs: Vec<(String, Value)>,
}

/// An ONNX graph, without the values of its weights.
pub struct Model {
    tensors: builder::Builder,
    /// What it takes.
    pub inputs: Vec<Port>,
    /// What it gives.
    pub outputs: Vec<Port>,
    /// Whether it takes only one example at a time, as its nodes depend on the batch size.
    pub has_fixed_batch: bool,
    /// The only length that it takes, if its nodes depend on that.
    pub fixed_length: Option<usize>,
}
