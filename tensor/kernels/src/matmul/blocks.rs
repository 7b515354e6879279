//! One thread's part of a product, in blocks that stay in the cache.

use std::ops::Range;

use smallvec::SmallVec;

use super::bf16::Rounding;
use super::operands::Layout;
use super::pack::{PACKED_ROWS, pack_left};
use super::sparse::{self, Nonzeros};
use super::target::Target;
use super::tile::{Numbers, Rows, Strip, Vectors};
use super::{Axis, DEPTH_BLOCK, LONGEST_BLOCK, Left, Method, ROW_BLOCK, Right, depth_blocks};
use crate::buffer::Scratch;
use crate::disjoint::Shared;
use crate::lanes::{HALF, Lanes};
use crate::{Epilogue, InstructionSet, LANES};

/// A packed block of the right factor stays in the second-level cache.
const PANEL_BLOCK: usize = 16;

pub(super) struct Product<'a> {
    pub method: Method,
    pub left: Left<'a>,
    pub right: Right<'a>,
    pub output: Shared<'a, f32>,
    pub output_rows: Axis,
    pub output_panel_stride: usize,
    /// Whether the output is panels, whose padding is written too.
    pub has_padding: bool,
    pub accumulate: bool,
    pub epilogue: Epilogue<'a>,
}

