//! The operations, each with its builder on [`Graph`](crate::Graph), its kernel call and its gradient.

#[macro_use]
mod elementwise;

mod activation;
mod arithmetic;
mod attention;
mod batch_norm;
mod convolution;
mod cross_entropy;
mod dice;
mod dropout;
mod embedding;
mod layer_norm;
mod linear;
mod lora;
mod max_pool;
mod packing;
mod pointwise_losses;
mod rearrange;
mod resample;
mod rotary;
mod rounding;
mod softmax;
mod sums;
mod token_mean;

pub use activation::Activation;
pub use attention::{Attention, Cache, Qkv};
pub use convolution::Convolution;
pub use cross_entropy::CrossEntropy;
pub use dropout::Noise;
pub use elementwise::Elementwise;
pub use linear::{Linear, Matrix};
pub use lora::Lora;
pub use max_pool::Pooling;
pub use packing::real_rows;
pub use resample::Interpolation;
pub use rotary::Rotary;
pub use rounding::Precision;
