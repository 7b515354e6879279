//! The CPU as a [`Backend`](engine_backend::Backend).
//!
//! Each program becomes a [`Plan`]: a fixed list of kernel calls on fixed places, which allocates nothing when it runs.
//! Results depend neither on the instruction set, nor on the number of threads, replicas or ranks.

mod backend;
mod epilogue;
mod kernels;
mod plan;
mod replicas;
mod run;
mod stem;

pub use backend::Cpu;
pub use plan::Plan;
pub use replicas::gradient_buffers;
