//! The pass over memory that every optimizer shares.

use crate::lanes::Stored;
use crate::loops::At;
use crate::{InstructionSet, Number};

/// A per-element update of `ARRAYS` arrays at once, such as a weight and its moments.
pub trait Rule<const ARRAYS: usize> {
    /// The new values, given the old ones and the gradient. Mark it `#[inline(always)]`.
    fn update<N: Number>(&self, values: [N; ARRAYS], gradient: N) -> [N; ARRAYS];
}

/// Applies `rule` to each element of the arrays, which are as long as `gradient`.
pub fn apply<const ARRAYS: usize>(
    set: InstructionSet,
    rule: &impl Rule<ARRAYS>,
    arrays: [&mut [f32]; ARRAYS],
    gradient: &[f32],
) {
    simd!(set, |V| {
        let mut arrays = arrays;
        // Equal lengths let the compiler drop the bounds checks.
        for array in &mut arrays {
            *array = &mut std::mem::take(array)[..gradient.len()];
        }
        each!(V, gradient.len(), |at| apply_at(at, rule, &mut arrays, gradient));
    });
}

#[inline(always)]
fn apply_at<N: Stored, const ARRAYS: usize>(
    at: At<N>,
    rule: &impl Rule<ARRAYS>,
    arrays: &mut [&mut [f32]; ARRAYS],
    gradient: &[f32],
) {
    let mut values = [N::of(0.0); ARRAYS];
    for array in 0..ARRAYS {
        values[array] = at.get(arrays[array]);
    }
    values = rule.update(values, at.get(gradient));
    for array in 0..ARRAYS {
        at.set(arrays[array], values[array]);
    }
}

/// Adds `terms` to `sums`, element by element.
pub fn add_into(set: InstructionSet, sums: &mut [f32], terms: &[f32]) {
    struct Sum;
    impl Rule<1> for Sum {
        #[inline(always)]
        fn update<N: Number>(&self, [sum]: [N; 1], term: N) -> [N; 1] {
            [sum + term]
        }
    }
    apply(set, &Sum, [sums], terms);
}
