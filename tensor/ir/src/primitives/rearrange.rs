//! Operations that only move elements.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::op::{Inferred, operands};
use crate::view::joint_shape;
use crate::{Backward, Definition, Gradients, Graph, Layout, Result, Rows, Scalar, Type, Value, View, count};

/// The input, through which no gradient flows. It costs nothing.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StopGradient;

impl Definition for StopGradient {
    fn name(&self) -> &'static str {
        "stop gradient"
    }

    fn infer(&self, inputs: &[&Type]) -> Inferred {
        operands(inputs).map(|[x]| vec![x.clone()])
    }

    fn gradient(&self, _: &mut Graph, _: &Backward) -> Result<Gradients> {
        Ok(Vec::new())
    }

    fn rows(&self, _: &[&Type]) -> Rows {
        Rows::Kept
    }
}

/// The same memory in another shape. It costs nothing.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Reshape {
    /// The new shape.
    pub shape: Vec<usize>,
    /// The layout that the memory is now taken to have.
    #[serde(skip)]
    pub layout: Layout,
}

impl Definition for Reshape {
    fn name(&self) -> &'static str {
        "reshape"
    }

    fn infer(&self, inputs: &[&Type]) -> Inferred {
        let [x] = operands(inputs)?;
        let output = Type { layout: self.layout, ..Type::new(x.dtype, &self.shape) };
        require!(output.stored_len() == x.stored_len(), "cannot reshape {:?} to {:?}", x.shape, self.shape);
        Ok(vec![output])
    }

    fn gradient(&self, graph: &mut Graph, node: &Backward) -> Result<Gradients> {
        node.each(|_| graph.reshape_like(node.upstream, node.inputs[0]))
    }

    fn rows(&self, inputs: &[&Type]) -> Rows {
        keeps_tokens(&inputs[0].shape, &self.shape)
    }
}

fn keeps_tokens(from: &[usize], to: &[usize]) -> Rows {
    if from == to || from.len() > 1 && to.starts_with(&from[..2]) { Rows::Kept } else { Rows::Placed }
}

/// The input, repeated to fill this shape.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Broadcast(Vec<usize>);

impl Definition for Broadcast {
    fn name(&self) -> &'static str {
        "broadcast"
    }

    fn infer(&self, inputs: &[&Type]) -> Inferred {
        let ([x], shape) = (operands(inputs)?, &self.0);
        require!(
            joint_shape(&x.shape, shape).as_ref() == Some(shape),
            "cannot broadcast {:?} to {shape:?}",
            x.shape
        );
        Ok(vec![Type::new(x.dtype, shape)])
    }

    fn gradient(&self, graph: &mut Graph, node: &Backward) -> Result<Gradients> {
        node.each(|_| graph.sum_to(node.upstream, &graph.shape(node.inputs[0])))
    }

    fn rows(&self, inputs: &[&Type]) -> Rows {
        if inputs[0].shape.len() == self.0.len() {
            keeps_tokens(&inputs[0].shape, &self.0)
        } else {
            Rows::Placed
        }
    }

    fn treats_examples_apart(&self) -> bool {
        true
    }

    fn view(&self, input: &Type) -> Option<View> {
        Some(View::broadcast(&input.shape, &self.0))
    }
}

/// Axis `i` of the output is the input's axis at position `i` of this list.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Permute(pub Vec<usize>);

impl Definition for Permute {
    fn name(&self) -> &'static str {
        "permute"
    }

    fn infer(&self, inputs: &[&Type]) -> Inferred {
        let ([Type { dtype, shape, .. }], order) = (operands(inputs)?, &self.0);
        let fits = order.len() == shape.len() && (0..shape.len()).all(|axis| order.contains(&axis));
        require!(fits, "{order:?} is no order of the axes of {shape:?}");
        Ok(vec![Type::new(*dtype, &Vec::from_iter(order.iter().map(|&axis| shape[axis])))])
    }

    fn gradient(&self, graph: &mut Graph, node: &Backward) -> Result<Gradients> {
        let mut inverse = self.0.clone();
        self.0.iter().enumerate().for_each(|(to, &from)| inverse[from] = to);
        node.each(|_| graph.permute(node.upstream, &inverse))
    }

    fn treats_examples_apart(&self) -> bool {
        self.0.first() == Some(&0)
    }

    fn view(&self, input: &Type) -> Option<View> {
        let axes = View::dense_axes(&input.shape);
        Some(View::new(0, self.0.iter().map(|&axis| axes[axis])))
    }
}

