//! Slices and padding.

use engine_ir::DType;
use engine_ir::primitives::rearrange::Pad;

use super::Operand;
use crate::builder::{Builder, Id};

impl Builder {
    pub(super) fn slice(&mut self, x: Id, axis: usize, [start, end, step]: [i64; 3]) -> Id {
        let [start, end, axis, step] = [start, end, axis as i64, step].map(|it| self.integer(it));
        self.node("Slice", &[x, start, end, axis, step])
    }

    pub(super) fn pad(&mut self, &Pad { axis, before, after, interior, value }: &Pad, x: Operand) -> Id {
        let value = if x.dtype == DType::Bool { f64::from(value.0 != 0.0) } else { value.0 };
        self.on_numbers(x, |this, Operand { mut id, dtype, shape }| {
            let (value, rank) = (this.scalar(dtype.into(), value), shape.len());
            let pad = |this: &mut Self, id, [axis, rank]: [usize; 2], [before, after]: [usize; 2]| {
                let mut pads = vec![0; 2 * rank];
                (pads[axis], pads[rank + axis]) = (before, after);
                let pads = this.sizes(&pads);
                this.node("Pad", &[id, pads, value])
            };
            // ONNX pads only at the ends, so each position gets an axis of its own to be padded along.
            if interior > 0 {
                let mut spread = shape.to_vec();
                spread.insert(axis + 1, 1);
                id = this.reshape(id, &spread);
                id = pad(this, id, [axis + 1, rank + 1], [0, interior]);
                spread.remove(axis + 1);
                spread[axis] *= interior + 1;
                id = this.reshape(id, &spread);
                id = this.slice(id, axis, [0, -(interior as i64), 1]);
            }
            pad(this, id, [axis, rank], [before, after])
        })
    }
}
