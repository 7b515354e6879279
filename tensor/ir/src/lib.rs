//! A typed graph of tensor operations. It knows no device.
//!
//! Each node is a variant of [`Op`]. *Primitives* are what every back end must run. *Composites* are what may have a
//! tuned kernel; each is defined by its decomposition into other operations, which runs where there is none.
//! An operation's file holds its shape rule, its gradient and the methods of [`Graph`] that add it.

#[macro_use]
mod op;

pub mod composites;
mod custom;
mod expression;
mod file;
mod gradient;
mod graph;
mod layout;
pub mod primitives;
mod types;
mod view;

pub use composites::activation::Activation;
pub use composites::attention::{Attention, Cache, Qkv};
pub use composites::convolution::Convolution;
pub use composites::cross_entropy::CrossEntropy;
pub use composites::linear::{Linear, Matrix};
pub use composites::max_pool::Pooling;
pub use composites::resample::Interpolation;
pub use composites::rotary::Rotary;
pub use custom::{Call, Custom, Description, Elementwise, Operation};
pub use engine_random::Key;
pub use expression::{Expression, Symbol, Term};
pub use file::{FileError, Sizes, StoredGraph};
pub use gradient::{Backward, GradientKernel, GradientOp, Gradients};
pub use graph::{Graph, GraphError, Mode, Node, Result, Value};
pub use layout::Layout;
pub use op::{Definition, Op, Rows};
pub use primitives::matmul::Precision;
pub use primitives::pointwise::Pointwise;
pub use primitives::random::Shard;
pub use primitives::reduce::Reduction;
pub use primitives::sources::{Init, Role};
pub use types::{DType, MOST_NUMBERS, Scalar, Type, count};
pub use view::View;
