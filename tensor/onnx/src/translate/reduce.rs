//! Sums and extremes along axes.

use engine_ir::primitives::reduce::{CumulativeSum, Reduce};
use engine_ir::{DType, Reduction};

use super::Operand;
use crate::builder::{Attribute, Builder, Id};
use crate::messages::DataType;

impl Builder {
    pub(super) fn reduce(&mut self, Reduce { reduction, axes }: &Reduce, x: Operand) -> Id {
        let axes = self.sizes(&Vec::from_iter(axes.clone()));
        let operator = match reduction {
            Reduction::Sum => "ReduceSum",
            Reduction::Max => "ReduceMax",
            Reduction::Min => "ReduceMin",
        };
        match (reduction, x.dtype) {
            // A runtime's sum may saturate, and a cast wraps around.
            (Reduction::Sum, DType::I32) => {
                let wide = self.cast(x.id, DataType::Int64);
                let sums = self.node(operator, &[wide, axes]);
                self.cast(sums, DataType::Int32)
            }
            // ONNX leaves open whether an extreme keeps a NaN.
            (Reduction::Max | Reduction::Min, DType::F32) => {
                let is_nan = Operand { id: self.node("IsNaN", &[x.id]), dtype: DType::Bool, ..x };
                let has_nan = self.on_numbers(is_nan, |this, it| this.node("ReduceMax", &[it.id, axes]));
                let (nan, extremes) =
                    (self.scalar(DataType::Float, f64::NAN), self.node(operator, &[x.id, axes]));
                self.node("Where", &[has_nan, nan, extremes])
            }
            _ => self.on_numbers(x, |this, x| this.node(operator, &[x.id, axes])),
        }
    }

    pub(super) fn cumulative_sum(
        &mut self,
        &CumulativeSum { axis, reverse }: &CumulativeSum,
        x: Operand,
    ) -> Id {
        let axis = self.scalar(DataType::Int64, axis as f64);
        self.node_with("CumSum", &[x.id, axis], &[("reverse", Attribute::Int(reverse.into()))])
    }
}
