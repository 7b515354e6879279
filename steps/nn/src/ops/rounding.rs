//! Mixed precision: products take and give 16-bit values, and add them up in `f32`.

use engine_kernels::rounding::{to_bf16, to_fp16};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Backward, Call, Gradients, Graph, Operation, Result, Rows, Value};

/// What the factors and results of dense and convolutional layers, and their gradients, are rounded to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Precision {
    /// Single precision.
    #[default]
    F32,
    /// bfloat16: the range of `f32` with 8 significant bits.
    Bf16,
    /// IEEE half precision: 11 significant bits, up to 65,504.
    Fp16,
}

#[derive(Clone, Copy)]
struct Round(fn(&engine_kernels::Team, &[f32], &mut [f32]));

impl Operation for Round {
    fn name(&self) -> &'static str {
        "round"
    }

    fn run(&self, mut call: Call) {
        let ([input], [output]) = call.operands();
        self.0(call.team, input, output);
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
    /// Adds `product` of `factors` in the graph's precision.
    pub(super) fn apply_product(
        &mut self,
        product: impl Operation,
        factors: [Value; 2],
        shape: &[usize],
    ) -> Value {
        let round = match self.mode.precision {
            Precision::F32 => return self.apply(product, &factors, shape),
            Precision::Bf16 => Round(to_bf16),
            Precision::Fp16 => Round(to_fp16),
        };
        let factors = factors.map(|factor| self.apply_alike(round, &[factor]));
        let exact = self.apply(product, &factors, shape);
        self.apply_alike(round, &[exact])
    }
}
