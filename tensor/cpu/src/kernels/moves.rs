//! Kernels that fill or copy, and so serve every type.

use engine_ir::primitives::random::Random;
use engine_ir::primitives::rearrange::Pad;
use engine_ir::{Type, View};
use engine_kernels::InstructionSet;
use engine_kernels::dropout::uniform;
use engine_kernels::strided::copy_matrix;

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
        let (([input], [output]), set) = (call.operands(), call.team.instruction_set());
        call.team.split(output.len(), output.len() * work, [output], |range, [output]| {
            copy_view(set, &view, input, range.start, output);
        });
    })
}

/// Fills `output` with the elements of a view from position `index` on.
pub(super) fn copy_view(
    set: InstructionSet,
    view: &View,
    input: &[f32],
    mut index: usize,
    mut output: &mut [f32],
) {
    let (&(width, stride), outer) = view.axes.split_last().expect("a view has an axis");
    let (height, row_stride) = outer.last().copied().unwrap_or((1, 0));
    while !output.is_empty() {
        // The rest of a row, or else the whole rows that are left of the last two axes.
        let (column, row) = (index % width, index / width % height);
        let (rows, len) = match output.len() / width {
            whole @ 1.. if column == 0 => (whole.min(height - row), width),
            _ => (1, output.len().min(width - column)),
        };
        let matrix = output.split_off_mut(..rows * len).expect("it is within the rest");
        copy_matrix(set, input, view.place(index), [row_stride, stride], len, matrix);
        index += rows * len;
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
