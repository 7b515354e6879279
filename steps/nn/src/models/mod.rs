//! Architectures. Each is a config, and a function from inputs to outputs that adds layers to a graph.

mod mlp;

pub use mlp::Mlp;
