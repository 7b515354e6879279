//! Copying a strided matrix into a dense one: what slices, permutations and broadcasts come down to.

use crate::lanes::Lanes;
use crate::matmul::transpose;
use crate::{InstructionSet, LANES};

/// Rows are transposed this many at a time, to stay in the first-level cache.
const ROW_BLOCK: usize = 64;

/// Fills `output`, whose rows are `width` long, from `input`. There the first element is at `first`, and rows and
/// columns are `strides` apart.
pub fn copy_matrix(
    set: InstructionSet,
    input: &[f32],
    first: usize,
    strides: [isize; 2],
    width: usize,
    output: &mut [f32],
) {
    let starts = (0..).map(|row| first.wrapping_add_signed(row * strides[0]));
    simd!(set, |V| match strides {
        [_, 0] => {
            for (row, start) in output.chunks_exact_mut(width).zip(starts) {
                let value = input[start];
                each!(V, width, |at| at.set(row, at.of(value)));
            }
        }
        [_, 1] => {
            for (row, start) in output.chunks_exact_mut(width).zip(starts) {
                let from = &input[start..][..width];
                each!(V, width, |at| at.set(row, at.get(from)));
            }
        }
        [1, (2..)] if output.len() >= 4 * width =>
            transposed::<V>(&input[first..], strides[1].cast_unsigned(), width, output),
        [_, stride] => {
            for (row, start) in output.chunks_exact_mut(width).zip(starts) {
                row.iter_mut()
                    .zip(0..)
                    .for_each(|(to, at)| *to = input[start.wrapping_add_signed(at * stride)]);
            }
        }
    });
}

/// The columns of `output` are runs of `input` that start `stride` apart.
#[inline(always)]
fn transposed<V: Lanes>(input: &[f32], stride: usize, width: usize, output: &mut [f32]) {
    let starts: [usize; LANES] = std::array::from_fn(|lane| lane * stride);
    let mut turned = [[0.0; LANES]; ROW_BLOCK];
    for (first, block) in (0..).step_by(ROW_BLOCK).zip(output.chunks_mut(ROW_BLOCK * width)) {
        let (height, mut column) = (block.len() / width, 0);
        while column + LANES <= width {
            transpose::<V>(&input[first + column * stride..], &starts, &mut turned[..height]);
            for (row, vector) in block.chunks_exact_mut(width).zip(&turned) {
                V::load(vector).store(&mut row[column..]);
            }
            column += LANES;
        }
        for column in column..width {
            let run = &input[first + column * stride..][..height];
            block.chunks_exact_mut(width).zip(run).for_each(|(row, &value)| row[column] = value);
        }
    }
}

#[cfg(test)]
mod tests {
    use engine_random::Key;

    use crate::testing::{random, same_everywhere};

    #[test]
    fn each_element_comes_from_where_the_strides_say() {
        let input = random(Key::new(0), 60_000);
        for key in (0..200).map(Key::new) {
            let [rows, width] = [0, 1].map(|axis| 1 + key.below(axis, 90) as isize);
            let strides = [2, 3].map(|axis| [0, 1, 1, -1, 2, 97][key.below(axis, 6) as usize]);
            let found = same_everywhere((rows * width) as usize, |team, output| {
                super::copy_matrix(team.instruction_set(), &input, 200, strides, width as usize, output);
            });
            let place = |at: isize| 200 + at / width * strides[0] + at % width * strides[1];
            assert!(
                found.into_iter().eq((0..rows * width).map(|at| input[place(at) as usize])),
                "{strides:?}"
            );
        }
    }
}