impl Product<'_> {
    /// Where the terms `depth` of `width` panels from `panel` go.
    #[inline(always)]
    pub fn target(&self, depth: &Range<usize>, panel: usize, width: usize) -> Target<'_> {
        let (start, column) = (panel * self.output_panel_stride, panel * LANES);
        let epilogue = if depth.end == self.right.depth { self.epilogue } else { Epilogue::default() };
        Target {
            start: self.output.start().wrapping_add(start),
            panel_stride: self.output_panel_stride,
            columns: if self.has_padding {
                width * LANES
            } else {
                (width * LANES).min(self.right.columns - column)
            },
            accumulate: self.accumulate || depth.start > 0,
            epilogue: epilogue.from(start, column),
        }
    }

    /// The right factor as it stands, unless packing is needed or pays.
    fn right_in_place(&self, rows: usize) -> Option<Vectors<'_>> {
        let data = self.right.data;
        match self.right.layout {
            Layout::Panels { panel_stride } => Some(Vectors { data, row_stride: LANES, panel_stride }),
            // Rows further apart compete for the same few cache sets.
            Layout::Rows { stride }
                if self.right.columns.is_multiple_of(LANES) && (stride <= 64 || rows <= 12) =>
            {
                Some(Vectors { data, row_stride: stride, panel_stride: LANES })
            }
            _ => None,
        }
    }

    fn packs_left<V: Lanes>(&self, panels: usize) -> bool {
        match self.method {
            Method::Plain => self.left.depth.stride() > 64 && panels >= 4 * V::TILE_WIDTH,
            Method::Bf16 => self.left.depth.stride() != 1,
            _ => false,
        }
    }

    /// # Safety
    /// The left factor and the output are in bounds, and nothing else uses this rectangle of the output.
    #[inline(always)]
    pub unsafe fn compute<V: Lanes>(&self, set: InstructionSet, rows: Range<usize>, panels: Range<usize>) {
        let (in_place, packs_left) = (self.right_in_place(rows.len()), self.packs_left::<V>(panels.len()));
        let rounding = (self.method == Method::Bf16).then(|| Rounding::on(set));
        let longest = LONGEST_BLOCK.min(self.right.depth);
        let panel_block = if in_place.is_some() && rounding.is_none() {
            panels.len()
        } else {
            panels.len().min(PANEL_BLOCK * DEPTH_BLOCK / longest.min(DEPTH_BLOCK))
        };
        let rounded_len = rounding.map_or(0, |rounding| rounding.len(longest));
        let lens = [
            if packs_left { ROW_BLOCK * longest + LANES } else { 0 },
            if in_place.is_some() { 0 } else { panel_block * longest * LANES },
            rounding.map_or(0, |_| ROW_BLOCK * Rounding::row_stride(rounded_len)),
            panel_block * rounded_len * LANES,
            if self.method == Method::SkippingZeros { sparse::CARRIED_LEN } else { 0 },
        ];
        let mut scratch = Scratch::holding(lens);
        let [packed_left, packed_right, rounded_left, rounded_right, carried] = scratch.pieces(lens);
        let (mut left_rows, mut output_rows) = ([0; ROW_BLOCK], [0; ROW_BLOCK]);
        let mut nonzeros = (self.method == Method::SkippingZeros).then(Nonzeros::new);

        for first_panel in panels.clone().step_by(panel_block) {
            let panels = first_panel..panels.end.min(first_panel + panel_block);
            for depth in depth_blocks(self.right.depth) {
                let mut right = match in_place {
                    Some(whole) => whole.from(depth.start, panels.start),
                    None => {
                        let panel_stride = depth.len() * LANES;
                        self.right.pack::<V>(depth.clone(), panels.clone(), packed_right, panel_stride);
                        Vectors { data: packed_right, row_stride: LANES, panel_stride }
                    }
                };
                right.assert_has(depth.len(), panels.len());
                if let Some(rounding) = rounding {
                    right = rounding.right::<V>(right, [depth.len(), panels.len()], rounded_right);
                }
                let mut runs = SmallVec::<[_; LONGEST_BLOCK]>::new();
                runs.extend(self.left.depth.runs(depth.clone()));
                let (packed_run, rounded_run) =
                    ([(0, depth.len())], [(0, rounding.map_or(0, |rounding| rounding.len(depth.len())))]);

                for first_row in rows.clone().step_by(ROW_BLOCK) {
                    let height = ROW_BLOCK.min(rows.end - first_row);
                    let (left_rows, output_rows) = (&mut left_rows[..height], &mut output_rows[..height]);
                    self.left.rows.offsets(first_row, left_rows);
                    self.output_rows.offsets(first_row, output_rows);
                    let mut left =
                        Rows { data: self.left.data, runs: &runs, stride: self.left.depth.stride() };
                    if packs_left {
                        pack_left(left, left_rows, packed_left);
                        left = Rows { data: packed_left, runs: &packed_run, stride: PACKED_ROWS };
                    }
                    if let Some(rounding) = rounding {
                        let stride = rounding.left::<V>(left, left_rows, rounded_left);
                        left = Rows { data: rounded_left, runs: &rounded_run, stride };
                    }
                    if let Some(nonzeros) = &mut nonzeros {
                        nonzeros.find::<V>(left, left_rows);
                    }

                    let mut panel = panels.start;
                    while panel < panels.end {
                        let widest =
                            if self.method == Method::SkippingZeros { sparse::WIDTH } else { V::TILE_WIDTH };
                        let width = widest.min(1 << (panels.end - panel).ilog2());
                        let column = panel * LANES;
                        let columns = (width * LANES).min(self.right.columns - column);
                        let strip = Strip {
                            left,
                            left_rows,
                            right: right.from(0, panel - panels.start),
                            output_rows,
                            target: self.target(&depth, panel, width),
                        };
                        // SAFETY: the right factor's bounds were checked above, packed and rounded factors
                        // lie in the slices that they were written to, and the caller vouches for the rest.
                        unsafe {
                            match (&nonzeros, rounding) {
                                (Some(nonzeros), _) => strip.skipping_zeros::<V>(nonzeros, width, carried),
                                (_, Some(rounding)) if rounding.is_paired() => strip.in_pairs::<V>(width),
                                _ => self.multiply::<V>(strip, width, columns),
                            }
                        }
                        panel += width;
                    }
                }
            }
        }
    }

    /// Computes a strip of `width` vectors, of which `columns` are not padding.
    ///
    /// # Safety
    /// As for [`Strip::compute`].
    #[inline(always)]
    unsafe fn multiply<V: Lanes>(&self, mut strip: Strip, width: usize, columns: usize) {
        // Half a tile leaves out the second half of the padding, which is zero whatever is accumulated.
        // SAFETY: as the caller vouches; padding is the strip's own too.
        unsafe {
            if columns <= HALF && self.has_padding {
                for &row in strip.output_rows {
                    strip.target.start.add(row + HALF).write_bytes(0, HALF);
                }
                strip.target.columns = HALF;
            }
            if columns <= HALF {
                strip.compute::<V::Half, Numbers, 1>()
            } else {
                strip.compute_any::<V, Numbers>(width)
            }
        }
    }
}
