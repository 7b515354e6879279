//! Operations on positions. In ONNX an index outside its axis counts from the end or is an error; here it gives zero.

use engine_ir::primitives::index::{ScatterAdd, TopK};
use engine_ir::{DType, Type};

use super::Operand;
use crate::builder::{Attribute, Builder, Id, Tensor};
use crate::messages::DataType;

impl Builder {
    /// The nearest indices within `len` positions, and which of them were so already.
    fn clamped(&mut self, indices: Id, len: usize) -> [Id; 2] {
        let [first, last] = [0, len - 1].map(|end| self.scalar(DataType::Int32, end as f64));
        let clamped = self.node("Clip", &[indices, first, last]);
        [clamped, self.node("Equal", &[clamped, indices])]
    }

    fn zero_unless(&mut self, condition: Id, x: Id, dtype: DType) -> Id {
        let zero = self.scalar(dtype.into(), 0.0);
        self.select(condition, x, zero, dtype)
    }

    pub(super) fn gather(&mut self, axis: usize, x: Operand, indices: Id) -> Id {
        let [indices, is_inside] = self.clamped(indices, x.shape[axis]);
        let picked = self.along("GatherElements", &[x.id, indices], axis);
        self.zero_unless(is_inside, picked, x.dtype)
    }

    pub(super) fn embedding(&mut self, table: Operand, ids: Id) -> Id {
        let ([ids, is_inside], last) = (self.clamped(ids, table.shape[0]), self.integer(-1));
        let (rows, is_inside) =
            (self.along("Gather", &[table.id, ids], 0), self.node("Unsqueeze", &[is_inside, last]));
        self.zero_unless(is_inside, rows, table.dtype)
    }

    pub(super) fn scatter_add(
        &mut self,
        &ScatterAdd { axis, len }: &ScatterAdd,
        terms: Operand,
        indices: Id,
        output: &Type,
    ) -> Id {
        let ([indices, is_inside], zero) = (self.clamped(indices, len), self.scalar(terms.dtype.into(), 0.0));
        let (zeros, terms) =
            (self.expand(zero, &output.shape), self.zero_unless(is_inside, terms.id, terms.dtype));
        let attributes = [("axis", Attribute::Int(axis)), ("reduction", Attribute::Text("add"))];
        self.node_with("ScatterElements", &[zeros, indices, terms], &attributes)
    }

    pub(super) fn top_k(&mut self, &TopK { axis, k }: &TopK, x: Operand) -> [Id; 2] {
        let mut keys = self.cast(x.id, DataType::Double);
        // NaN ranks above infinity, and doubles have room for both.
        if x.dtype == DType::F32 {
            let [high, highest] = [1e300, 2e300].map(|it| self.scalar(DataType::Double, it));
            let (is_nan, finite) = (self.node("IsNaN", &[x.id]), self.node("Min", &[keys, high]));
            keys = self.node("Where", &[is_nan, highest, finite]);
        }
        let (inputs, attributes) = (vec![keys, self.sizes(&[k])], vec![("axis", Attribute::Int(axis))]);
        let indices = self.push(Tensor::Node { operator: "TopK", inputs, attributes, outputs: 2 });
        [self.along("GatherElements", &[x.id, indices], axis), self.cast(indices, DataType::Int32)]
    }
}
