//! Scaled dot-product attention, a block of queries at a time.
//!
//! Scores never leave the cache: the backward pass recomputes them from each query's log-sum-exp, so
//! memory is linear in the length. Keys that a whole block cannot see are skipped. Threads take whole
//! key-value heads.

mod backward;
mod forward;

use std::ops::Range;

use crate::disjoint::Shared;
use crate::dropout::Mask;
use crate::lanes::{Lanes, first_lanes};
use crate::matmul::{Axis, Factors, Left, Output, Right};
use crate::team::share;
use crate::{InstructionSet, LANES, Team};

/// The sizes and masks of an attention layer.
#[derive(Clone, Copy)]
pub struct Attention<'a> {
    /// The number of sequences.
    pub examples: usize,
    /// The tokens in each, padding included.
    pub tokens: usize,
    /// The number of query heads.
    pub heads: usize,
    /// The number of key and value heads, which divides `heads`.
    pub key_heads: usize,
    /// The numbers per head.
    pub head_width: usize,
    /// Whether a token sees only itself and those before it.
    pub causal: bool,
    /// Each sequence's length without padding. Padding is not seen, and its output is zero.
    pub lengths: Option<&'a [u32]>,
    /// Where each sequence starts, if the arrays leave the padding out.
    pub first_rows: Option<&'a [usize]>,
    /// Dropout on the probabilities.
    pub dropout: Option<Mask>,
    /// Whether the products of long sequences are in 16-bit integers.
    pub is_int16: bool,
}

/// Where the queries, keys or values lie in an array with a row per token.
#[derive(Clone, Copy)]
pub struct Columns {
    /// Which of the arrays.
    pub array: usize,
    /// The first column of the first head.
    pub first: usize,
    /// The length of a row.
    pub stride: usize,
}

/// Queries, keys and values: three arrays, or side by side in one.
#[derive(Clone, Copy)]
pub struct Operands<'a> {
    /// The arrays.
    pub arrays: &'a [&'a [f32]],
    /// The place of the queries, of the keys and of the values.
    pub columns: [Columns; 3],
}

/// One head of one sequence: a row per token.
#[derive(Clone, Copy)]
struct Head<'a> {
    data: &'a [f32],
    stride: usize,
    width: usize,
}

impl<'a> Head<'a> {
    fn row(self, token: usize) -> &'a [f32] {
        &self.data[token * self.stride..][..self.width]
    }

    fn left(self, tokens: &Range<usize>) -> Left<'a> {
        Left::rows(&self.data[tokens.start * self.stride..], [tokens.len(), self.width], self.stride)
    }

    fn right(self, tokens: &Range<usize>) -> Right<'a> {
        Right::rows(&self.data[tokens.start * self.stride..], [tokens.len(), self.width], self.stride)
    }

    /// Packs the first `tokens` rows as panels with room for `room` rows.
    fn pack(self, set: InstructionSet, tokens: usize, room: usize, packed: &mut [f32]) {
        self.right(&(0..tokens)).to_panels(set, packed, room * LANES);
    }

    /// Packs the first `tokens` rows as the columns of panels.
    fn pack_transposed(self, set: InstructionSet, tokens: usize, packed: &mut [f32]) {
        Right::columns(self.data, [self.width, tokens], self.stride).to_panels(
            set,
            packed,
            self.width * LANES,
        );
    }
}

