//! Rounding to the 16-bit floating-point formats, to nearest with ties to even.

use half::{bf16, f16};

use crate::Team;
use crate::map::WORK_PER_ELEMENT;

/// Rounds to bfloat16. Denormals become zero, as they do in the CPUs that multiply this format.
pub fn to_bf16(team: &Team, input: &[f32], output: &mut [f32]) {
    round(team, input, output, |value| {
        if value.abs() < f32::MIN_POSITIVE { 0.0 } else { bf16::from_f32_const(value).to_f32_const() }
    });
}

/// Rounds to IEEE half precision. Magnitudes from 65,520 on become infinite.
pub fn to_fp16(team: &Team, input: &[f32], output: &mut [f32]) {
    round(team, input, output, |value| f16::from_f32(value).to_f32());
}

fn round(team: &Team, input: &[f32], output: &mut [f32], round: impl Fn(f32) -> f32 + Sync) {
    let set = team.instruction_set();
    team.split(output.len(), output.len() * WORK_PER_ELEMENT, [output], |range, [output]| {
        simd!(set, |V| output.iter_mut().zip(&input[range]).for_each(|(to, &from)| *to = round(from)));
    });
}
