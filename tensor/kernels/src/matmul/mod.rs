//! The matrix product.
//!
//! The depth is cut into blocks of [`DEPTH_BLOCK`] terms; a remainder of under half a block joins the
//! last one. Within a block each output is one chain of fused multiply-adds from zero, in ascending
//! order, and blocks are added to zero in ascending order. Nothing else affects the bits, so tiles,
//! packing and threads are free to differ by machine.

mod axis;
pub(crate) mod bf16;
mod blocks;
mod int16;
mod operands;
mod pack;
mod sparse;
mod target;
#[cfg(test)]
mod tests;
mod tile;

use std::ops::Range;

pub use self::axis::Axis;
use self::blocks::Product;
pub use self::operands::{Left, Output, Right, panel_offset, panels_len};
pub(crate) use self::pack::transpose;
use crate::disjoint::Shared;
use crate::team::share;
use crate::{Epilogue, LANES, Team};

/// The number of terms in one chain of multiply-adds.
pub const DEPTH_BLOCK: usize = 256;
const LONGEST_BLOCK: usize = DEPTH_BLOCK * 3 / 2;
/// A block of the left factor stays in the second-level cache while the panels pass over it.
pub(crate) const ROW_BLOCK: usize = 144;

/// What the factors of a layer's products are rounded to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Factors {
    /// They are not.
    #[default]
    F32,
    /// bfloat16.
    Bf16,
    /// 16-bit integers, in the products that are large enough to gain by it.
    Int16,
}

impl Factors {
    /// How to compute a product of these rows, terms and columns.
    pub(crate) fn method(self, sizes: [usize; 3]) -> Method {
        match self {
            Self::Bf16 => Method::Bf16,
            Self::Int16 if int16::pays(sizes) => Method::Int16,
            Self::F32 | Self::Int16 => Method::Plain,
        }
    }

    /// Writes `left * right` to `output`.
    pub(crate) fn multiply(self, team: &Team, (left, right): (Left, Right), output: Output) {
        let method = self.method([left.rows.len(), right.depth, right.columns]);
        multiply_by(method, team, (left, right), output, Epilogue::default());
    }
}

/// How the terms of a product are formed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Method {
    Plain,
    /// Leaves out the terms whose left factor is zero. For finite factors the bits are those of `Plain`.
    /// The left factor is a plain matrix or the transpose of one.
    SkippingZeros,
    /// Rounds the factors and adds the terms as [`bf16`] says.
    Bf16,
    /// Rounds the factors and adds the terms as [`int16`] says.
    Int16,
}

/// Writes `left * right` to `output`, through `epilogue`.
pub fn multiply(team: &Team, left: Left, right: Right, output: Output, epilogue: Epilogue) {
    multiply_by(Method::Plain, team, (left, right), output, epilogue);
}

/// Multiplies each of `count` pairs of row-major matrices, either of which may be stored as its transpose.
pub fn batched(
    team: &Team,
    [count, rows, depth, columns]: [usize; 4],
    [(left, left_is_transposed), (right, right_is_transposed)]: [(&[f32], bool); 2],
    output: &mut [f32],
    factors: Factors,
) {
    let multiply = |team: &Team, at: usize, output: &mut [f32]| {
        let (left, right) = (&left[at * rows * depth..], &right[at * depth * columns..]);
        let left = match left_is_transposed {
            true => Left::rows(left, [depth, rows], rows).transposed(),
            false => Left::rows(left, [rows, depth], depth),
        };
        let right = match right_is_transposed {
            true => Right::columns(right, [depth, columns], depth),
            false => Right::rows(right, [depth, columns], columns),
        };
        factors.multiply(team, (left, right), Output::rows(output, Axis::new(rows, columns)));
    };
    let (work, len) = (count * rows * depth * columns, rows * columns);
    if count < team.parts_for(work) {
        return output.chunks_exact_mut(len).enumerate().for_each(|(at, output)| multiply(team, at, output));
    }
    let set = team.instruction_set();
    team.split(count, work, [output], |pairs, [output]| {
        pairs
            .zip(output.chunks_exact_mut(len))
            .for_each(|(at, output)| multiply(&Team::solo(set), at, output));
    });
}

pub(crate) fn multiply_by(
    method: Method,
    team: &Team,
    (left, right): (Left, Right),
    output: Output,
    epilogue: Epilogue,
) {
    let (rows, depth, panels) = (left.rows.len(), right.depth, right.columns.div_ceil(LANES));
    assert!(rows > 0 && depth > 0 && panels > 0 && left.depth.len() == depth);
    assert!(left.rows.reach().saturating_add(left.depth.reach()) < left.data.len());
    let (output_rows, output_panel_stride) = match output.rows {
        Some(axis) => {
            assert!(axis.len() == rows && axis.keeps_apart(right.columns));
            assert!(axis.reach().saturating_add(right.columns) <= output.data.len());
            (axis, LANES)
        }
        None => {
            assert!(panels_len(rows, right.columns) <= output.data.len());
            (Axis::new(rows, LANES), rows * LANES)
        }
    };
    let product = Product {
        method,
        left,
        right,
        output: Shared::new(output.data),
        output_rows,
        output_panel_stride,
        has_padding: output.rows.is_none(),
        accumulate: output.accumulate,
        epilogue,
    };

    // With few rows the time goes into reading the right factor, as if there were more.
    let (set, parts) = (team.instruction_set(), team.parts_for(rows.max(6) * depth * panels * LANES));
    let compute = |rows, panels| match method {
        // SAFETY: the bounds were checked above, and each call below has its own rectangle of the output.
        Method::Int16 => simd!(set, |V| unsafe { product.compute_in_integers::<V>(set, rows, panels) }),
        // SAFETY: as above.
        _ => simd!(set, |V| unsafe { product.compute::<V>(set, rows, panels) }),
    };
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
