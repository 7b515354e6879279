//! Products of factors rounded to 16-bit integers, whose sums are exact.
//!
//! The depth is cut into [`blocks`]. In each, every row of the left factor and every column of the right
//! gets a unit of its own, and is rounded to whole units: see [`quantise`]. A block's integer sum times the
//! two units is added in `f32`, in ascending order of the blocks. Integers add up the same in any order, so
//! each CPU multiplies in the way that suits it: see [`tile`].

mod quantise;
#[cfg(test)]
pub(super) mod tests;
mod tile;

use std::ops::Range;

use self::quantise::{Block, panel_len};
use self::tile::Multiplier;
use super::blocks::Product;
use crate::buffer::Scratch;
use crate::lanes::Lanes;
use crate::prefetch::Grid;
use crate::{InstructionSet, LANES};

/// The most terms in a block.
const LONGEST_BLOCK: usize = 384;
/// Tiles take this many terms at a time. A block's last ones are padded with zeros.
const STEP: usize = 4;
/// So many rows of the left factor stay in the second-level cache.
const ROW_BLOCK: usize = 256;
/// The right factor's block is kept for so many panels, so that each row is rounded only once for them.
const PANEL_BLOCK: usize = 96;

/// Whether a product of this size is quicker in integers than in `f32`. Rounding a factor pays only if the
/// other has enough lines, and scaling a sum only if it has enough terms.
pub(crate) fn pays([rows, depth, columns]: [usize; 3]) -> bool {
    16.0 / rows as f32 + 16.0 / columns as f32 + 8.0 / depth as f32 <= 0.55
}

/// As few blocks as hold the depth, of about equal length.
fn blocks(depth: usize) -> impl Iterator<Item = Range<usize>> {
    let len = depth.div_ceil(depth.div_ceil(LONGEST_BLOCK)).next_multiple_of(LANES);
    (0..depth).step_by(len).map(move |first| first..depth.min(first + len))
}

impl Product<'_> {
    /// # Safety
    /// As for [`Product::compute`].
    #[inline(always)]
    pub(super) unsafe fn compute_in_integers<V: Lanes>(
        &self,
        set: InstructionSet,
        rows: Range<usize>,
        panels: Range<usize>,
    ) {
        let (right, multiplier) = (self.right.transposed(), Multiplier::of(set));
        let width = Multiplier::width::<V>();
        let room = panel_len(blocks(self.right.depth).next().map_or(0, |block| block.len()));
        let row_block = rows.len().div_ceil(rows.len().div_ceil(ROW_BLOCK)).next_multiple_of(LANES);
        let panel_block = panels.len().div_ceil(panels.len().div_ceil(PANEL_BLOCK)).next_multiple_of(width);
        // With one block of rows a strip is used once, so the next takes its place in the first-level cache.
        let kept = if rows.len() > row_block { panel_block } else { width };
        let lens = [row_block / LANES * room, kept * room, quantise::SCRATCH_LEN];
        let mut scratch = Scratch::holding(lens);
        let [left_panels, right_panels, gathered] = scratch.pieces(lens);
        let mut output_rows = [0; ROW_BLOCK];

        for first_panel in panels.clone().step_by(panel_block) {
            let panels = first_panel..panels.end.min(first_panel + panel_block);
            for depth in blocks(self.right.depth) {
                let len = panel_len(depth.len());
                let (left_block, right_block) =
                    (Block::of(self.left, depth.clone()), Block::of(right, depth.clone()));
                for first_row in rows.clone().step_by(row_block) {
                    let lines = first_row..rows.end.min(first_row + row_block);
                    let left = &mut left_panels[..lines.len().div_ceil(LANES) * len];
                    left_block.quantise::<V>(lines.clone(), gathered, left);
                    let output_rows = &mut output_rows[..lines.len()];
                    self.output_rows.offsets(first_row, output_rows);
                    let groups = lines.len().div_ceil(LANES);
                    let parts = groups * panels.len().div_ceil(width);
                    let mut next_left = if lines.end == rows.end && depth.end < self.right.depth {
                        let next = depth.end..self.right.depth.min(depth.end + depth.len());
                        Block::of(self.left, next)
                            .ahead(rows.start..rows.end.min(rows.start + row_block), parts)
                    } else {
                        left_block.ahead(lines.end..rows.end.min(lines.end + row_block), parts)
                    };

                    for panel in panels.clone().step_by(width) {
                        let count = width.min(panels.end - panel);
                        let strip = &mut right_panels[(panel - panels.start) % kept * len..][..count * len];
                        let columns = |panel: usize| {
                            (panel * LANES).min(self.right.columns)
                                ..(panels.end.min(panel + width) * LANES).min(self.right.columns)
                        };
                        let mut next_right = None;
                        if first_row == rows.start {
                            right_block.quantise::<V>(columns(panel), gathered, strip);
                            next_right = Some(right_block.ahead(columns(panel + width), groups));
                        }
                        let target = self.target(&depth, panel, count);
                        for (rows, left) in output_rows.chunks(LANES).zip(left.chunks_exact(len)) {
                            next_right.iter_mut().chain([&mut next_left]).for_each(Grid::advance);
                            // SAFETY: as the caller vouches.
                            unsafe { multiplier.multiply::<V>([left, strip], &target, rows) };
                        }
                    }
                }
            }
        }
    }
}
