//! Kernels that work along one axis of `[outer, len, inner]`. Threads share out the outer one.

use std::cmp::Ordering;
use std::ops::Range;

use engine_ir::primitives::index::{ScatterAdd, TopK};
use engine_ir::primitives::reduce::{CumulativeSum, Reduce};
use engine_ir::{Call, DType, Reduction, Type};
use engine_kernels::Team;
use engine_kernels::map::WORK_PER_ELEMENT;
use engine_kernels::reduce::{column_sums, row_sums};
use smallvec::SmallVec;

use super::scalar::{from_integer, to_integer};
use super::{Kernel, plain};

/// Calls `task` with the inputs' and the outputs' parts for each outer position, of which the first input has `part` numbers.
fn each_outer<const I: usize, const O: usize>(
    mut call: Call,
    part: usize,
    task: impl Fn([&[f32]; I], [&mut [f32]; O]) + Sync,
) {
    let (inputs, outputs) = call.operands::<I, O>();
    let (outer, numbers) = (inputs[0].len() / part, inputs[0].len() + outputs[0].len());
    let widths = outputs.each_ref().map(|output| output.len() / outer);
    call.team.split(outer, numbers * WORK_PER_ELEMENT * 4, outputs, |rows, mut outputs| {
        for row in rows {
            let inputs = inputs.map(|input| &input[row * (input.len() / outer)..][..input.len() / outer]);
            task(
                inputs,
                std::array::from_fn(|at| outputs[at].split_off_mut(..widths[at]).expect("a part for each")),
            );
        }
    });
}

fn combination(reduction: Reduction, dtype: DType) -> fn(f32, f32) -> f32 {
    match (reduction, dtype) {
        (Reduction::Sum, DType::I32) => |a, b| from_integer(to_integer(a).wrapping_add(to_integer(b))),
        (Reduction::Max, DType::I32) => |a, b| from_integer(to_integer(a).max(to_integer(b))),
        (Reduction::Min, DType::I32) => |a, b| from_integer(to_integer(a).min(to_integer(b))),
        (Reduction::Sum, _) => |a, b| a + b,
        (Reduction::Max, _) => |a, b| if a < b || b.is_nan() { b } else { a },
        (Reduction::Min, _) => |a, b| if b < a || b.is_nan() { b } else { a },
    }
}

pub(super) fn reduce(Reduce { reduction, axes }: &Reduce, input: &Type) -> Kernel {
    let ([_, len, inner], combine) = (input.around(axes.clone()), combination(*reduction, input.dtype));
    match (reduction, input.dtype) {
        (Reduction::Sum, DType::F32) if axes.end == input.shape.len() => {
            plain(|call| row_sums(call.team, call.inputs[0], call.outputs[0]))
        }
        (Reduction::Sum, DType::F32) if axes.start == 0 => {
            plain(|call| column_sums(call.team, call.inputs[0], call.outputs[0]))
        }
        (Reduction::Sum, DType::F32) => plain(move |call| {
            let set = call.team.instruction_set();
            each_outer(call, len * inner, |[matrix], [sums]| column_sums(&Team::solo(set), matrix, sums));
        }),
        _ => plain(move |call| {
            each_outer(call, len * inner, |[matrix], [results]| {
                results.copy_from_slice(&matrix[..inner]);
                for row in matrix.chunks_exact(inner).skip(1) {
                    results.iter_mut().zip(row).for_each(|(result, &next)| *result = combine(*result, next));
                }
            });
        }),
    }
}

pub(super) fn cumulative_sum(&CumulativeSum { axis, reverse }: &CumulativeSum, input: &Type) -> Kernel {
    let ([_, len, inner], add) = (input.along(axis), combination(Reduction::Sum, input.dtype));
    plain(move |call| {
        each_outer(call, len * inner, |[terms], [sums]| {
            sums.copy_from_slice(terms);
            for step in inner..len * inner {
                let [at, before] =
                    [step, step - inner].map(|at| if reverse { len * inner - 1 - at } else { at });
                sums[at] = add(sums[before], sums[at]);
            }
        });
    })
}

/// Calls `visit(places, targets)` with ranges of `indices` and of the `len` by `inner` numbers that they point to, if
/// they do. A row of one index, as `index_select` makes, is one range.
#[inline(always)]
fn each_target(
    indices: &[f32],
    [len, inner]: [usize; 2],
    mut visit: impl FnMut(Range<usize>, Option<Range<usize>>),
) {
    let row_of = |index: f32| usize::try_from(to_integer(index)).ok().filter(|&index| index < len);
    for (first, row) in (0..).step_by(inner).zip(indices.chunks_exact(inner)) {
        if inner > 1
            && row.iter().fold(0, |differing, index| differing | index.to_bits() ^ row[0].to_bits()) == 0
        {
            visit(first..first + inner, row_of(row[0]).map(|target| target * inner..(target + 1) * inner));
            continue;
        }
        for (line, &index) in row.iter().enumerate() {
            let target = row_of(index).map(|target| target * inner + line);
            visit(first + line..first + line + 1, target.map(|place| place..place + 1));
        }
    }
}

pub(super) fn gather(axis: usize, input: &Type) -> Kernel {
    let [_, len, inner] = input.along(axis);
    plain(move |call| {
        each_outer(call, len * inner, |[values, indices], [picked]| {
            each_target(
                indices,
                [len, inner],
                #[inline(always)]
                |places, targets| match targets {
                    Some(targets) => picked[places].copy_from_slice(&values[targets]),
                    None => picked[places].fill(0.0),
                },
            );
        });
    })
}

pub(super) fn scatter_add(&ScatterAdd { axis, len }: &ScatterAdd, input: &Type) -> Kernel {
    let ([_, count, inner], dtype) = (input.along(axis), input.dtype);
    let add = combination(Reduction::Sum, dtype);
    plain(move |call| {
        each_outer(call, count * inner, |[terms, indices], [sums]| {
            sums.fill(0.0);
            each_target(
                indices,
                [len, inner],
                #[inline(always)]
                |places, targets| {
                    let pairs = sums[targets.unwrap_or_default()].iter_mut().zip(&terms[places]);
                    match dtype {
                        DType::F32 => pairs.for_each(|(sum, term)| *sum += term),
                        _ => pairs.for_each(|(sum, &term)| *sum = add(*sum, term)),
                    }
                },
            );
        });
    })
}

pub(super) fn top_k(&TopK { axis, k }: &TopK, input: &Type) -> Kernel {
    let ([_, len, inner], dtype) = (input.along(axis), input.dtype);
    let compare = move |a: f32, b: f32| match dtype {
        DType::I32 => to_integer(a).cmp(&to_integer(b)),
        _ => a.partial_cmp(&b).unwrap_or_else(|| a.is_nan().cmp(&b.is_nan())),
    };
    plain(move |call| {
        each_outer(call, len * inner, |[all], [values, indices]| {
            let mut order = SmallVec::<[usize; 64]>::from_iter(0..len);
            for line in 0..inner {
                let value = |position: usize| all[position * inner + line];
                let rank =
                    |a: &usize, b: &usize| -> Ordering { compare(value(*b), value(*a)).then(a.cmp(b)) };
                if k == 1 {
                    order[0] = (0..len).min_by(rank).expect("an axis is not empty");
                } else {
                    order.select_nth_unstable_by(k - 1, rank).0.sort_unstable_by(rank);
                }
                for (place, &position) in (line..).step_by(inner).zip(&order[..k]) {
                    (values[place], indices[place]) = (value(position), from_integer(position as i32));
                }
            }
        });
    })
}
