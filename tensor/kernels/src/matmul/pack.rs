//! Copying blocks of the factors into the order in which tiles read them.

use std::ops::Range;

use super::operands::{Layout, Right};
use super::tile::Rows;
use crate::lanes::Lanes;
use crate::{InstructionSet, LANES};

impl Right<'_> {
    /// Writes the whole matrix as panels that start `panel_stride` apart.
    pub(crate) fn to_panels(self, set: InstructionSet, packed: &mut [f32], panel_stride: usize) {
        simd!(set, |V| self.pack::<V>(0..self.depth, 0..self.columns.div_ceil(LANES), packed, panel_stride));
    }

    /// Writes rows `depth` of `panels` to `packed`, where panels start `panel_stride` apart.
    #[inline(always)]
    pub(super) fn pack<V: Lanes>(
        &self,
        depth: Range<usize>,
        panels: Range<usize>,
        packed: &mut [f32],
        panel_stride: usize,
    ) {
        let columns = panels.start * LANES..self.columns.min(panels.end * LANES);
        if !columns.len().is_multiple_of(LANES) {
            packed[(panels.len() - 1) * panel_stride..][..depth.len() * LANES].fill(0.0);
        }
        match self.layout {
            Layout::Panels { .. } => unreachable!("panels are read in place"),
            Layout::Rows { stride } => {
                for (to, row) in depth.enumerate() {
                    let (vectors, rest) = self.data[row * stride..][columns.clone()].as_chunks::<LANES>();
                    for (panel, vector) in vectors.iter().enumerate() {
                        V::load(vector).store(&mut packed[panel * panel_stride + to * LANES..]);
                    }
                    let last = vectors.len() * panel_stride + to * LANES;
                    each!(V, rest.len(), |at| at.plus(last).set(packed, at.get(rest)));
                }
            }
            Layout::Columns { stride, depth: axis } => {
                let (mut row, starts) = (0, std::array::from_fn::<_, LANES, _>(|lane| lane * stride));
                for (offset, len) in axis.runs(depth) {
                    for (panel, first) in columns.clone().step_by(LANES).enumerate() {
                        let to = &mut packed[panel * panel_stride + row * LANES..][..len * LANES];
                        let from = &self.data[first * stride + offset..];
                        transpose::<V>(from, &starts[..LANES.min(columns.end - first)], to.as_chunks_mut().0);
                    }
                    row += len;
                }
            }
        }
    }
}

/// Turns the runs at `starts` into the first lanes of `rows`.
#[inline(always)]
pub(crate) fn transpose<V: Lanes>(from: &[f32], starts: &[usize], rows: &mut [[f32; LANES]]) {
    let (len, columns) = (rows.len(), starts.len());
    if V::TILE_WIDTH > 1
        && len >= LANES
        && let Ok(starts) = <&[usize; LANES]>::try_from(starts)
    {
        assert!(starts.iter().all(|&start| start <= from.len() && len <= from.len() - start));
        for block in 0..len.div_ceil(LANES) {
            // The last block overlaps the one before.
            let first = (block * LANES).min(len - LANES);
            let mut vectors = [V::of(0.0); LANES];
            for lane in 0..LANES {
                // SAFETY: each run was seen to be in bounds.
                vectors[lane] = V::load(unsafe {
                    from.get_unchecked(starts[lane] + first..starts[lane] + first + LANES)
                });
            }
            let vectors = shuffled(shuffled(shuffled(shuffled(vectors))));
            for (vector, row) in vectors.iter().zip(&mut rows[first..][..LANES]) {
                vector.store(row);
            }
        }
        return;
    }
    let quads = rows.as_chunks_mut::<4>().0;
    for group in 0..columns / 4 {
        let run = |lane: usize| &from[starts[group * 4 + lane]..][..len].as_chunks::<4>().0[..len / 4];
        let (a, b, c, d) = (run(0), run(1), run(2), run(3));
        for index in 0..len / 4 {
            let block = V::transpose([a[index], b[index], c[index], d[index]]);
            for (row, values) in quads[index].iter_mut().zip(block) {
                row.as_chunks_mut::<4>().0[group] = values;
            }
        }
    }
    for column in 0..columns {
        let done = if column < columns / 4 * 4 { len / 4 * 4 } else { 0 };
        for (row, &value) in rows[done..].iter_mut().zip(&from[starts[column]..][done..len]) {
            row[column] = value;
        }
    }
}

/// Interleaves the first half of the vectors with the second. Four such shuffles transpose them.
#[inline(always)]
fn shuffled<V: Lanes>(vectors: [V; LANES]) -> [V; LANES] {
    let mut shuffled = vectors;
    for index in 0..LANES / 2 {
        (shuffled[2 * index], shuffled[2 * index + 1]) =
            vectors[index].interleave(vectors[index + LANES / 2]);
    }
    shuffled
}

/// A transposed left factor is packed in groups of this many rows, a whole number of tiles.
pub(super) const PACKED_ROWS: usize = 12;

/// Gathers the rows at `offsets`, so that a group's terms follow each other, and updates the offsets.
/// The terms of a row are then `PACKED_ROWS` apart.
#[inline(always)]
pub(super) fn pack_left(Rows { data, runs, stride }: Rows, offsets: &mut [usize], packed: &mut [f32]) {
    let depth: usize = runs.iter().map(|(_, len)| len).sum();
    let packed = packed.as_chunks_mut::<PACKED_ROWS>().0;
    for (group, (offsets, packed)) in
        offsets.chunks_mut(PACKED_ROWS).zip(packed.chunks_mut(depth)).enumerate()
    {
        let adjacent = offsets.len() == PACKED_ROWS && offsets.windows(2).all(|pair| pair[0] + 1 == pair[1]);
        let mut packed = packed.iter_mut();
        for &(start, len) in runs {
            for (term, to) in (0..len).zip(&mut packed) {
                let from = &data[start + term * stride..];
                if adjacent {
                    to.copy_from_slice(&from[offsets[0]..][..PACKED_ROWS]);
                } else {
                    to.iter_mut().zip(&*offsets).for_each(|(to, &offset)| *to = from[offset]);
                }
            }
        }
        for (row, offset) in offsets.iter_mut().enumerate() {
            *offset = group * depth * PACKED_ROWS + row;
        }
    }
}
