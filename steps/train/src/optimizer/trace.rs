//! An optimizer's maths as an expression, for a GPU.
//!
//! The optimizer is handed a piece whose rule is recorded and not applied.

use std::cell::Cell;

use engine_nn::kernels::InstructionSet;
use engine_nn::{Expression, Symbol};

use super::{Number, Optimizer, Piece};

/// The gradient, the weights, and the most moments that an optimizer can have on a GPU.
const ARRAYS: usize = 7;

/// Records the rule of a [`Piece`]. Its arrays are the gradient, the weights and the moments.
#[derive(Default)]
pub struct Tracer {
    /// Whether the sweep's scale applies to the gradient.
    scales: bool,
    /// The limit of each number of the scaled gradient.
    limit: Option<f32>,
    traced: Cell<Option<Expression>>,
}

/// What an optimizer is told of a parameter in one update.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Setting {
    pub rate: f32,
    pub corrections: [f32; 2],
    pub is_vector: bool,
}

impl Tracer {
    /// For a gradient that has yet to be scaled and clipped.
    pub(crate) fn scaling(limit: Option<f32>) -> Self {
        Self { scales: true, limit, ..Self::default() }
    }

    /// Records `rule`, which gets the gradient and the arrays, and changes the latter.
    pub(crate) fn record(&self, rule: impl FnOnce(Symbol, &mut [Symbol; ARRAYS])) {
        self.traced.set(Some(Expression::trace(|[scale, mut arrays @ ..]: [Symbol; ARRAYS + 1]| {
            let gradient = if self.scales { arrays[0] * scale } else { arrays[0] };
            let clip = |limit: f32| gradient.at_least(Symbol::of(-limit)).at_most(Symbol::of(limit));
            rule(self.limit.map_or(gradient, clip), &mut arrays);
            arrays
        })));
    }

    /// What `update` does to a piece in which all numbers are `probe`, if it does nothing but apply a rule.
    pub(crate) fn trace(
        &self,
        setting: Setting,
        probe: f32,
        update: impl FnOnce(Piece),
    ) -> Option<Expression> {
        let (Setting { rate, corrections, is_vector }, mut numbers) = (setting, [[probe]; ARRAYS]);
        let [gradient, arrays @ ..] = &mut numbers;
        let (arrays, instruction_set) =
            (&mut arrays.each_mut().map(|array| &mut array[..]), InstructionSet::best());
        let tracer = Some(self);
        update(Piece {
            arrays,
            gradient,
            gradient_scale: 1.0,
            rate,
            corrections,
            is_vector,
            instruction_set,
            tracer,
        });
        self.traced.take().filter(|_| numbers == [[probe]; ARRAYS])
    }
}

/// Whether an optimizer leaves the numbers of its pieces to their rules, neither reading nor writing them.
pub(crate) fn is_traceable(optimizer: &dyn Optimizer) -> bool {
    let (tracer, setting) =
        (Tracer::default(), Setting { rate: 0.5, corrections: [1.0; 2], is_vector: false });
    let agrees = |update: &dyn Fn(Piece)| {
        let [first, second] = [0.25, -3.0].map(|probe| tracer.trace(setting, probe, update));
        first.is_some() && first == second
    };
    optimizer.moments().len() <= ARRAYS - 2
        && agrees(&|piece| _ = optimizer.update(piece))
        && (!optimizer.needs_norms() || agrees(&|piece| optimizer.finish(piece, [1.0; 2])))
}
