//! The matrix product.
//!
//! The depth is cut into blocks of [`DEPTH_BLOCK`] terms; a remainder of under half a block joins the
//! last one. Within a block each output is one chain of fused multiply-adds from zero, in ascending
//! order, and blocks are added in ascending order. Nothing else affects the bits, so tiles, packing and
//! threads are free to differ by machine.

mod axis;
mod operands;
mod pack;
#[cfg(test)]
mod tests;
mod tile;

use std::ops::Range;

use smallvec::SmallVec;

pub use self::axis::Axis;
use self::operands::Layout;
pub use self::operands::{Left, Output, Right, panel_offset, panels_len};
use self::pack::{PACKED_ROWS, pack_left};
use self::tile::Strip;
use crate::buffer::Scratch;
use crate::disjoint::Shared;
use crate::lanes::Lanes;
use crate::team::share;
use crate::{Epilogue, LANES, Team};

/// The number of terms in one chain of multiply-adds.
pub const DEPTH_BLOCK: usize = 256;
const LONGEST_BLOCK: usize = DEPTH_BLOCK * 3 / 2;
/// A block of the left factor stays in the second-level cache while the panels pass over it.
const ROW_BLOCK: usize = 144;
/// A packed block of the right factor stays there too.
const PANEL_BLOCK: usize = 16;

/// Writes `left * right` to `output`, through `epilogue`.
pub fn multiply(team: &Team, left: Left, right: Right, output: Output, epilogue: Epilogue) {
    let (rows, depth, panels) = (left.rows.len(), right.depth, right.columns.div_ceil(LANES));
    assert!(rows > 0 && depth > 0 && panels > 0 && left.depth.len() == depth);
    assert!(left.rows.reach().saturating_add(left.depth.reach()) < left.data.len());
    let (output_rows, output_panel_stride, columns) = match output.rows {
        Some(axis) => {
            assert!(axis.len() == rows && axis.keeps_apart(right.columns));
            assert!(axis.reach().saturating_add(right.columns) <= output.data.len());
            (axis, LANES, right.columns)
        }
        None => {
            assert!(panels_len(rows, right.columns) <= output.data.len());
            (Axis::new(rows, LANES), rows * LANES, panels * LANES)
        }
    };
    let product = Product {
        left,
        right,
        output: Shared::new(output.data),
        output_rows,
        output_panel_stride,
        columns,
        accumulate: output.accumulate,
        epilogue,
    };

    // With few rows the time goes into reading the right factor, as if there were more.
    let (set, parts) = (team.instruction_set(), team.parts_for(rows.max(6) * depth * panels * LANES));
    // SAFETY: the bounds were checked above, and each call below has its own rectangle of the output.
    let compute = |rows, panels| simd!(set, |V| unsafe { product.compute::<V>(rows, panels) });
    if parts == 1 {
        return compute(0..rows, 0..panels);
    }
    let (row_parts, panel_parts) = grid(parts, rows, panels);
    team.run(row_parts * panel_parts, &|part| {
        compute(share(rows, row_parts, part / panel_parts), share(panels, panel_parts, part % panel_parts));
    });
}

/// Cuts the output into at most `parts` rectangles, by rows and by panels, so that the largest is soonest done.
fn grid(parts: usize, rows: usize, panels: usize) -> (usize, usize) {
    // Fetching a number from another core costs about as much as this many multiply-adds.
    const FETCH: usize = 16;
    let time = |&(row_parts, panel_parts): &(usize, usize)| {
        let (height, width) = (rows.div_ceil(row_parts), panels.div_ceil(panel_parts) * LANES);
        height * width + FETCH * (height + width)
    };
    let grids = (1..=parts.min(rows)).map(|row_parts| (row_parts, panels.min(parts / row_parts)));
    grids.min_by_key(time).expect("at least one part")
}

fn depth_blocks(depth: usize) -> impl Iterator<Item = Range<usize>> {
    let count = ((depth + DEPTH_BLOCK / 2) / DEPTH_BLOCK).max(1);
    (0..count).map(move |block| {
        block * DEPTH_BLOCK..if block + 1 == count { depth } else { (block + 1) * DEPTH_BLOCK }
    })
}

struct Product<'a> {
    left: Left<'a>,
    right: Right<'a>,
    output: Shared<'a, f32>,
    output_rows: Axis,
    output_panel_stride: usize,
    /// The columns to write, which for panels include the padding.
    columns: usize,
    accumulate: bool,
    epilogue: Epilogue<'a>,
}

/// Whole vectors of the right factor: `(data, row stride, panel stride)`.
type Vectors<'a> = (&'a [f32], usize, usize);

