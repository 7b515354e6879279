//! The operations, each with its builder on [`Graph`](crate::Graph), its kernel call and its gradient.

#[macro_use]
mod elementwise;

mod activation;
mod arithmetic;
mod cross_entropy;
mod dropout;
mod linear;
mod pointwise_losses;
mod rounding;
mod sums;

pub use activation::Activation;
pub use cross_entropy::CrossEntropy;
pub use elementwise::Elementwise;
pub use linear::{Linear, Matrix};
pub use rounding::Precision;
