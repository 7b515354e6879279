//! Kernels that fill or copy, and so serve every type.

use engine_ir::primitives::random::Random;
use engine_ir::primitives::rearrange::Pad;
use engine_ir::{Type, View};
use engine_kernels::dropout::uniform;

use super::{Kernel, plain};

/// Copying a number takes about as long as this many multiply-adds.
pub(super) const WORK_PER_COPY: usize = 8;

pub(super) fn fill(value: f32) -> Kernel {
    plain(move |call| call.outputs[0].fill(value))
}

pub(super) fn random(Random { stream, shape }: Random) -> Kernel {
    plain(move |mut call| {
        let (([], [output]), lengths) = (call.operands(), call.inputs.first().copied().unwrap_or_default());
        let mut rows = output.chunks_exact_mut(output.len() / stream.rows(&shape));
        stream.seeds(call.shard, &shape, lengths, |seed| {
            uniform(seed, rows.next().expect("a row for each seed"))
        });
    })
}

pub(super) fn view(view: View) -> Kernel {
    let work = WORK_PER_COPY * if matches!(view.axes.last(), Some((_, 0 | 1))) { 1 } else { 4 };
    plain(move |mut call| {
        let ([input], [output]) = call.operands();
        call.team.split(output.len(), output.len() * work, [output], |range, [output]| {
            copy_view(&view, input, range.start, output);
        });
    })
}

/// Fills `output` with the elements of a view from position `index` on.
pub(super) fn copy_view(view: &View, input: &[f32], mut index: usize, mut output: &mut [f32]) {
    let (len, stride) = view.axes[view.axes.len() - 1];
    while !output.is_empty() {
        let run = output.split_off_mut(..output.len().min(len - index % len)).expect("it is within the rest");
        let first = view.place(index);
        match stride {
            0 => run.fill(input[first]),
            1 => run.copy_from_slice(&input[first..first + run.len()]),
            _ => run
                .iter_mut()
                .zip(0..)
                .for_each(|(to, at)| *to = input[first.wrapping_add_signed(at * stride)]),
        }
        index += run.len();
    }
}

pub(super) fn pad(Pad { axis, before, interior, value, .. }: Pad, input: &Type) -> Kernel {
    let ([outer, len, inner], value) = (input.along(axis), value.stored(input.dtype));
    let piece = if interior == 0 { len * inner } else { inner };
    plain(move |mut call| {
        let ([input], [output]) = call.operands();
        call.team.split(outer, output.len() * WORK_PER_COPY, [output], |rows, [output]| {
            let stride = output.len() / rows.len();
            for (row, to) in rows.zip(output.chunks_exact_mut(stride)) {
                let (start, rest) = to.split_at_mut(before * inner);
                start.fill(value);
                let (mut end, pieces) = (0, input[row * len * inner..][..len * inner].chunks_exact(piece));
                for (first, from) in (0..).step_by((interior + 1) * inner).zip(pieces) {
                    rest[end..first].fill(value);
                    end = first + piece;
                    rest[first..end].copy_from_slice(from);
                }
                rest[end..].fill(value);
            }
        });
    })
}

/// Each input is `rows` pieces.
pub(super) fn concatenate(rows: usize) -> Kernel {
    plain(move |mut call| {
        let (([], [output]), inputs) = (call.operands(), call.inputs);
        call.team.split(rows, output.len() * WORK_PER_COPY, [output], |own, [output]| {
            let (stride, mut first) = (output.len() / own.len(), 0);
            for input in inputs {
                let width = input.len() / rows;
                for (to, from) in
                    output.chunks_exact_mut(stride).zip(input[own.start * width..].chunks_exact(width))
                {
                    to[first..first + width].copy_from_slice(from);
                }
                first += width;
            }
        });
    })
}
