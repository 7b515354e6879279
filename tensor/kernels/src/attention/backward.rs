//! The backward pass.

use smallvec::SmallVec;

use super::{Attention, Operands, masked};
use crate::buffer::Scratch;
use crate::disjoint::Shared;
use crate::lanes::Lanes;
use crate::matmul::{Left, Right};
use crate::{LANES, Team};

impl Attention<'_> {
    /// Writes the gradients of the queries, keys and values to arrays laid out like the operands', given the
    /// gradient of the output and both outputs of [`forward`](Self::forward).
    pub fn backward(
        &self,
        team: &Team,
        operands: Operands,
        [upstream, mixed, log_sums]: [&[f32]; 3],
        gradients: &mut [&mut [f32]],
    ) {
        let (set, width, room) = (team.instruction_set(), self.head_width, self.tokens);
        self.assert_apart(operands);
        let gradients: SmallVec<[_; 3]> = gradients.iter_mut().map(|array| Shared::new(array)).collect();
        let ([transposed_len, straight_len], rows) = (self.memory_lens(room), self.block_len());
        let scores_len = rows * room.next_multiple_of(LANES);
        let lens = [
            transposed_len,
            transposed_len,
            straight_len,
            scores_len,
            scores_len,
            rows * width,
            room * width,
            room * width,
        ];

        self.each_key_head(team, self.work() * 4, &|example, key_head| {
            let operand =
                |operand: usize, head| self.head(operands.arrays, operands.columns[operand], example, head);
            let store = |operand: usize, head, first, rows: &[f32]| {
                for (token, row) in (first..).zip(rows.chunks_exact(width)) {
                    // SAFETY: each task has its own example and heads, and the operands' columns are apart.
                    let to = unsafe {
                        self.row_mut(&gradients, operands.columns[operand], [example, head, token])
                    };
                    to.copy_from_slice(row);
                }
            };
            let mut scratch = Scratch::holding(lens);
            let [keys_transposed, values_transposed, keys, scores, slopes, by_queries, by_keys, by_values] =
                scratch.pieces(lens);
            let length = self.length(example);
            operand(1, key_head).pack_transposed(set, length, keys_transposed);
            operand(2, key_head).pack_transposed(set, length, values_transposed);
            operand(1, key_head).pack(set, length, room, keys);
            let [by_keys, by_values] =
                [by_keys, by_values].map(|sums| &mut sums[..self.rows(example) * width]);
            by_keys.fill(0.0);
            by_values.fill(0.0);

            for head in self.query_heads(key_head) {
                let [upstream, mixed] =
                    [upstream, mixed].map(|array| self.head(&[array], self.output_columns(), example, head));
                let queries = operand(0, head);
                for block in self.blocks(length) {
                    let seen = self.visible(block.end - 1, length);
                    let stride = seen.next_multiple_of(LANES);
                    self.product(
                        set,
                        queries.left(&block),
                        Right::panels(keys_transposed, [width, stride]),
                        (scores, stride),
                        false,
                    );
                    self.product(
                        set,
                        upstream.left(&block),
                        Right::panels(values_transposed, [width, stride]),
                        (slopes, stride),
                        false,
                    );
                    simd!(set, |V| {
                        for ((token, scores), slopes) in block
                            .clone()
                            .zip(scores.chunks_exact_mut(stride))
                            .zip(slopes.chunks_exact_mut(stride))
                        {
                            let (upstream, mixed) = (upstream.row(token), mixed.row(token));
                            let mean_slope = sum!(V, width, |at| at.get(upstream) * at.get(mixed));
                            self.drop_out([example, head, token], slopes);
                            through_softmax::<V>(
                                [scores, slopes],
                                self.visible(token, length),
                                [
                                    self.scale(),
                                    log_sums[self.log_sum_offset([example, head, token])],
                                    mean_slope,
                                ],
                            );
                            self.drop_out([example, head, token], scores);
                        }
                    });
                    let [scores, slopes] =
                        [&*scores, &*slopes].map(|matrix| Left::rows(matrix, [block.len(), seen], stride));
                    self.product(set, scores.transposed(), upstream.right(&block), (by_values, width), true);
                    self.product(set, slopes.transposed(), queries.right(&block), (by_keys, width), true);
                    self.product(
                        set,
                        slopes,
                        Right::rows_of_panels(keys, room, [seen, width]),
                        (by_queries, width),
                        false,
                    );
                    store(0, head, block.start, &by_queries[..block.len() * width]);
                }
                by_queries[..width].fill(0.0);
                (length..self.rows(example)).for_each(|token| store(0, head, token, &by_queries[..width]));
            }
            store(1, key_head, 0, by_keys);
            store(2, key_head, 0, by_values);
        });
    }

    /// Threads write the three gradients side by side, so their columns must not meet.
    fn assert_apart(&self, Operands { columns, .. }: Operands) {
        let end = |operand: usize| {
            columns[operand].first + self.head_width * if operand == 0 { self.heads } else { self.key_heads }
        };
        assert!((0..3).all(|operand| end(operand) <= columns[operand].stride));
        for (a, b) in [(0, 1), (0, 2), (1, 2)] {
            assert!(
                columns[a].array != columns[b].array
                    || (columns[a].stride == columns[b].stride && end(a) <= columns[b].first)
            );
        }
    }
}

/// Turns one query's scores into probabilities, and the probabilities' gradients into the scores'.
#[inline(always)]
fn through_softmax<V: Lanes>(
    [scores, slopes]: [&mut [f32]; 2],
    visible: usize,
    [scale, log_sum, mean_slope]: [f32; 3],
) {
    let vectors = scores.as_chunks_mut::<LANES>().0.iter_mut().zip(slopes.as_chunks_mut::<LANES>().0);
    for (index, (scores, slopes)) in vectors.enumerate() {
        let mut probability = V::of(0.0);
        if index * LANES < visible {
            probability = masked(V::load(scores), index * LANES, visible)
                .mul_add(V::of(scale), V::of(-log_sum))
                .exponential();
        }
        probability.store(scores);
        (probability * scale * (V::load(slopes) - mean_slope)).store(slopes);
    }
}
