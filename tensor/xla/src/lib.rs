//! NVIDIA GPUs, AMD GPUs and TPUs as a [`Backend`](engine_backend::Backend), through XLA.
//!
//! A graph is written as StableHLO text, and a PJRT plugin compiles and runs that. The plugin is a shared library that
//! is loaded at run time, so building this crate needs no toolkit.

mod backend;
mod compiler;
mod hlo;
mod lower;
mod pjrt;
mod plugins;
mod programs;
mod runtime;

pub use backend::{Settings, Xla};
pub use compiler::ProgramCache;
pub use pjrt::quieten;
pub use plugins::{Platform, Plugin};
pub use runtime::{Device, Runtime};