/// Python's `start:end:step` along one axis.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Slice {
    /// The axis.
    pub axis: usize,
    /// The first position.
    pub start: usize,
    /// The position before which it stops.
    pub end: usize,
    /// The distance between two positions.
    pub step: usize,
}

impl Slice {
    fn len(&self) -> usize {
        (self.end - self.start).div_ceil(self.step)
    }
}

impl Definition for Slice {
    fn name(&self) -> &'static str {
        "slice"
    }

    fn infer(&self, inputs: &[&Type]) -> Inferred {
        let ([x], Self { axis, start, end, step }) = (operands(inputs)?, self.clone());
        let len = x.require_axis(axis)?;
        require!(start < end && end <= len, "cannot take {start}..{end} along axis {axis} of {:?}", x.shape);
        require!((1..=len).contains(&step), "cannot take steps of {step} along axis {axis} of {:?}", x.shape);
        Ok(vec![x.resized(axis, self.len())])
    }

    fn gradient(&self, graph: &mut Graph, node: &Backward) -> Result<Gradients> {
        let Self { axis, start, step, .. } = *self;
        let after = graph.shape(node.inputs[0])[axis] - start - (self.len() - 1) * step - 1;
        let pad = Pad { axis, before: start, after, interior: step - 1, value: Scalar(0.0) };
        node.each(|_| graph.push(pad.clone(), &[node.upstream]))
    }

    fn treats_examples_apart(&self) -> bool {
        self.axis > 0
    }

    fn view(&self, input: &Type) -> Option<View> {
        let mut axes = View::dense_axes(&input.shape);
        let stride = axes[self.axis].1;
        axes[self.axis] = (self.len(), stride * self.step.cast_signed());
        Some(View::new(self.start * stride.cast_unsigned(), axes))
    }
}

/// Reverses this axis.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Flip(pub usize);

impl Definition for Flip {
    fn name(&self) -> &'static str {
        "flip"
    }

    fn infer(&self, inputs: &[&Type]) -> Inferred {
        let [x] = operands(inputs)?;
        x.require_axis(self.0).map(|_| vec![x.clone()])
    }

    fn gradient(&self, graph: &mut Graph, node: &Backward) -> Result<Gradients> {
        node.each(|_| graph.flip(node.upstream, self.0))
    }

    fn treats_examples_apart(&self) -> bool {
        self.0 > 0
    }

    fn view(&self, input: &Type) -> Option<View> {
        let mut axes = View::dense_axes(&input.shape);
        let (len, stride) = axes[self.0];
        axes[self.0].1 = -stride;
        Some(View::new((len - 1) * stride.cast_unsigned(), axes))
    }
}

/// Adds positions of one value along an axis.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Pad {
    /// The axis.
    pub axis: usize,
    /// How many come before the first of the input's.
    pub before: usize,
    /// How many come after the last.
    pub after: usize,
    /// How many come between any two.
    #[serde(default)]
    pub interior: usize,
    /// The value.
    #[serde(default)]
    pub value: Scalar,
}

impl Definition for Pad {
    fn name(&self) -> &'static str {
        "pad"
    }

    fn infer(&self, inputs: &[&Type]) -> Inferred {
        let [x] = operands(inputs)?;
        let len = x.require_axis(self.axis)?;
        require!(self.interior < 1 << 31, "cannot put {} positions between two", self.interior);
        let added = [self.before, self.after, len.saturating_sub(1).saturating_mul(self.interior)];
        Ok(vec![x.resized(self.axis, added.into_iter().fold(len, usize::saturating_add))])
    }

    fn gradient(&self, graph: &mut Graph, node: &Backward) -> Result<Gradients> {
        let kept = self.before..graph.shape(node.upstream)[self.axis] - self.after;
        node.each(|_| graph.slice_by(node.upstream, self.axis, kept.clone(), self.interior + 1))
    }

    fn treats_examples_apart(&self) -> bool {
        self.axis > 0
    }
}

/// Joins its inputs along this axis.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Concatenate(pub usize);

