//! The steps that train and score models, and the parts that a pipeline chooses for them.
//!
//! Each family of parts is a trait in a module of its own: [`task`], [`model`], [`loss`], [`metric`],
//! [`optimizer`], [`schedule`] and [`callback`]. A [`TrainedModel`] opens what `train` stored, and
//! [`Inference`] runs it on all cores.

pub mod accelerators;
mod attachment;
pub mod callback;
pub mod device;
mod diagnosis;
mod eval;
mod executor;
mod footprint;
mod gathering;
mod inference;
mod labels;
pub mod loss;
pub mod metric;
pub mod model;
mod network;
pub mod optimizer;
mod pattern;
pub mod range;
pub mod schedule;
mod scorer;
mod scoring;
mod session;
mod shapes;
mod snapshots;
mod span;
pub mod task;
mod train;
mod trained;
pub mod weights;

pub use attachment::Attachment;
pub use engine_backend as backend;
pub use engine_nn as nn;
pub use engine_xla as xla;
pub use executor::coarse_length;
pub use inference::Inference;
pub use network::{Head, HeadConfig, Network, Pass};
pub use session::Session;
pub use shapes::Shapes;
pub use span::Span;
pub use trained::{ModelFacts, ModelKind, TrainedModel};

/// The `seed` of a training step that has none.
pub const DEFAULT_SEED: u64 = 42;

/// The version of a step that computes with a model: its `own`, and as the last two digits the
/// [numerics version](nn::NUMERICS_VERSION). So other bits from a kernel make it run again.
pub const fn numeric_version(own: u32) -> Option<u32> {
    const { assert!(nn::NUMERICS_VERSION < 100) };
    Some(own * 100 + nn::NUMERICS_VERSION)
}

/// Adds this crate's steps and parts.
pub fn register(registry: &mut engine_core::Registry) {
    registry.step::<train::Train>();
    registry.step::<eval::Eval>();
    registry.step::<snapshots::AverageSnapshots>();
    registry.step::<snapshots::EvalSnapshots>();
    registry.step::<shapes::DataShapes>().step::<shapes::ModelShapes>().step::<shapes::StoredShapes>();
    callback::register(registry);
    loss::register(registry);
    metric::register(registry);
    model::register(registry);
    optimizer::register(registry);
    schedule::register(registry);
    task::register(registry);
}
