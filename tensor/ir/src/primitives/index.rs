//! Operations that take or give positions along an axis.

use serde::{Deserialize, Serialize};

use crate::op::{Inferred, operands};
use crate::{Backward, DType, Definition, Gradients, Graph, Result, Type, Value};

/// `[x, indices]`: PyTorch's `gather` along this axis. An index outside it, negative ones too, gives zero.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Gather(pub usize);

impl Definition for Gather {
    fn name(&self) -> &'static str {
        "gather"
    }

    fn infer(&self, inputs: &[&Type]) -> Inferred {
        let ([x, indices], axis) = (operands(inputs)?, self.0);
        x.require_axis(axis)?;
        let output = x.resized(axis, indices.require(DType::I32)?.require_axis(axis)?);
        let (from, by) = (&x.shape, &indices.shape);
        require!(
            output.shape == *by,
            "cannot gather from {from:?} along axis {axis} by indices of shape {by:?}"
        );
        Ok(vec![output])
    }

    fn gradient(&self, graph: &mut Graph, node: &Backward) -> Result<Gradients> {
        let len = graph.shape(node.inputs[0])[self.0];
        node.each(|_| graph.scatter_add(node.upstream, self.0, node.inputs[1], len))
    }
}

/// `[terms, indices]`: adds each term, in order, at its index in zeros. An index outside them drops its term.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ScatterAdd {
    /// The axis that the indices count along.
    pub axis: usize,
    /// Its length in the output.
    pub len: usize,
}

impl Definition for ScatterAdd {
    fn name(&self) -> &'static str {
        "scatter add"
    }

    fn infer(&self, inputs: &[&Type]) -> Inferred {
        let [terms, indices] = operands(inputs)?;
        let (from, by) = (&terms.shape, &indices.require(DType::I32)?.shape);
        require!(from == by, "cannot scatter terms of shape {from:?} by indices of shape {by:?}");
        require!(terms.dtype != DType::Bool, "`scatter add` does not take bool; cast it first");
        terms.require_axis(self.axis).map(|_| vec![terms.resized(self.axis, self.len)])
    }

    fn gradient(&self, graph: &mut Graph, node: &Backward) -> Result<Gradients> {
        node.each(|_| graph.gather(node.upstream, self.axis, node.inputs[1]))
    }
}

/// `[x] -> [values, indices]`: the largest along an axis, in descending order. NaN is above all, and of equals the
/// first comes first.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TopK {
    /// The axis.
    pub axis: usize,
    /// How many.
    pub k: usize,
}

impl Definition for TopK {
    fn name(&self) -> &'static str {
        "top k"
    }

    fn infer(&self, inputs: &[&Type]) -> Inferred {
        let ([x], Self { axis, k }) = (operands(inputs)?, self.clone());
        require!(k <= x.require_axis(axis)?, "cannot take the top {k} along axis {axis} of {:?}", x.shape);
        let values = x.resized(axis, k);
        Ok(vec![values.clone(), Type { dtype: DType::I32, ..values }])
    }

    fn gradient(&self, graph: &mut Graph, node: &Backward) -> Result<Gradients> {
        let len = graph.shape(node.inputs[0])[self.axis];
        node.each(|_| graph.scatter_add(node.upstream, self.axis, node.outputs[1], len))
    }
}

impl Graph {
    /// PyTorch's `gather`. The other axes of `indices` broadcast to those of `x`. An index outside `x` gives zero.
    pub fn gather(&mut self, x: Value, axis: usize, indices: Value) -> Result<Value> {
        let (mut shape, given) = (self.shape(x), self.shape(indices));
        if axis >= shape.len() || given.len() != shape.len() {
            return self.push(Gather(axis), &[x, indices]);
        }
        shape[axis] = given[axis];
        let indices = self.broadcast(indices, &shape)?;
        self.push(Gather(axis), &[x, indices])
    }

    /// Adds each of `terms` at its index along `axis`, in zeros of which that axis has `len`.
    pub fn scatter_add(&mut self, terms: Value, axis: usize, indices: Value, len: usize) -> Result<Value> {
        let indices = self.broadcast(indices, &self.shape(terms))?;
        self.push(ScatterAdd { axis, len }, &[terms, indices])
    }

    /// The `k` largest values along `axis` in descending order, and their indices.
    pub fn top_k(&mut self, x: Value, axis: usize, k: usize) -> Result<[Value; 2]> {
        self.push_many(TopK { axis, k }, &[x]).map(|outputs| [outputs[0], outputs[1]])
    }

    /// One more axis of `classes` numbers: 1 at each label and 0 elsewhere. A label that is no class has no 1.
    pub fn one_hot(&mut self, labels: Value, classes: usize) -> Result<Value> {
        let (labels, all) = (self.unsqueeze(labels, self.shape(labels).len())?, self.iota(classes));
        let hits = self.equal(labels, all)?;
        self.cast(hits, DType::F32)
    }
}
