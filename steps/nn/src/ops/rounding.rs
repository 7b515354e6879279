//! Mixed precision: products take 16-bit values, and add them up in `f32`.

use engine_kernels::rounding::to_fp16;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Backward, Call, Gradients, Graph, Operation, Result, Rows, Value};

/// What the factors in dense and convolutional layers, and in their gradients, are rounded to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Precision {
    /// Single precision.
    #[default]
    F32,
    /// bfloat16: the range of `f32` with 8 significant bits.
    Bf16,
    /// IEEE half precision: 11 significant bits, up to 65,504. Results are rounded too.
    Fp16,
}

#[derive(Clone, Copy)]
struct Round;

impl Operation for Round {
    fn name(&self) -> &'static str {
        "round"
    }

    fn run(&self, mut call: Call) {
        let ([input], [output]) = call.operands();
        to_fp16(call.team, input, output);
    }

    fn gradient(&self, graph: &mut Graph, node: &Backward) -> Result<Gradients> {
        Ok(vec![Some(graph.apply_alike(*self, &[node.upstream]))])
    }

    fn rows(&self) -> Rows {
        Rows::Kept
    }

    fn treats_examples_apart(&self) -> bool {
        true
    }
}

impl Graph {
    /// Whether products are to round their own factors to bfloat16.
    pub(super) fn is_bf16(&self) -> bool {
        self.mode.precision == Precision::Bf16
    }

    /// Adds `product` of `factors` in the graph's precision.
    pub(super) fn apply_product(
        &mut self,
        product: impl Operation,
        factors: [Value; 2],
        shape: &[usize],
    ) -> Value {
        if self.mode.precision != Precision::Fp16 {
            return self.apply(product, &factors, shape);
        }
        let factors = factors.map(|factor| self.apply_alike(Round, &[factor]));
        let exact = self.apply(product, &factors, shape);
        self.apply_alike(Round, &[exact])
    }
}
