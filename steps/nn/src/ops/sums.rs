//! Sums over trailing or leading axes, and scaling by row.

use engine_kernels::map::scale_rows;
use engine_kernels::reduce::{column_sums, row_sums};

use crate::{Backward, Call, Description, Gradients, Graph, Operation, Result, Rows, Value};

/// The sum of each row or, with a second input, the dot product of each pair of rows.
struct RowSums;

impl Operation for RowSums {
    fn name(&self) -> &'static str {
        "row sums"
    }

    fn describe(&self) -> Option<Description<'_>> {
        Some(Description::RowSums)
    }

    fn run(&self, mut call: Call) {
        let ([matrix], [sums]) = call.operands();
        row_sums(call.team, matrix, call.inputs.get(1).copied(), sums);
    }

    fn gradient(&self, graph: &mut Graph, node: &Backward) -> Result<Gradients> {
        let ones = graph.constant(&graph.shape(node.inputs[0]), 1.0);
        Ok(vec![Some(graph.scale_rows(ones, node.upstream)?)])
    }
}

struct ColumnSums;

impl Operation for ColumnSums {
    fn name(&self) -> &'static str {
        "column sums"
    }

    fn describe(&self) -> Option<Description<'_>> {
        Some(Description::ColumnSums)
    }

    fn run(&self, mut call: Call) {
        let ([matrix], [sums]) = call.operands();
        column_sums(call.team, matrix, sums);
    }

    fn rows(&self) -> Rows {
        Rows::Consumed
    }
}

struct ScaleRows;

impl Operation for ScaleRows {
    fn name(&self) -> &'static str {
        "scale rows"
    }

    fn describe(&self) -> Option<Description<'_>> {
        Some(Description::ScaleRows)
    }

    fn run(&self, mut call: Call) {
        let ([matrix, factors], [output]) = call.operands();
        scale_rows(call.team, matrix, factors, output);
    }

    fn gradient(&self, graph: &mut Graph, node: &Backward) -> Result<Gradients> {
        let by_factors = graph.apply(RowSums, &[node.upstream, node.inputs[0]], &graph.shape(node.inputs[1]));
        Ok(vec![Some(graph.scale_rows(node.upstream, node.inputs[1])?), Some(by_factors)])
    }
}

impl Graph {
    /// Keeps the first `axes` axes and sums over the rest.
    pub fn sum_after(&mut self, x: Value, axes: usize) -> Result<Value> {
        let shape = self.shape(x);
        self.require(axes <= shape.len(), || format!("{shape:?} has fewer than {axes} axes"))?;
        Ok(self.apply(RowSums, &[x], &shape[..axes]))
    }

    /// Multiplies each part of `x` by its own factor. The shape of `factors` is a start of the shape of `x`.
    pub fn scale_rows(&mut self, x: Value, factors: Value) -> Result<Value> {
        let (shape, start) = (self.shape(x), self.shape(factors));
        self.require(shape.starts_with(&start), || {
            format!("cannot scale the rows of {shape:?} by {start:?}")
        })?;
        Ok(self.apply_alike(ScaleRows, &[x, factors]))
    }

    /// The gradient of `repeated`, given that of its repetitions.
    pub(crate) fn sum_repeats(&mut self, gradient: Value, repeated: Value) -> Value {
        if self.len(gradient) == self.len(repeated) {
            return gradient;
        }
        self.apply(ColumnSums, &[gradient], &self.shape(repeated))
    }
}