impl Attention<'_> {
    /// The multiply-adds of a forward pass.
    pub fn work(&self) -> usize {
        let products = if self.causal { 1 } else { 2 };
        [self.tokens, self.tokens, self.heads, self.head_width, products]
            .into_iter()
            .fold(self.examples, usize::saturating_mul)
    }

    fn scale(&self) -> f32 {
        1.0 / (self.head_width as f32).sqrt()
    }

    fn length(&self, example: usize) -> usize {
        self.lengths.map_or(self.tokens, |lengths| (lengths[example] as usize).clamp(1, self.tokens))
    }

    fn first_row(&self, example: usize) -> usize {
        self.first_rows.map_or(example * self.tokens, |rows| rows[example])
    }

    /// The rows that the arrays have for a sequence.
    fn rows(&self, example: usize) -> usize {
        if self.first_rows.is_some() { self.length(example) } else { self.tokens }
    }

    /// Where a query's log-sum-exp lies.
    fn log_sum_offset(&self, [example, head, token]: [usize; 3]) -> usize {
        (self.first_row(example) + token) * self.heads + head
    }

    /// The columns of an array that holds one row of all query heads per token.
    fn output_columns(&self) -> Columns {
        Columns { array: 0, first: 0, stride: self.heads * self.head_width }
    }

    fn offset(&self, columns: Columns, example: usize, head: usize) -> usize {
        self.first_row(example) * columns.stride + columns.first + head * self.head_width
    }

    fn head<'a>(&self, arrays: &[&'a [f32]], columns: Columns, example: usize, head: usize) -> Head<'a> {
        Head {
            data: &arrays[columns.array][self.offset(columns, example, head)..],
            stride: columns.stride,
            width: self.head_width,
        }
    }

    /// One token's numbers for one head, to be written.
    ///
    /// # Safety
    /// Nothing else uses them meanwhile.
    unsafe fn row_mut<'a>(
        &self,
        arrays: &[Shared<'a, f32>],
        columns: Columns,
        [example, head, token]: [usize; 3],
    ) -> &'a mut [f32] {
        let start = self.offset(columns, example, head) + token * columns.stride;
        // SAFETY: as the caller vouches.
        unsafe { arrays[columns.array].part(start..start + self.head_width) }
    }

    /// The query heads that share a key head.
    fn query_heads(&self, key_head: usize) -> Range<usize> {
        share(self.heads, self.key_heads, key_head)
    }

    /// Small blocks skip more of a causal mask; large ones make longer products. The gradients of keys and
    /// values add the blocks in order, so this is part of their result.
    fn block_len(&self) -> usize {
        match self.factors() {
            Factors::Int16 => 128,
            _ if self.causal && self.tokens <= 128 => 32,
            _ => 48,
        }
    }

    /// Keys and values are rounded anew for each block of queries, which pays only with long blocks.
    fn factors(&self) -> Factors {
        let keys = if self.causal { self.tokens / 2 } else { self.tokens };
        if self.is_int16 && keys >= 128 && self.head_width >= 48 { Factors::Int16 } else { Factors::F32 }
    }

    /// Writes `left * right` as rows that start `stride` apart, or adds it to them.
    fn product(
        &self,
        set: InstructionSet,
        left: Left,
        right: Right,
        (output, stride): (&mut [f32], usize),
        accumulate: bool,
    ) {
        let output = Output::rows(output, Axis::new(left.rows.len(), stride)).accumulating(accumulate);
        self.factors().multiply(&Team::solo(set), (left, right), output);
    }

    fn blocks(&self, length: usize) -> impl Iterator<Item = Range<usize>> {
        let step = self.block_len();
        (0..length).step_by(step).map(move |first| first..length.min(first + step))
    }

    /// How many of `keys` keys the query at `position` sees.
    fn visible(&self, position: usize, keys: usize) -> usize {
        if self.causal { position + 1 } else { keys }
    }

    /// Applies one query's dropout mask, if there is one, to a number per key.
    #[inline(always)]
    fn drop_out(&self, [example, head, token]: [usize; 3], values: &mut [f32]) {
        if let Some(mask) = self.dropout {
            mask.apply(mask.key_of(example).at(head as u64).bits(token as u64), values);
        }
    }

    /// Calls `task(example, key head)` for each pair, spread over the team.
    fn each_key_head(&self, team: &Team, work: usize, task: &(dyn Fn(usize, usize) + Sync)) {
        // Threads write the sequences side by side.
        assert!(
            (1..self.examples)
                .all(|next| self.first_row(next - 1) + self.rows(next - 1) <= self.first_row(next))
        );
        team.split(self.examples * self.key_heads, work, [], |pairs, []| {
            pairs.for_each(|pair| task(pair / self.key_heads, pair % self.key_heads));
        });
    }
}

/// `scores` where the key, counted from `first`, is among the `visible`, and minus infinity beyond.
#[inline(always)]
fn masked<V: Lanes>(scores: V, first: usize, visible: usize) -> V {
    first_lanes(scores, visible - first, f32::NEG_INFINITY)
}
