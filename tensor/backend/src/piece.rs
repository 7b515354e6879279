//! What an optimizer is handed: a piece of one parameter, on any thread, while its gradient is in the cache.

use engine_ir::Expression;
use engine_kernels::reduce::sum_of_squares;
use engine_kernels::rule::{self, Rule};
use engine_kernels::{InstructionSet, Number};

use crate::Tracer;

/// A part of one parameter, with all that its update depends on.
pub struct Piece<'a, 'b> {
    /// The weights, and then each of the optimizer's moments.
    pub arrays: &'b mut [&'a mut [f32]],
    /// The gradient, which has yet to be multiplied by `gradient_scale`. It may be overwritten.
    pub gradient: &'a mut [f32],
    /// The factor that clips the gradient and undoes the loss scale.
    pub gradient_scale: f32,
    /// This update's learning rate.
    pub rate: f32,
    /// The two numbers that the optimizer derived from how often the parameter has been updated.
    pub corrections: [f32; 2],
    /// Whether the parameter has one axis at most, as biases and the gains of norms do.
    pub is_vector: bool,
    /// For calling kernels.
    pub instruction_set: InstructionSet,
    /// Is there if a GPU is to do the update. The piece's numbers then mean nothing.
    pub tracer: Option<&'b Tracer>,
}

impl<'a, 'b> Piece<'a, 'b> {
    /// For a [`Step`](crate::Step), which fills in the rest.
    pub fn new(
        arrays: &'b mut [&'a mut [f32]],
        gradient: &'a mut [f32],
        gradient_scale: f32,
        set: InstructionSet,
    ) -> Self {
        let (rate, corrections, is_vector) = (0.5, [1.0; 2], false);
        Self {
            arrays,
            gradient,
            gradient_scale,
            rate,
            corrections,
            is_vector,
            instruction_set: set,
            tracer: None,
        }
    }

    /// The same with a gradient that is taken as it stands.
    pub(crate) fn unscaled(self) -> Self {
        self.tracer.iter().for_each(|tracer| tracer.scale.set(None));
        Self { gradient_scale: 1.0, ..self }
    }

    /// The same with a gradient that has been scaled, and then limited to plus and minus `limit`.
    pub(crate) fn clipped(mut self, limit: f32) -> Self {
        struct Clip([f32; 2]);
        impl Rule<1> for Clip {
            #[inline(always)]
            fn update<N: Number>(&self, [gradient]: [N; 1], _: N) -> [N; 1] {
                let [scale, limit] = self.0;
                [(gradient * scale).at_least(N::of(-limit)).at_most(N::of(limit))]
            }
        }
        self.change_gradient(Clip([self.gradient_scale, limit]));
        self.unscaled()
    }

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
    pub fn prepare<const ARRAYS: usize>(mut self, rule: impl Rule<ARRAYS>) -> [f32; 2] {
        self.change_gradient(rule);
        [&*self.arrays[0], self.gradient].map(|numbers| sum_of_squares(self.instruction_set, numbers))
    }

    fn change_gradient<const ARRAYS: usize>(&mut self, rule: impl Rule<ARRAYS>) {
        if let Some(tracer) = self.tracer {
            return tracer.record(|gradient, arrays| {
                let old = std::array::from_fn(|index| if index == 0 { gradient } else { arrays[index + 1] });
                let values = rule.update(old, arrays[1]);
                arrays[0] = values[0];
                arrays[2..=ARRAYS].copy_from_slice(&values[1..]);
            });
        }
        let (weights, moments) = self.arrays.split_first_mut().expect("a piece has the weights");
        let (mut first, mut moments) =
            (Some(&mut *self.gradient), moments.iter_mut().map(|moment| &mut **moment));
        let next = |_| first.take().or_else(|| moments.next()).expect("a piece has each moment");
        rule::apply(self.instruction_set, &rule, std::array::from_fn(next), weights);
    }
}

/// `value += share * (other - value)`, where `other` is in the gradient's place.
pub struct MoveTowards {
    /// How far.
    pub share: f32,
}

impl MoveTowards {
    /// Maps an unused scale, the other number and the value to the same other number and the new value.
    pub fn expression(&self) -> Expression {
        Expression::trace(|[_, other, value]| [other, self.update([value], other)[0]])
    }
}

impl Rule<1> for MoveTowards {
    #[inline(always)]
    fn update<N: Number>(&self, [value]: [N; 1], other: N) -> [N; 1] {
        [(other - value).mul_add(N::of(self.share), value).flush_tiny()]
    }
}
