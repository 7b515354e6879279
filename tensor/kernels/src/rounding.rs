//! Rounding to IEEE half precision.

use half::f16;

use crate::Team;
use crate::map::WORK_PER_ELEMENT;

/// Rounds to nearest, with ties to even. Magnitudes from 65,520 on become infinite.
pub fn to_fp16(team: &Team, input: &[f32], output: &mut [f32]) {
    let (set, round) = (team.instruction_set(), |value| f16::from_f32(value).to_f32());
    team.split(output.len(), output.len() * WORK_PER_ELEMENT, [output], |range, [output]| {
        simd!(set, |V| output.iter_mut().zip(&input[range]).for_each(|(to, &from)| *to = round(from)));
    });
}
