//! Gradients against finite differences and dfdx, and the same bits on every instruction set.

mod check;
mod dense;
mod dfdx_mlp;
mod frozen;
mod images;
mod pinned;
mod sequences;