impl Definition for Concatenate {
    fn name(&self) -> &'static str {
        "concatenate"
    }

    fn infer(&self, inputs: &[&Type]) -> Inferred {
        let ((first, others), axis) =
            (inputs.split_first().ok_or("there is nothing to concatenate")?, self.0);
        let mut len = first.require_axis(axis)?;
        for other in others {
            let (a, b) = (&first.shape, &other.require(first.dtype)?.shape);
            let fits = a.len() == b.len() && (0..a.len()).all(|index| index == axis || a[index] == b[index]);
            require!(fits, "cannot concatenate the shapes {a:?} and {b:?} along axis {axis}");
            len = len.saturating_add(b[axis]);
        }
        Ok(vec![first.resized(axis, len)])
    }

    fn gradient(&self, graph: &mut Graph, node: &Backward) -> Result<Gradients> {
        let lens = Vec::from_iter(node.inputs.iter().map(|&input| graph.shape(input)[self.0]));
        node.each(|position| {
            let start = lens[..position].iter().sum();
            graph.slice(node.upstream, self.0, start..start + lens[position])
        })
    }

    fn treats_examples_apart(&self) -> bool {
        self.0 > 0
    }
}

impl Graph {
    /// `x`, through which no gradient flows.
    pub fn stop_gradient(&mut self, x: Value) -> Result<Value> {
        self.push(StopGradient, &[x])
    }

    /// The same elements in another shape. It costs nothing.
    pub fn reshape(&mut self, x: Value, shape: &[usize]) -> Result<Value> {
        self.push(Reshape { shape: shape.to_vec(), layout: Layout::Dense }, &[x])
    }

    /// The memory of `x` with the shape and layout of `like`.
    pub fn reshape_like(&mut self, x: Value, like: Value) -> Result<Value> {
        if self.type_of(x) == self.type_of(like) { Ok(x) } else { self.push(self.reshape_to(like), &[x]) }
    }

    pub(crate) fn reshape_to(&self, like: Value) -> Reshape {
        Reshape { shape: self.shape(like), layout: self.type_of(like).layout }
    }

    /// `x` with one more axis of length 1, at this position.
    pub fn unsqueeze(&mut self, x: Value, axis: usize) -> Result<Value> {
        let mut shape = self.shape(x);
        self.require(axis <= shape.len(), || format!("{shape:?} has no axis {axis}"))?;
        shape.insert(axis, 1);
        self.reshape(x, &shape)
    }

    /// `x`, repeated to fill `shape`.
    pub fn broadcast(&mut self, x: Value, shape: &[usize]) -> Result<Value> {
        if self.shape(x) == shape { Ok(x) } else { self.push(Broadcast(shape.to_vec()), &[x]) }
    }

    /// Reorders the axes: axis `i` of the result is axis `order[i]` of `x`.
    pub fn permute(&mut self, x: Value, order: &[usize]) -> Result<Value> {
        self.push(Permute(order.to_vec()), &[x])
    }

    /// The positions `kept` along `axis`.
    pub fn slice(&mut self, x: Value, axis: usize, kept: Range<usize>) -> Result<Value> {
        self.slice_by(x, axis, kept, 1)
    }

    /// Every `step`-th of the positions `kept` along `axis`.
    pub fn slice_by(&mut self, x: Value, axis: usize, kept: Range<usize>, step: usize) -> Result<Value> {
        if (kept.start, step) == (0, 1) && self.shape(x).get(axis) == Some(&kept.end) {
            return Ok(x);
        }
        let step = step.min(kept.len().max(1));
        self.push(Slice { axis, start: kept.start, end: kept.end, step }, &[x])
    }

    /// Reverses one axis.
    pub fn flip(&mut self, x: Value, axis: usize) -> Result<Value> {
        self.push(Flip(axis), &[x])
    }

    /// Adds this many zeros before and after, along `axis`.
    pub fn pad(&mut self, x: Value, axis: usize, zeros: [usize; 2]) -> Result<Value> {
        self.pad_with(x, axis, zeros, 0.0)
    }

    /// Adds this many of `value` before and after, along `axis`.
    pub fn pad_with(
        &mut self,
        x: Value,
        axis: usize,
        [before, after]: [usize; 2],
        value: f64,
    ) -> Result<Value> {
        if (before, after) == (0, 0) && axis < self.shape(x).len() {
            return Ok(x);
        }
        self.push(Pad { axis, before, after, interior: 0, value: Scalar(value) }, &[x])
    }

    /// Joins values along `axis`. Their other axes must agree.
    pub fn concatenate(&mut self, parts: &[Value], axis: usize) -> Result<Value> {
        match *parts {
            [only] if axis < self.shape(only).len() => Ok(only),
            _ => self.push(Concatenate(axis), parts),
        }
    }

    /// `x` as `[rows, width]`.
    pub(crate) fn flatten_rows(&mut self, x: Value) -> Result<Value> {
        let shape = self.shape(x);
        self.reshape(x, &[count(&shape[..shape.len().saturating_sub(1)]), self.width(x)])
    }
}
