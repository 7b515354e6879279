//! An optimizer's maths as an expression, for a device that compiles it.

use std::cell::Cell;

use engine_ir::{Expression, Symbol};
use engine_kernels::InstructionSet;

use crate::Piece;

/// The gradient, the weights, and the most moments that a traced optimizer can have.
const ARRAYS: usize = Tracer::MOST_MOMENTS + 2;

/// Records the rules that are applied to a [`Piece`].
pub struct Tracer {
    /// What the gradient has yet to be multiplied by.
    pub(crate) scale: Cell<Option<Symbol>>,
    arrays: Cell<[Symbol; ARRAYS]>,
    has_recorded: Cell<bool>,
}

impl Tracer {
    /// The most moments that a traced optimizer can have.
    pub const MOST_MOMENTS: usize = 5;

    /// Records `rule`, which gets the scaled gradient and the arrays, and changes the latter.
    pub(crate) fn record(&self, rule: impl FnOnce(Symbol, &mut [Symbol; ARRAYS])) {
        let mut arrays = self.arrays.get();
        rule(self.scale.take().map_or(arrays[0], |scale| arrays[0] * scale), &mut arrays);
        self.arrays.set(arrays);
        self.has_recorded.set(true);
    }

    /// What `update` does to a piece, if it does nothing but apply rules. The expression maps the gradient's scale
    /// and a number of the gradient, the weights and each moment to a new number for each of those arrays.
    pub fn trace(update: impl FnOnce(Piece)) -> Option<Expression> {
        Self::probe(1.0, update)
    }

    /// Whether `update` leaves the numbers of its piece to rules, neither reading nor writing them.
    pub fn can_trace(update: impl Fn(Piece)) -> bool {
        let [first, second] = [0.25, -3.0].map(|number| Self::probe(number, &update));
        first.is_some() && first == second
    }

    fn probe(number: f32, update: impl FnOnce(Piece)) -> Option<Expression> {
        let (mut numbers, mut has_recorded) = ([[number]; ARRAYS], false);
        let expression = Expression::trace(|[scale, symbols @ ..]: [Symbol; ARRAYS + 1]| {
            let tracer =
                Self { scale: Some(scale).into(), arrays: symbols.into(), has_recorded: false.into() };
            let [gradient, arrays @ ..] = &mut numbers;
            let arrays = &mut arrays.each_mut().map(|array| &mut array[..]);
            update(Piece {
                tracer: Some(&tracer),
                ..Piece::new(arrays, gradient, 1.0, InstructionSet::best())
            });
            has_recorded = tracer.has_recorded.get();
            tracer.arrays.get()
        });
        (has_recorded && numbers == [[number]; ARRAYS]).then_some(expression)
    }
}
