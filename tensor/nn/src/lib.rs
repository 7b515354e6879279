//! What a model is written with: a [`Graph`] and its layers, and the built-in [architectures](models).
//!
//! Images are channels-last throughout. A back end compiles a [`Program`] of the graph, with its gradient.
//!
//! ```
//! use engine_nn::{Activation, DType, Graph, Linear, Mode, Parameters};
//!
//! let mut graph = Graph::new(Mode::Training);
//! let x = graph.input("x", DType::F32, &[2, 5, 3]);
//! let hidden = graph.linear("hidden", x, Linear::new(4))?;
//! let hidden = graph.activate(hidden, Activation::Gelu);
//! let likeness = graph.matmul_transposed(hidden, hidden)?;
//! let nearest = graph.reduce(likeness, engine_nn::Reduction::Max, &[2])?;
//! assert_eq!(graph.shape(nearest), [2, 5, 1]);
//! assert_eq!(Parameters::of([&graph])?.find("hidden.weight").unwrap().shape, [4, 3]);
//! # Ok::<(), engine_nn::GraphError>(())
//! ```

pub mod models;

pub use engine_ir::*;
pub use engine_kernels as kernels;
pub use engine_passes as passes;
pub use engine_passes::{Lora, Objective, Parameter, Parameters, Program};

/// Rises whenever a kernel, a pass or a layer gives other bits. It is in the key of every step that runs a model.
pub const NUMERICS_VERSION: u32 = 2;
