//! Batched matmul.

use engine_kernels::matmul::Factors;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::op::{Inferred, operands};
use crate::view::joint_shape;
use crate::{Backward, DType, Definition, Gradients, Graph, Result, Type, Value, count};

/// What the operands of matmuls and convolutions, and of their gradients, are rounded to.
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
    /// 16-bit integers with a scale for each stretch of a row or column: about 12 significant bits, and the
    /// fastest on a CPU. Small products stay `f32`, and a GPU treats it as `f32`.
    Int16,
}

impl Precision {
    /// Whether nothing is rounded.
    pub fn is_f32(&self) -> bool {
        *self == Self::F32
    }

    /// What the CPU's kernels round to. They have no `fp16`, for which the graph does the rounding.
    pub fn factors(self) -> Factors {
        match self {
            Self::F32 | Self::Fp16 => Factors::F32,
            Self::Bf16 => Factors::Bf16,
            Self::Int16 => Factors::Int16,
        }
    }
}

/// `[..., rows, depth]` times `[..., depth, columns]`, with the same leading axes.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Matmul {
    /// For each operand, whether its last two axes are the other way round.
    pub transposed: [bool; 2],
    /// What they are rounded to.
    pub precision: Precision,
}

impl Matmul {
    /// The number of matrices, and their rows, depth and columns.
    pub fn sizes(&self, inputs: &[&Type]) -> [usize; 4] {
        let ([rows, depth], [_, columns]) = (self.sides(inputs, 0), self.sides(inputs, 1));
        [count(&inputs[0].shape[..inputs[0].shape.len() - 2]), rows, depth, columns]
    }

    fn sides(&self, inputs: &[&Type], operand: usize) -> [usize; 2] {
        let [first, second] = *inputs[operand].shape.last_chunk().expect("a matrix");
        if self.transposed[operand] { [second, first] } else { [first, second] }
    }
}

impl Definition for Matmul {
    fn name(&self) -> &'static str {
        "matmul"
    }

    fn infer(&self, inputs: &[&Type]) -> Inferred {
        let [a, b] = operands(inputs)?;
        require!(
            [a.dtype, b.dtype] == [DType::F32; 2],
            "`matmul` takes f32, not {} and {}",
            a.dtype,
            b.dtype
        );
        let (a, b) = (&a.shape, &b.shape);
        let batch = a.len().saturating_sub(2);
        let fits = a.len() > 1
            && a.len() == b.len()
            && a[..batch] == b[..batch]
            && self.sides(inputs, 0)[1] == self.sides(inputs, 1)[0];
        require!(fits, "cannot multiply matrices of the shapes {a:?} and {b:?}");
        let [_, rows, _, columns] = self.sizes(inputs);
        Ok(vec![Type::floats(&[&a[..batch], &[rows, columns]].concat())])
    }

    fn gradient(&self, graph: &mut Graph, node: &Backward) -> Result<Gradients> {
        let ([left, right], [a, b, upstream]) =
            (self.transposed, [node.inputs[0], node.inputs[1], node.upstream]);
        node.each(|position| {
            let (inputs, transposed) = match (position, self.transposed[position]) {
                (0, false) => ([upstream, b], [false, !right]),
                (0, true) => ([b, upstream], [right, true]),
                (_, false) => ([a, upstream], [!left, false]),
                (_, true) => ([upstream, a], [true, left]),
            };
            graph.push(Self { transposed, ..*self }, &inputs)
        })
    }

    fn work(&self, inputs: &[&Type]) -> usize {
        count(&self.sizes(inputs))
    }
}

impl Graph {
    /// PyTorch's `matmul`, for operands of two axes or more. Their leading axes broadcast.
    pub fn matmul(&mut self, a: Value, b: Value) -> Result<Value> {
        self.matmul_by(Matmul::default(), a, b)
    }

    /// The same, with the last two axes of `b` the other way round.
    pub fn matmul_transposed(&mut self, a: Value, b: Value) -> Result<Value> {
        self.matmul_by(Matmul { transposed: [false, true], ..Matmul::default() }, a, b)
    }

    fn matmul_by(&mut self, matmul: Matmul, a: Value, b: Value) -> Result<Value> {
        let (left, right) = (self.shape(a), self.shape(b));
        let parts = left.split_last_chunk::<2>().zip(right.split_last_chunk::<2>());
        let fitting = parts.filter(|((_, a), (_, b))| a[1] == b[usize::from(matmul.transposed[1])]);
        let Some((batch, first, second)) =
            fitting.and_then(|(a, b)| Some((joint_shape(a.0, b.0)?, a.1, b.1)))
        else {
            return Err(self.error(format!("cannot multiply matrices of the shapes {left:?} and {right:?}")));
        };
        // One matrix for all needs no copies.
        if right.len() == 2 {
            let rows = self.flatten_rows(a)?;
            let y = self.push(matmul, &[rows, b])?;
            return self.reshape(y, &[&left[..left.len() - 1], &[self.width(y)]].concat());
        }
        let a = self.broadcast(a, &[&batch[..], first].concat())?;
        let b = self.broadcast(b, &[&batch[..], second].concat())?;
        self.push(matmul, &[a, b])
    }
}
