//! The forward pass, over whole sequences or with a cache of earlier keys and values.

use super::{Attention, Operands, masked};
use crate::buffer::Scratch;
use crate::disjoint::Shared;
use crate::lanes::Lanes;
use crate::matmul::{Left, Right, panel_offset, panels_len};
use crate::{InstructionSet, LANES, Team};

/// One head's keys, as the columns of panels, and its values, as their rows.
struct Memory<'a> {
    keys: &'a [f32],
    values: &'a [f32],
    /// How many tokens there is room for.
    room: usize,
    /// The position of the first query.
    start: usize,
}

struct Outputs<'a> {
    mixed: [Shared<'a, f32>; 1],
    log_sums: Option<Shared<'a, f32>>,
}

impl Attention<'_> {
    /// Writes a row of all heads per token, and a log-sum-exp per token and head.
    pub fn forward(&self, team: &Team, operands: Operands, [mixed, log_sums]: [&mut [f32]; 2]) {
        let (set, room) = (team.instruction_set(), self.tokens);
        let outputs = Outputs { mixed: [Shared::new(mixed)], log_sums: Some(Shared::new(log_sums)) };
        self.each_key_head(team, self.work() * 2, &|example, key_head| {
            let head =
                |operand: usize| self.head(operands.arrays, operands.columns[operand], example, key_head);
            let mut scratch = Scratch::holding(self.memory_lens(room));
            let [keys, values] = scratch.pieces(self.memory_lens(room));
            head(1).pack_transposed(set, self.length(example), keys);
            head(2).pack(set, self.length(example), room, values);
            // SAFETY: each task has its own example and key head.
            unsafe {
                self.attend(
                    set,
                    operands,
                    [example, key_head],
                    &Memory { keys, values, room, start: 0 },
                    &outputs,
                )
            };
        });
    }

    /// The length of a cache with room for `room` tokens.
    pub fn cache_len(&self, room: usize) -> usize {
        self.examples * self.key_heads * self.memory_lens(room).iter().sum::<usize>()
    }

    /// Stores the keys and values in `cache` from position `start` on, then attends to all up to there.
    pub fn forward_cached(
        &self,
        team: &Team,
        operands: Operands,
        [start, room]: [usize; 2],
        [mixed, cache]: [&mut [f32]; 2],
    ) {
        assert!(start + self.tokens <= room && cache.len() == self.cache_len(room));
        let (set, [keys_len, values_len], cache) =
            (team.instruction_set(), self.memory_lens(room), Shared::new(cache));
        let outputs = Outputs { mixed: [Shared::new(mixed)], log_sums: None };
        let work =
            self.examples * self.heads * self.head_width * self.tokens.max(6) * (start + self.tokens) * 2;
        self.each_key_head(team, work, &|example, key_head| {
            let head =
                |operand: usize| self.head(operands.arrays, operands.columns[operand], example, key_head);
            let first = (example * self.key_heads + key_head) * (keys_len + values_len);
            // SAFETY: each task has its own example and key head.
            let (keys, values) =
                unsafe { cache.part(first..first + keys_len + values_len) }.split_at_mut(keys_len);
            for token in 0..self.tokens {
                for (index, (&key, &value)) in head(1).row(token).iter().zip(head(2).row(token)).enumerate() {
                    keys[panel_offset(self.head_width, index, start + token)] = key;
                    values[panel_offset(room, start + token, index)] = value;
                }
            }
            // SAFETY: as above.
            unsafe {
                self.attend(
                    set,
                    operands,
                    [example, key_head],
                    &Memory { keys, values, room, start },
                    &outputs,
                )
            };
        });
    }

    pub(super) fn memory_lens(&self, room: usize) -> [usize; 2] {
        [panels_len(self.head_width, room), panels_len(room, self.head_width)]
    }

    /// # Safety
    /// Nothing else uses the outputs of this example and key head meanwhile.
    unsafe fn attend(
        &self,
        set: InstructionSet,
        operands: Operands,
        [example, key_head]: [usize; 2],
        memory: &Memory,
        outputs: &Outputs,
    ) {
        let (length, width, rows) = (self.length(example), self.head_width, self.block_len());
        let keys = memory.start + length;
        let lens = [rows * keys.next_multiple_of(LANES), rows * width, rows, rows];
        let mut scratch = Scratch::holding(lens);
        let [scores, mixed, peaks, totals] = scratch.pieces(lens);
        for head in self.query_heads(key_head) {
            let queries = self.head(operands.arrays, operands.columns[0], example, head);
            // SAFETY: the head is one of those that the caller vouches for.
            let output = |token| unsafe {
                self.row_mut(&outputs.mixed, self.output_columns(), [example, head, token])
            };
            for block in self.blocks(length) {
                let seen = self.visible(memory.start + block.end - 1, keys);
                let stride = seen.next_multiple_of(LANES);
                self.product(
                    set,
                    queries.left(&block),
                    Right::panels(memory.keys, [width, stride]),
                    (scores, stride),
                    false,
                );
                simd!(set, |V| {
                    for (row, scores) in scores.chunks_exact_mut(stride).take(block.len()).enumerate() {
                        peaks[row] =
                            mask_and_peak::<V>(scores, self.visible(memory.start + block.start + row, keys))
                                * self.scale();
                    }
                    for (row, scores) in scores.chunks_exact_mut(stride).take(block.len()).enumerate() {
                        let visible =
                            self.visible(memory.start + block.start + row, keys).next_multiple_of(LANES);
                        totals[row] = exponentiate::<V>(&mut scores[..visible], self.scale(), peaks[row]);
                        self.drop_out([example, head, block.start + row], &mut scores[..visible]);
                    }
                });
                let values = Right::rows_of_panels(memory.values, memory.room, [seen, width]);
                self.product(
                    set,
                    Left::rows(scores, [block.len(), seen], stride),
                    values,
                    (mixed, width),
                    false,
                );
                simd!(set, |V| {
                    for (row, mixed) in mixed.chunks_exact(width).take(block.len()).enumerate() {
                        let (output, scale) = (output(block.start + row), 1.0 / totals[row]);
                        each!(V, width, |at| at.set(output, at.get(mixed) * scale));
                    }
                });
                if let Some(log_sums) = &outputs.log_sums {
                    for (row, token) in block.enumerate() {
                        let offset = self.log_sum_offset([example, head, token]);
                        // SAFETY: as above.
                        let log_sum = unsafe { log_sums.part(offset..offset + 1) };
                        log_sum[0] = peaks[row] + libm::logf(totals[row]);
                    }
                }
            }
            (length..self.rows(example)).for_each(|token| output(token).fill(0.0));
        }
    }
}

/// Returns the largest of the `visible` scores. The rest of their last vector becomes minus infinity, and
/// the vectors after it zero.
#[inline(always)]
fn mask_and_peak<V: Lanes>(scores: &mut [f32], visible: usize) -> f32 {
    let mut peak = V::of(f32::NEG_INFINITY);
    for (index, vector) in scores.as_chunks_mut::<LANES>().0.iter_mut().enumerate() {
        if index * LANES < visible {
            let score = masked(V::load(vector), index * LANES, visible);
            peak = peak.at_least(score);
            score.store(vector);
        } else {
            V::of(0.0).store(vector);
        }
    }
    peak.largest() + 0.0
}

/// Replaces whole vectors of scores by `e^(score * scale - peak)` and returns their sum.
#[inline(always)]
fn exponentiate<V: Lanes>(scores: &mut [f32], scale: f32, peak: f32) -> f32 {
    let mut total = V::of(0.0);
    for vector in scores.as_chunks_mut::<LANES>().0 {
        let power = V::load(vector).mul_add(V::of(scale), V::of(-peak)).exponential();
        power.store(vector);
        total = total + power;
    }
    total.sum()
}
