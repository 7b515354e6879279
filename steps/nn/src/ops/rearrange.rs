//! Operations that only move numbers: slices, concatenation and permutation.

use std::ops::Range;

use crate::graph::count;
use crate::{Backward, Call, Description, Gradients, Graph, Operation, Result, Value};

/// Copying a number takes about as long as this many multiply-adds.
const WORK_PER_COPY: usize = 8;

/// Joins its inputs along `axis`; each is `rows` pieces.
struct Concatenate {
    axis: usize,
    rows: usize,
}

impl Operation for Concatenate {
    fn name(&self) -> &'static str {
        "concatenate"
    }

    fn describe(&self) -> Option<Description<'_>> {
        Some(Description::Concatenate(self.rows))
    }

    fn run(&self, mut call: Call) {
        let (([], [output]), inputs) = (call.operands(), call.inputs);
        call.team.split(self.rows, output.len() * WORK_PER_COPY, [output], |rows, [output]| {
            let (stride, mut first) = (output.len() / rows.len(), 0);
            for input in inputs {
                let width = input.len() / self.rows;
                for (to, from) in
                    output.chunks_exact_mut(stride).zip(input[rows.start * width..].chunks_exact(width))
                {
                    to[first..first + width].copy_from_slice(from);
                }
                first += width;
            }
        });
    }

    fn gradient(&self, graph: &mut Graph, node: &Backward) -> Result<Gradients> {
        let mut end = 0;
        let piece = |&input| {
            let start = end;
            end += graph.shape(input)[self.axis];
            graph.slice(node.upstream, self.axis, start..end).map(Some)
        };
        node.inputs.iter().map(piece).collect()
    }

    fn treats_examples_apart(&self) -> bool {
        self.axis > 0
    }
}

/// Keeps `kept` along `axis`, where a position is `inner` numbers and there are `len` positions.
struct Slice {
    axis: usize,
    kept: Range<usize>,
    len: usize,
    inner: usize,
}

impl Operation for Slice {
    fn name(&self) -> &'static str {
        "slice"
    }

    fn describe(&self) -> Option<Description<'_>> {
        let axes = vec![[usize::MAX, self.len * self.inner], [self.kept.len() * self.inner, 1]];
        Some(Description::View { first: self.kept.start * self.inner, axes })
    }

    fn run(&self, mut call: Call) {
        let (([input], [output]), stride, width) =
            (call.operands(), self.len * self.inner, self.kept.len() * self.inner);
        call.team.split(input.len() / stride, output.len() * WORK_PER_COPY, [output], |rows, [output]| {
            for (row, to) in rows.zip(output.chunks_exact_mut(width)) {
                to.copy_from_slice(&input[row * stride + self.kept.start * self.inner..][..width]);
            }
        });
    }

    fn gradient(&self, graph: &mut Graph, node: &Backward) -> Result<Gradients> {
        Ok(vec![Some(graph.pad(node.upstream, self.axis, [self.kept.start, self.len - self.kept.end])?)])
    }

    fn treats_examples_apart(&self) -> bool {
        self.axis > 0
    }
}

/// Output axis `i` has `shape[i]` positions, which lie `strides[i]` apart in the input.
struct Permute {
    order: Vec<usize>,
    shape: Vec<usize>,
    strides: Vec<usize>,
}

impl Operation for Permute {
    fn name(&self) -> &'static str {
        "permute"
    }

    fn describe(&self) -> Option<Description<'_>> {
        let axes = self.shape.iter().zip(&self.strides).map(|(&len, &stride)| [len, stride]).collect();
        Some(Description::View { first: 0, axes })
    }

    fn run(&self, mut call: Call) {
        let (([input], [output]), last) = (call.operands(), self.shape.len() - 1);
        call.team.split(
            output.len() / self.shape[last],
            output.len() * WORK_PER_COPY * 4,
            [output],
            |rows, [output]| {
                for (mut row, to) in rows.zip(output.chunks_exact_mut(self.shape[last])) {
                    let mut start = 0;
                    for axis in (0..last).rev() {
                        (start, row) =
                            (start + row % self.shape[axis] * self.strides[axis], row / self.shape[axis]);
                    }
                    to.iter_mut()
                        .enumerate()
                        .for_each(|(index, to)| *to = input[start + index * self.strides[last]]);
                }
            },
        );
    }

    fn gradient(&self, graph: &mut Graph, node: &Backward) -> Result<Gradients> {
        let mut inverse = self.order.clone();
        self.order.iter().enumerate().for_each(|(to, &from)| inverse[from] = to);
        Ok(vec![Some(graph.permute(node.upstream, &inverse)?)])
    }

    fn treats_examples_apart(&self) -> bool {
        self.order[0] == 0
    }
}

impl Graph {
    /// Joins values along `axis`. Their other axes must agree.
    pub fn concatenate(&mut self, parts: &[Value], axis: usize) -> Result<Value> {
        let first = self.shape(*parts.first().ok_or_else(|| self.error("there is nothing to concatenate"))?);
        self.require_axis(&first, axis)?;
        let mut joined = first.clone();
        for other in parts[1..].iter().map(|&part| self.shape(part)) {
            let fits = other.len() == first.len()
                && (0..first.len()).all(|index| index == axis || other[index] == first[index]);
            self.require(fits, || {
                format!("cannot concatenate the shapes {first:?} and {other:?} along axis {axis}")
            })?;
            joined[axis] += other[axis];
        }
        if let [only] = parts {
            return Ok(*only);
        }
        Ok(self.apply(Concatenate { axis, rows: count(&first[..axis]) }, parts, &joined))
    }

    /// The positions `kept` along `axis`.
    pub fn slice(&mut self, x: Value, axis: usize, kept: Range<usize>) -> Result<Value> {
        let mut shape = self.shape(x);
        self.require_axis(&shape, axis)?;
        self.require(!kept.is_empty() && kept.end <= shape[axis], || {
            format!("cannot take {kept:?} along axis {axis} of {shape:?}")
        })?;
        let len = std::mem::replace(&mut shape[axis], kept.len());
        if kept.len() == len {
            return Ok(x);
        }
        Ok(self.apply(Slice { axis, kept, len, inner: count(&shape[axis + 1..]) }, &[x], &shape))
    }

    /// Adds this many zeros before and after, along `axis`.
    pub fn pad(&mut self, x: Value, axis: usize, zeros: [usize; 2]) -> Result<Value> {
        let mut shape = self.shape(x);
        self.require_axis(&shape, axis)?;
        let [before, after] = zeros.map(|len| {
            shape[axis] = len;
            (len > 0).then(|| self.constant(&shape, 0.0))
        });
        self.concatenate(&[before, Some(x), after].into_iter().flatten().collect::<Vec<_>>(), axis)
    }

    /// Reorders the axes: axis `i` of the result is axis `order[i]` of `x`.
    pub fn permute(&mut self, x: Value, order: &[usize]) -> Result<Value> {
        let from = self.shape(x);
        let fits = !order.is_empty()
            && order.len() == from.len()
            && (0..from.len()).all(|axis| order.contains(&axis));
        self.require(fits, || format!("{order:?} is no order of the axes of {from:?}"))?;
        let (shape, strides): (Vec<_>, _) =
            order.iter().map(|&axis| (from[axis], count(&from[axis + 1..]))).unzip();
        Ok(self.apply(Permute { order: order.to_vec(), shape: shape.clone(), strides }, &[x], &shape))
    }

    fn require_axis(&self, shape: &[usize], axis: usize) -> Result<()> {
        self.require(axis < shape.len(), || format!("{shape:?} has no axis {axis}"))
    }
}
