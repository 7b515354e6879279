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
pub(crate) mod trace;

use engine_core::{Family, Registry};
pub use engine_nn::kernels::Number;
use engine_nn::kernels::reduce::sum_of_squares;
pub use engine_nn::kernels::rule::Rule;
use engine_nn::kernels::{InstructionSet, rule};

pub use self::trace::Tracer;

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

/// A part of one parameter, with all that its update depends on.
pub struct Piece<'a, 'b> {
    /// The weights, and then each of the [moments](Optimizer::moments).
    pub arrays: &'b mut [&'a mut [f32]],
    /// The gradient, which has yet to be multiplied by `gradient_scale`. It may be overwritten.
    pub gradient: &'a mut [f32],
    /// The factor that clips the gradient and undoes the loss scale.
    pub gradient_scale: f32,
    /// This update's learning rate.
    pub rate: f32,
    /// This update's [corrections](Optimizer::corrections).
    pub corrections: [f32; 2],
    /// Whether the parameter has one axis at most, as biases and the gains of norms do.
    pub is_vector: bool,
    /// For calling kernels.
    pub instruction_set: InstructionSet,
    /// Is there if a GPU is to do the update. The piece's numbers then mean nothing.
    pub tracer: Option<&'b Tracer>,
}

impl Piece<'_, '_> {
    /// Applies `rule` to the weights and the first `ARRAYS - 1` moments, with the scaled gradient.
    pub fn apply<const ARRAYS: usize>(self, rule: impl Rule<ARRAYS>) -> [f32; 2] {
        struct Scaled<R>(R, f32);
        impl<const ARRAYS: usize, R: Rule<ARRAYS>> Rule<ARRAYS> for Scaled<R> {
            #[inline(always)]
            fn update<N: Number>(&self, values: [N; ARRAYS], gradient: N) -> [N; ARRAYS] {
                self.0.update(values, gradient * self.1)
            }
        }
        let rule = Scaled(rule, self.gradient_scale);
        if let Some(tracer) = self.tracer {
            tracer.record(|gradient, arrays| {
                let values = rule.update(std::array::from_fn(|index| arrays[index + 1]), gradient);
                arrays[1..=ARRAYS].copy_from_slice(&values);
            });
        } else {
            let arrays = std::array::from_fn(|index| std::mem::take(&mut self.arrays[index]));
            rule::apply(self.instruction_set, &rule, arrays, self.gradient);
        }
        [0.0; 2]
    }

    /// Applies `rule` to the gradient, which it has to scale, and the first `ARRAYS - 1` moments, with the
    /// weight as its last argument. Returns the sums of the squares of the weights and of the new gradient.
    pub fn prepare<const ARRAYS: usize>(self, rule: impl Rule<ARRAYS>) -> [f32; 2] {
        let Self { arrays: [weights, moments @ ..], gradient, instruction_set: set, tracer, .. } = self
        else {
            unreachable!("a piece has the weights");
        };
        if let Some(tracer) = tracer {
            tracer.record(|gradient, arrays| {
                let old = std::array::from_fn(|index| if index == 0 { gradient } else { arrays[index + 1] });
                let values = rule.update(old, arrays[1]);
                arrays[0] = values[0];
                arrays[2..=ARRAYS].copy_from_slice(&values[1..]);
            });
            return [0.0; 2];
        }
        let (mut first, mut moments) = (Some(&mut *gradient), moments.iter_mut().map(|moment| &mut **moment));
        let next = |_| first.take().or_else(|| moments.next()).expect("a piece has each moment");
        rule::apply(set, &rule, std::array::from_fn(next), weights);
        [sum_of_squares(set, weights), sum_of_squares(set, gradient)]
    }
}

/// `value += share * (other - value)`, where `other` is in the gradient's place.
pub(crate) struct MoveTowards {
    pub share: f32,
}

impl Rule<1> for MoveTowards {
    #[inline(always)]
    fn update<N: Number>(&self, [value]: [N; 1], other: N) -> [N; 1] {
        [(other - value).mul_add(N::of(self.share), value).flush_tiny()]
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
