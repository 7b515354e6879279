//! Fixed linear maps along one axis: upsampling, average pooling and means.

use crate::map::WORK_PER_ELEMENT;
use crate::{Number, Team};

/// For each output position, the input positions that it mixes and their weights.
pub type Mixture = [Vec<(usize, f32)>];

/// Maps `[outer, positions, inner]` to `[outer, mixture.len(), inner]`. Terms are added in the order given.
pub fn resample(
    team: &Team,
    mixture: &Mixture,
    [positions, inner]: [usize; 2],
    input: &[f32],
    output: &mut [f32],
) {
    let set = team.instruction_set();
    team.split(
        output.len() / inner,
        (input.len() + output.len()) * WORK_PER_ELEMENT,
        [output],
        |rows, [output]| {
            simd!(set, |V| {
                for (row, output) in rows.zip(output.chunks_exact_mut(inner)) {
                    let (input, terms) =
                        (&input[row / mixture.len() * positions * inner..], &mixture[row % mixture.len()]);
                    each!(V, inner, |at| {
                        let mut sum = at.of(0.0);
                        for &(position, weight) in terms {
                            sum = Number::mul_add(at.plus(position * inner).get(input), at.of(weight), sum);
                        }
                        at.set(output, sum);
                    });
                }
            });
        },
    );
}
