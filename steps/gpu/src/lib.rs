//! Plans and optimizers on GPUs, through wgpu.
//!
//! A plan's [listing](engine_nn::Listing) is fused into kernels, each of which is WGSL put together from
//! a template, accessors for its operands and the traced formulas that follow it. Results repeat on one
//! GPU and driver: no kernel uses atomics, every sum has one order, and shapes alone choose the kernels.
//!
//! ```no_run
//! engine_train::gpu::install(engine_gpu::Wgpu::default());
//! ```

mod adapters;
mod device;
mod formula;
mod kernel;
mod kernels;
mod memory;
mod program;
mod queue;
mod shaders;
mod sweep;

pub use adapters::{Limits, Wgpu};
pub use device::Device;
