//! Rotary position embeddings.

use crate::Team;
use crate::map::WORK_PER_ELEMENT;

/// Rotates number `i` of each head with number `i + half`, forwards for a `direction` of 1 and back for -1.
///
/// `angles` has a row per token of an example: `half` cosines, then `half` sines. `input` has a row of
/// `width` per token of each example.
pub fn rotate(
    team: &Team,
    [input, angles]: [&[f32]; 2],
    [width, half]: [usize; 2],
    direction: f32,
    output: &mut [f32],
) {
    let (set, tokens) = (team.instruction_set(), angles.len() / (2 * half));
    team.split(input.len() / width, input.len() * WORK_PER_ELEMENT, [output], |rows, [output]| {
        simd!(set, |V| {
            for (row, output) in rows.zip(output.chunks_exact_mut(width)) {
                let (cosines, sines) = angles[row % tokens * 2 * half..][..2 * half].split_at(half);
                for (input, output) in
                    input[row * width..].chunks(2 * half).zip(output.chunks_exact_mut(2 * half))
                {
                    each!(V, half, |at| {
                        let (first, second) = (at.get(input), at.plus(half).get(input));
                        let (cosine, sine) = (at.get(cosines), at.get(sines) * direction);
                        at.set(output, first * cosine - second * sine);
                        at.plus(half).set(output, second * cosine + first * sine);
                    });
                }
            }
        });
    });
}
