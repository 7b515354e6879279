//! Operations that move elements without changing them.

use std::ops::Range;

use super::{Element, Tensor, integers, list};

impl<'m> Tensor<'m> {
    fn moved(self, name: &str, others: &[Self], attributes: &str, axes: &[usize]) -> Self {
        self.module.op(name, &[&[self], others].concat(), attributes, self.element().of(axes))
    }

    pub fn reshape(self, axes: &[usize]) -> Self {
        if self.axes() == axes { self } else { self.moved("reshape", &[], "", axes) }
    }

    pub fn flatten(self) -> Self {
        self.reshape(&[self.len()])
    }

    /// As in NumPy.
    pub fn broadcast(self, axes: &[usize]) -> Self {
        self.spread(axes, axes.len() - self.axes().len()..axes.len())
    }

    /// Repeats it to fill `axes`, among which its own have these `places`.
    pub fn spread(self, axes: &[usize], places: impl IntoIterator<Item = usize>) -> Self {
        if self.axes() == axes {
            return self;
        }
        self.moved("broadcast_in_dim", &[], &format!("broadcast_dimensions = {}", integers(places)), axes)
    }

    pub fn transpose(self, order: &[usize]) -> Self {
        let axes = self.axes();
        let axes = Vec::from_iter(order.iter().map(|&axis| axes[axis]));
        self.moved("transpose", &[], &format!("permutation = {}", integers(order)), &axes)
    }

    pub fn reverse(self, axes: &[usize]) -> Self {
        self.moved("reverse", &[], &format!("dimensions = {}", integers(axes)), &self.axes())
    }

    pub fn slice(self, axis: usize, range: Range<usize>) -> Self {
        self.slice_by(axis, range, 1)
    }

    pub fn slice_by(self, axis: usize, range: Range<usize>, step: usize) -> Self {
        let mut axes = self.axes();
        let [starts, steps] = [(range.start, 0), (step, 1)].map(|(own, usual)| self.along(axis, own, usual));
        axes[axis] = range.end;
        let attributes =
            format!("start_indices = {starts}, limit_indices = {}, strides = {steps}", integers(&axes));
        axes[axis] = range.len().div_ceil(step);
        self.moved("slice", &[], &attributes, &axes)
    }

    /// One element of a vector, as a scalar.
    pub fn at(self, index: usize) -> Self {
        self.slice(0, index..index + 1).reshape(&[])
    }

    /// Puts `value` before, after and between its elements along an axis.
    pub fn pad(self, axis: usize, amounts @ [before, after, between]: [usize; 3], value: Self) -> Self {
        let (mut axes, [low, high, interior]) = (self.axes(), amounts.map(|own| self.along(axis, own, 0)));
        axes[axis] += before + after + between * (axes[axis] - 1);
        let attributes =
            format!("edge_padding_low = {low}, edge_padding_high = {high}, interior_padding = {interior}");
        self.moved("pad", &[value], &attributes, &axes)
    }

    /// An attribute with a number for each axis.
    pub fn along(self, axis: usize, own: usize, usual: usize) -> String {
        integers((0..self.axes().len()).map(|other| if other == axis { own } else { usual }))
    }

    pub fn concatenate(parts: &[Self], axis: usize) -> Self {
        let mut axes = parts[0].axes();
        axes[axis] = parts.iter().map(|part| part.axes()[axis]).sum();
        parts[0].moved("concatenate", &parts[1..], &format!("dimension = {axis} : i64"), &axes)
    }

    /// The start of the row at `index`.
    fn corner(self, index: Self) -> Vec<Self> {
        let zero = self.module.scalar(Element::I32, 0.0);
        (0..self.axes().len()).map(|axis| if axis == 0 { index } else { zero }).collect()
    }

    /// What is at a position of the first axis that only the run knows.
    pub fn row(self, index: Self) -> Self {
        let axes = [&[1], &self.axes()[1..]].concat();
        let sizes = format!("slice_sizes = {}", integers(&axes));
        self.moved("dynamic_slice", &self.corner(index), &sizes, &axes).reshape(&axes[1..])
    }

    /// The same with `rows` in place of those from `index` on.
    pub fn with_rows(self, index: Self, rows: Self) -> Self {
        let axes = self.axes();
        let rows = rows.reshape(&[&[rows.len() / engine_ir::count(&axes[1..])], &axes[1..]].concat());
        self.moved("dynamic_update_slice", &[&[rows], &self.corner(index)[..]].concat(), "", &axes)
    }

    /// What is at each of `indices` along the first axis. An index outside that is clamped.
    pub fn take(self, indices: Self) -> Self {
        let (own, outer) = (self.axes(), indices.axes());
        let axes = [&outer, &own[1..]].concat();
        let attributes = format!(
            "dimension_numbers = #stablehlo.gather<offset_dims = [{}], collapsed_slice_dims = [0], \
             start_index_map = [0], index_vector_dim = {}>, slice_sizes = {}",
            list(outer.len()..axes.len()),
            outer.len(),
            integers([&[1], &own[1..]].concat()),
        );
        self.moved("gather", &[indices], &attributes, &axes)
    }
}
