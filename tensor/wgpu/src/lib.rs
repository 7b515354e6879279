//! GPUs as a [`Backend`](engine_backend::Backend), through wgpu.
//!
//! A program's nodes are fused into kernels, each of which is WGSL put together from a template, accessors for its
//! operands and the traced formulas that follow it. Results repeat on one GPU and driver: no kernel uses atomics,
//! every sum has one order, and shapes alone choose the kernels.
//!
//! ```no_run
//! engine_backend::gpus::install(engine_gpu::Wgpu::default());
//! ```

mod adapters;
mod backend;
mod formula;
mod gradient;
mod kernel;
mod kernels;
mod memory;
mod program;
mod queue;
mod replica;
mod shaders;
mod step;
mod store;
mod sweep;

pub use adapters::{Limits, Wgpu};
pub use backend::Gpus;
