//! SIMD kernels and the threads that run them.
//!
//! A kernel's result depends on its operands and their shapes alone, never on the instruction set or
//! the number of threads. Three rules see to that:
//!
//! - Per-element maths uses only operations that IEEE 754 rounds exactly: see [`Number`].
//! - Every sum has one order, set by the shapes: see [`product`] and [`reduce`].
//! - Threads share out a kernel's outputs, never the terms of a sum: see [`Team`].
//!
//! Kernels panic if their operands' sizes disagree. The graph checks shapes before it calls them.

#![allow(unsafe_code)]

#[macro_use]
mod instruction_set;
#[macro_use]
mod lanes;

mod buffer;
pub mod cross_entropy;
mod disjoint;
pub mod dropout;
mod epilogue;
pub mod map;
mod number;
pub mod product;
pub mod reduce;
pub mod replicas;
pub mod rounding;
pub mod rule;
mod team;
#[cfg(test)]
mod testing;

pub use buffer::Buffer;
pub use disjoint::Lender;
pub use epilogue::Epilogue;
pub use instruction_set::{InstructionSet, UnusableInstructionSet};
pub use lanes::LANES;
pub use number::Number;
pub use team::Team;
