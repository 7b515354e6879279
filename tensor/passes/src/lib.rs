//! Passes: functions from one graph to another. Every [`Value`](engine_ir::Value) of a graph stays valid through them.
//!
//! A model's graph goes through [`adapt`], [`rename`], [`freeze`] and [`set_precision`] on any device. A back end
//! then makes a [`Schedule`] of it: it [decomposes](decompose) what it has no kernel for, lays the weights out, appends
//! the backward pass, drops what nothing needs, and [fuses](Schedule::fuse) the rest.

mod autodiff;
mod decompose;
mod freeze;
mod fuse;
mod gradients;
mod graft;
mod layout;
mod lora;
mod memory;
mod output_loss;
mod padding;
mod parameters;
mod precision;
mod program;
mod rename;
mod schedule;

pub use autodiff::differentiate;
pub use decompose::decompose;
pub use freeze::freeze;
pub use fuse::Group;
pub use graft::graft;
pub use lora::{Lora, adapt};
pub use memory::Allocator;
pub use output_loss::join_output_loss;
pub use padding::skip_padding;
pub use parameters::{Parameter, Parameters};
pub use precision::{round_around_matmuls, set_precision};
pub use program::{InputSlot, Objective, Program};
pub use rename::rename;
pub use schedule::{Buffer, Home, Schedule};
