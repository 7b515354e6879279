//! SIMD kernels and the threads that run them.
//!
//! A kernel's result depends on its operands and their shapes alone, never on the instruction set or
//! the number of threads. Three rules see to that:
//!
//! - Per-element maths uses only operations that IEEE 754 rounds exactly: see [`Number`].
//! - Every sum has one order, set by the shapes: see [`matmul`] and [`reduce`].
//! - Threads share out a kernel's outputs, or runs of terms that the shapes fix: see [`Team`].
//!
//! Kernels panic if their operands' sizes disagree. The graph checks shapes before it calls them.

#![allow(unsafe_code)]

#[macro_use]
mod instruction_set;
#[macro_use]
mod lanes;
#[macro_use]
mod loops;

pub mod attention;
pub mod batch_norm;
mod buffer;
pub mod convolution;
pub mod cross_entropy;
pub mod dense;
mod disjoint;
pub mod dropout;
pub mod embedding;
mod epilogue;
pub mod layer_norm;
pub mod map;
pub mod matmul;
pub mod max_pool;
mod number;
pub mod output_loss;
mod prefetch;
pub mod reduce;
pub mod resample;
pub mod rotary;
pub mod rounding;
pub mod rule;
mod runs;
mod sample;
pub mod softmax;
pub mod strided;
mod team;
#[cfg(test)]
mod testing;
mod window;
mod words;

pub use buffer::Buffer;
pub use disjoint::{Lender, Shared};
pub use epilogue::Epilogue;
pub use instruction_set::{InstructionSet, UnusableInstructionSet};
pub use lanes::LANES;
pub use number::{Double, Number};
pub use team::{Team, share};
pub use window::Window;
