//! Sums and extremes along axes.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::op::{Inferred, operands};
use crate::{Backward, DType, Definition, Gradients, Graph, Result, Rows, Type, Value};

/// How elements become one. A NaN among them stays.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reduction {
    /// Their sum.
    Sum,
    /// The largest, which for `bool` is PyTorch's `any`.
    Max,
    /// The smallest, which for `bool` is `all`.
    Min,
}

/// Reduces neighbouring axes to a length of 1 each.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Reduce {
    /// How.
    pub reduction: Reduction,
    /// Which.
    pub axes: Range<usize>,
}

impl Definition for Reduce {
    fn name(&self) -> &'static str {
        match self.reduction {
            Reduction::Sum => "sum",
            Reduction::Max => "max",
            Reduction::Min => "min",
        }
    }

    fn infer(&self, inputs: &[&Type]) -> Inferred {
        let ([x], axes) = (operands(inputs)?, self.axes.clone());
        require!(!axes.is_empty() && axes.end <= x.shape.len(), "{:?} has no axes {axes:?}", x.shape);
        require!(
            x.dtype != DType::Bool || self.reduction != Reduction::Sum,
            "`sum` does not take bool; cast it first"
        );
        let mut output = x.clone();
        output.shape[axes].fill(1);
        Ok(vec![output])
    }

    fn gradient(&self, graph: &mut Graph, node: &Backward) -> Result<Gradients> {
        let x = node.inputs[0];
        node.each(|_| {
            if self.reduction == Reduction::Sum {
                return graph.broadcast(node.upstream, &graph.shape(x));
            }
            // Equal extremes share it.
            let hits = graph.equal(x, node.outputs[0]).and_then(|hits| graph.cast(hits, DType::F32))?;
            let ties = graph.push(Self { reduction: Reduction::Sum, ..self.clone() }, &[hits])?;
            let each = graph.divide(node.upstream, ties)?;
            graph.multiply(hits, each)
        })
    }

    fn rows(&self, inputs: &[&Type]) -> Rows {
        match self.axes {
            Range { start: 2.., .. } => Rows::Kept,
            // A bias's gradient.
            Range { start: 0, end: 2.. }
                if self.reduction == Reduction::Sum && inputs[0].dtype == DType::F32 =>
            {
                Rows::Consumed
            }
            _ => Rows::Placed,
        }
    }
}

/// Running sums along an axis.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CumulativeSum {
    /// The axis.
    pub axis: usize,
    /// Whether they start from its end.
    #[serde(default)]
    pub reverse: bool,
}

impl Definition for CumulativeSum {
    fn name(&self) -> &'static str {
        "cumulative sum"
    }

    fn infer(&self, inputs: &[&Type]) -> Inferred {
        let [x] = operands(inputs)?;
        require!(x.dtype != DType::Bool, "`cumulative sum` does not take bool; cast it first");
        x.require_axis(self.axis).map(|_| vec![x.clone()])
    }

    fn gradient(&self, graph: &mut Graph, node: &Backward) -> Result<Gradients> {
        node.each(|_| graph.push(Self { reverse: !self.reverse, ..*self }, &[node.upstream]))
    }

    fn treats_examples_apart(&self) -> bool {
        self.axis > 0
    }
}

impl Graph {
    /// Reduces each of `axes` to a length of 1.
    pub fn reduce(&mut self, mut x: Value, reduction: Reduction, axes: &[usize]) -> Result<Value> {
        let mut axes = axes.to_vec();
        axes.sort_unstable();
        axes.dedup();
        for run in axes.chunk_by(|a, b| a + 1 == *b) {
            x = self.push(Reduce { reduction, axes: run[0]..run[run.len() - 1].saturating_add(1) }, &[x])?;
        }
        Ok(x)
    }

    /// Sums over `axes`, which keep a length of 1.
    pub fn sum(&mut self, x: Value, axes: &[usize]) -> Result<Value> {
        self.reduce(x, Reduction::Sum, axes)
    }

    /// The mean over `axes`, which keep a length of 1.
    pub fn mean(&mut self, x: Value, axes: &[usize]) -> Result<Value> {
        let sum = self.sum(x, axes)?;
        let terms = self.full(DType::F32, &[], (self.len(x) / self.len(sum).max(1)) as f64);
        self.divide(sum, terms)
    }

    /// The mean and the biased variance over `axes`, which keep a length of 1.
    pub fn moments(&mut self, x: Value, axes: &[usize]) -> Result<[Value; 2]> {
        let mean = self.mean(x, axes)?;
        let centred = self.subtract(x, mean)?;
        let squares = self.multiply(centred, centred)?;
        Ok([mean, self.mean(squares, axes)?])
    }

    /// Keeps the first `axes` axes and sums over the rest.
    pub fn sum_after(&mut self, x: Value, axes: usize) -> Result<Value> {
        let shape = self.shape(x);
        self.require(axes <= shape.len(), || format!("{shape:?} has fewer than {axes} axes"))?;
        let sums = self.sum(x, &Vec::from_iter(axes..shape.len()))?;
        self.reshape(sums, &shape[..axes])
    }

    /// Running sums along `axis`.
    pub fn cumulative_sum(&mut self, x: Value, axis: usize) -> Result<Value> {
        self.push(CumulativeSum { axis, reverse: false }, &[x])
    }

    /// Undoes a broadcast from `shape`, for its gradient.
    pub(crate) fn sum_to(&mut self, x: Value, shape: &[usize]) -> Result<Value> {
        let full = self.shape(x);
        if full == shape {
            return Ok(x);
        }
        let added = full.len() - shape.len();
        let repeats = |&axis: &usize| axis < added || shape[axis - added] != full[axis];
        // Values without padding have fewer rows than their shape says, even if that says one.
        let is_packed = self.lengths(x).is_some();
        let axes = Vec::from_iter((0..full.len()).filter(repeats));
        let sums = if self.len(x) == crate::count(shape) && !is_packed { x } else { self.sum(x, &axes)? };
        self.reshape(sums, shape)
    }
}
