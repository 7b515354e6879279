//! The steps that train and score models, and the parts that a pipeline chooses for them.
//!
//! Each family of parts is a trait in a module of its own: [`model`], [`loss`], [`metric`],
//! [`optimizer`], [`schedule`] and [`callback`]. A [`TrainedModel`] opens what `train` stored, and
//! [`Inference`] runs it on all cores.

pub mod callback;
mod diagnosis;
mod eval;
mod executor;
mod footprint;
mod gathering;
pub mod gpu;
mod inference;
mod labels;
pub mod loss;
mod machine;
pub mod metric;
pub mod model;
mod network;
pub mod optimizer;
mod pattern;
pub mod range;
pub mod schedule;
mod scoring;
mod snapshots;
mod span;
mod task;
mod train;
mod trained;
pub mod weights;

pub use engine_nn as nn;
pub use inference::Inference;
pub use network::{Head, Network, Pass};
pub use span::Span;
pub use trained::{ModelFacts, ModelKind, TrainedModel};

/// Adds this crate's steps and parts.
pub fn register(registry: &mut engine_core::Registry) {
    registry.step::<train::Train>();
    registry.step::<eval::Eval>();
    registry.step::<snapshots::AverageSnapshots>();
    registry.step::<snapshots::EvalSnapshots>();
    callback::register(registry);
    loss::register(registry);
    metric::register(registry);
    model::register(registry);
    optimizer::register(registry);
    schedule::register(registry);
}
