//! Optimizers: a few lines of maths for each element.
//!
//! The pass over memory is not theirs. Each is handed one [`Piece`] of one parameter at a time, on any
//! thread, while its gradient is in the cache. For a GPU, the rule that it applies to a piece is recorded.

#[macro_use]
mod settings;

mod adam;
mod lamb;
mod rmsprop;
mod sgd;

pub use engine_backend::{Piece, Tracer};
use engine_core::{Family, Registry};
pub use engine_nn::kernels::Number;
pub use engine_nn::kernels::rule::Rule;

/// A way to move weights, given their gradient.
pub trait Optimizer: Send + Sync {
    /// The rate that the schedule scales.
    fn learning_rate(&self) -> f64;

    /// The arrays that it keeps beside the weights.
    fn moments(&self) -> &[Moment] {
        &[]
    }

    /// Two numbers that depend only on how often a parameter has been updated, counting this time.
    fn corrections(&self, _count: u64) -> [f32; 2] {
        [1.0; 2]
    }

    /// Updates one piece. An optimizer that [needs norms](Self::needs_norms) only
    /// [prepares](Piece::prepare), and returns two sums over the piece.
    fn update(&self, piece: Piece) -> [f32; 2];

    /// Whether a parameter can be moved only when two sums over all of it are known.
    fn needs_norms(&self) -> bool {
        false
    }

    /// Moves one piece, given the totals of what [`update`](Self::update) returned for its parameter.
    fn finish(&self, _piece: Piece, _totals: [f64; 2]) {}
}

impl Family for dyn Optimizer {
    const NAME: &str = "optimizer";
}

/// An array of an optimizer's state.
pub struct Moment {
    /// Its name in a saved state.
    pub name: &'static str,
    /// The value that it starts with.
    pub initial: f32,
}

impl Moment {
    /// A moment that starts at zero.
    pub const fn zero(name: &'static str) -> Self {
        Self { name, initial: 0.0 }
    }
}

pub(crate) fn register(registry: &mut Registry) {
    registry.part::<dyn Optimizer, sgd::Sgd>(|part| part);
    registry.part::<dyn Optimizer, adam::Adam>(|part| part);
    registry.part::<dyn Optimizer, adam::AdamW>(|part| part);
    registry.part::<dyn Optimizer, rmsprop::RmsProp>(|part| part);
    registry.part::<dyn Optimizer, rmsprop::RmsPropTf>(|part| part);
    registry.part::<dyn Optimizer, lamb::Lamb>(|part| part);
}
