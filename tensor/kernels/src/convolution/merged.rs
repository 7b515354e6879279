//! Groups too narrow to fill half a vector, joined into wider ones whose weights are zero off the diagonal.

use super::Convolution;
use crate::buffer::Scratch;
use crate::lanes::HALF;
use crate::matmul::{panel_offset, panels_len};

/// A layer with its groups joined.
pub(super) struct Merged<'a> {
    narrow: &'a Convolution,
    pub wide: Convolution,
    scratch: Scratch,
}

impl<'a> Merged<'a> {
    /// Joins groups if that gives a pass that writes `channels` channels more columns to fill vectors with.
    pub fn of(narrow: &'a Convolution, channels: usize) -> Option<Self> {
        let columns = channels / narrow.groups;
        let divisors = (2..=HALF.div_ceil(columns)).filter(|&count| narrow.groups.is_multiple_of(count));
        let wide = Convolution { groups: narrow.groups / divisors.max()?, ..*narrow };
        Some(Self { narrow, wide, scratch: Scratch::holding([wide.weights_len()]) })
    }

    /// The wide layer's weights.
    pub fn weights(&mut self, narrow: &[f32]) -> &[f32] {
        let [wide] = self.scratch.pieces([self.wide.weights_len()]);
        wide.fill(0.0);
        each_weight(self.narrow, &self.wide, |from, to| wide[to] = narrow[from]);
        wide
    }

    /// Writes the narrow layer's part of the gradient that `compute` gives for the wide one.
    pub fn gradient(mut self, narrow: &mut [f32], compute: impl FnOnce(&Convolution, &mut [f32])) {
        let [wide] = self.scratch.pieces([self.wide.weights_len()]);
        compute(&self.wide, wide);
        narrow.fill(0.0);
        each_weight(self.narrow, &self.wide, |to, from| narrow[to] = wide[from]);
    }
}

impl Convolution {
    fn weights_len(&self) -> usize {
        self.groups * panels_len(self.depth(), self.outputs / self.groups)
    }
}

/// Calls `visit` with the two places of each of the narrow layer's weights.
fn each_weight(narrow: &Convolution, wide: &Convolution, mut visit: impl FnMut(usize, usize)) {
    let (inputs, outputs) = (narrow.inputs / narrow.groups, narrow.outputs / narrow.groups);
    let (joined, depths) = (narrow.groups / wide.groups, [narrow.depth(), wide.depth()]);
    for group in 0..narrow.groups {
        let start = group * panels_len(depths[0], outputs);
        let (wide_start, place) = (group / joined * panels_len(depths[1], joined * outputs), group % joined);
        for row in 0..depths[0] {
            let wide_row = (row / inputs * joined + place) * inputs + row % inputs;
            for output in 0..outputs {
                let wide_offset = panel_offset(depths[1], wide_row, place * outputs + output);
                visit(start + panel_offset(depths[0], row, output), wide_start + wide_offset);
            }
        }
    }
}