impl Product<'_> {
    /// The right factor as it stands, unless packing is needed or pays.
    fn right_in_place(&self, rows: usize) -> Option<Vectors<'_>> {
        match self.right.layout {
            Layout::Panels { panel_stride } => Some((self.right.data, LANES, panel_stride)),
            // Rows further apart compete for the same few cache sets.
            Layout::Rows { stride }
                if self.right.columns.is_multiple_of(LANES) && (stride <= 64 || rows <= 12) =>
            {
                Some((self.right.data, stride, LANES))
            }
            _ => None,
        }
    }

    /// # Safety
    /// The left factor and the output are in bounds, and nothing else uses this rectangle of the output.
    #[inline(always)]
    unsafe fn compute<V: Lanes>(&self, rows: Range<usize>, panels: Range<usize>) {
        let in_place = self.right_in_place(rows.len());
        let packs_left = self.left.depth.stride() > 64 && panels.len() >= 4 * V::TILE_WIDTH;
        let longest = LONGEST_BLOCK.min(self.right.depth);
        let panel_block = if in_place.is_some() {
            panels.len()
        } else {
            PANEL_BLOCK * DEPTH_BLOCK / longest.min(DEPTH_BLOCK)
        };
        let lens = [
            if packs_left { ROW_BLOCK * longest } else { 0 },
            if in_place.is_some() { 0 } else { panel_block.min(panels.len()) * longest * LANES },
        ];
        let mut scratch = Scratch::holding(lens);
        let [packed_left, packed_right] = scratch.pieces(lens);
        let (mut left_rows, mut output_rows) = ([0; ROW_BLOCK], [0; ROW_BLOCK]);

        for first_panel in panels.clone().step_by(panel_block) {
            let panels = first_panel..panels.end.min(first_panel + panel_block);
            for depth in depth_blocks(self.right.depth) {
                let (right, right_row_stride, right_panel_stride) = match in_place {
                    Some((data, row, panel)) => {
                        (&data[depth.start * row + panels.start * panel..], row, panel)
                    }
                    None => {
                        self.right.pack::<V>(
                            depth.clone(),
                            panels.clone(),
                            packed_right,
                            depth.len() * LANES,
                        );
                        (&*packed_right, LANES, depth.len() * LANES)
                    }
                };
                assert!(
                    (depth.len() - 1) * right_row_stride + (panels.len() - 1) * right_panel_stride + LANES
                        <= right.len()
                );
                let mut runs = SmallVec::<[_; LONGEST_BLOCK]>::new();
                runs.extend(self.left.depth.runs(depth.clone()));
                let packed_run = [(0, depth.len())];
                let epilogue =
                    if depth.end == self.right.depth { self.epilogue } else { Epilogue::default() };

                for first_row in rows.clone().step_by(ROW_BLOCK) {
                    let height = ROW_BLOCK.min(rows.end - first_row);
                    self.left.rows.offsets(first_row, &mut left_rows[..height]);
                    self.output_rows.offsets(first_row, &mut output_rows[..height]);
                    let (left, runs, left_stride) = if packs_left {
                        pack_left(
                            self.left.data,
                            &mut left_rows[..height],
                            &runs,
                            self.left.depth.stride(),
                            packed_left,
                        );
                        (&*packed_left, &packed_run[..], PACKED_ROWS)
                    } else {
                        (self.left.data, &runs[..], self.left.depth.stride())
                    };
                    let mut panel = panels.start;
                    while panel < panels.end {
                        let width = V::TILE_WIDTH.min(1 << (panels.end - panel).ilog2());
                        let start = panel * self.output_panel_stride;
                        let strip = Strip {
                            left: left.as_ptr(),
                            left_rows: &left_rows[..height],
                            runs,
                            left_stride,
                            right: right[(panel - panels.start) * right_panel_stride..].as_ptr(),
                            right_row_stride,
                            right_panel_stride,
                            output: self.output.start().wrapping_add(start),
                            output_rows: &output_rows[..height],
                            output_panel_stride: self.output_panel_stride,
                            columns: (width * LANES).min(self.columns - panel * LANES),
                            accumulate: self.accumulate || depth.start > 0,
                            epilogue: epilogue.from(start, panel * LANES),
                        };
                        // SAFETY: the right factor's bounds were checked above; the caller vouches for the rest.
                        unsafe {
                            match width {
                                4 if V::TILE_WIDTH >= 4 => strip.compute::<V, 4>(),
                                2 if V::TILE_WIDTH >= 2 => strip.compute::<V, 2>(),
                                _ => strip.compute::<V, 1>(),
                            }
                        }
                        panel += width;
                    }
                }
            }
        }
    }
}
