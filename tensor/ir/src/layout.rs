//! How a value lies in memory, which for weights is not how PyTorch lays it out.

use engine_kernels::LANES;
use engine_kernels::matmul::panel_offset;

use crate::count;

/// The order of a value's numbers in memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Layout {
    /// Row-major, as in files.
    #[default]
    Dense,
    /// Ready to be the right operand of a matmul, so that a forward pass packs nothing.
    ///
    /// The parameter is `[outputs, channels, taps...]`. Each group of outputs becomes a matrix of
    /// panels with a row per tap and channel. The padding is zero and gets a zero gradient.
    Panels {
        /// The number of equal groups that the outputs form.
        groups: usize,
        /// The positions in a convolution's kernel, or 1.
        taps: usize,
    },
    /// The same panels as [`Layout::MATRIX`], for a parameter that is `[inputs, outputs]`.
    TransposedMatrix,
}

impl Layout {
    /// For a dense layer's `[outputs, inputs]`.
    pub const MATRIX: Self = Self::Panels { groups: 1, taps: 1 };

    /// The shape in memory of a value of `shape`.
    pub fn stored_shape(self, shape: &[usize]) -> Vec<usize> {
        match self {
            Self::Dense => shape.to_vec(),
            Self::TransposedMatrix => Self::MATRIX.stored_shape(&[shape[1], shape[0]]),
            Self::Panels { groups, .. } => {
                vec![groups, (shape[0] / groups).div_ceil(LANES), count(&shape[1..]), LANES]
            }
        }
    }

    /// Calls `visit(row-major index, stored index)` for each number, in an order kind to both.
    pub fn for_each(self, shape: &[usize], mut visit: impl FnMut(usize, usize)) {
        let (groups, taps) = match self {
            Self::Dense => return (0..count(shape)).for_each(|index| visit(index, index)),
            Self::TransposedMatrix => {
                let cells = (0..shape[0]).flat_map(|row| (0..shape[1]).map(move |column| (row, column)));
                return cells.for_each(|(row, column)| {
                    visit(row * shape[1] + column, panel_offset(shape[0], row, column))
                });
            }
            Self::Panels { groups, taps } => (groups, taps),
        };
        let (outputs, depth) = (shape[0] / groups, count(&shape[1..]));
        let (channels, group_len) = (depth / taps, count(&self.stored_shape(shape)[1..]));
        for group in 0..groups {
            for first in (0..outputs).step_by(LANES) {
                for (channel, tap) in
                    (0..channels).flat_map(|channel| (0..taps).map(move |tap| (channel, tap)))
                {
                    let row = group * group_len + panel_offset(depth, tap * channels + channel, first);
                    for output in first..outputs.min(first + LANES) {
                        visit(
                            (group * outputs + output) * depth + channel * taps + tap,
                            row + output - first,
                        );
                    }
                }
            }
        }
    }
}
