//! The operations that every back end runs, for any rank, axis and broadcast.

pub mod formulas;
pub mod index;
pub mod matmul;
pub mod pointwise;
pub mod random;
pub mod rearrange;
pub mod reduce;
pub mod sources;
