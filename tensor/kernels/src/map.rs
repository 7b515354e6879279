//! Element-by-element formulas over whole arrays.

use crate::lanes::{Lanes, Stored};
use crate::loops::At;
use crate::{Number, Team};

/// A pass over memory takes about as long per element as this many multiply-adds in a product.
pub const WORK_PER_ELEMENT: usize = 12;

/// A function of `INPUTS` numbers.
pub trait Formula<const INPUTS: usize>: Sync {
    /// The value. Mark it `#[inline(always)]`.
    fn at<N: Number>(&self, inputs: [N; INPUTS]) -> N;
}

/// Writes `formula` of the inputs' elements to `output`.
///
/// An input that is shorter than the output repeats, as a bias does along rows. All such inputs must
/// have one length.
pub fn map<const INPUTS: usize>(
    team: &Team,
    formula: &impl Formula<INPUTS>,
    inputs: [&[f32]; INPUTS],
    output: &mut [f32],
) {
    let (set, len) = (team.instruction_set(), output.len());
    let period = inputs.iter().map(|input| input.len()).find(|&input| input < len).unwrap_or(1);
    assert!(len.is_multiple_of(period) && inputs.iter().all(|input| [len, period].contains(&input.len())));
    team.split(len / period, len * WORK_PER_ELEMENT, [output], |rows, [output]| {
        let run = if inputs.iter().all(|input| input.len() == len) { output.len() } else { period };
        simd!(set, |V| {
            for (index, output) in output.chunks_exact_mut(run).enumerate() {
                let start = rows.start * period + index * run;
                let inputs = inputs.map(|input| if input.len() == len { &input[start..] } else { input });
                map_run::<V, INPUTS>(formula, inputs, output);
            }
        });
    });
}

#[inline(always)]
fn map_run<V: Lanes, const INPUTS: usize>(
    formula: &impl Formula<INPUTS>,
    mut inputs: [&[f32]; INPUTS],
    output: &mut [f32],
) {
    // Equal lengths let the compiler drop the bounds checks.
    for input in &mut inputs {
        *input = &input[..output.len()];
    }
    each!(V, output.len(), |at| at.set(output, formula.at(gather(at, &inputs))));
}

#[inline(always)]
fn gather<N: Stored, const INPUTS: usize>(at: At<N>, inputs: &[&[f32]; INPUTS]) -> [N; INPUTS] {
    let mut values = [N::of(0.0); INPUTS];
    for input in 0..INPUTS {
        values[input] = at.get(inputs[input]);
    }
    values
}

/// Multiplies each row of `input` by its own factor.
pub fn scale_rows(team: &Team, input: &[f32], factors: &[f32], output: &mut [f32]) {
    let (set, width) = (team.instruction_set(), input.len() / factors.len());
    team.split(factors.len(), input.len() * WORK_PER_ELEMENT, [output], |rows, [output]| {
        simd!(set, |V| {
            for (row, output) in rows.zip(output.chunks_exact_mut(width)) {
                let input = &input[row * width..][..width];
                each!(V, width, |at| at.set(output, at.get(input) * factors[row]));
            }
        });
    });
}
