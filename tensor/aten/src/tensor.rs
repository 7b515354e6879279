//! A value as PyTorch sees it, which need not be how it lies.

use engine_ir::{DType, Graph, Result, Value, count};

/// A value of a graph, with its axes in any order and some of them repeated.
#[derive(Clone, Debug)]
pub struct Tensor {
    /// Its elements. It may have any shape with that many, so that a chain of reshapes leaves no trace.
    pub(crate) value: Value,
    /// The length of each axis in PyTorch.
    pub shape: Vec<usize>,
    /// The same in `value`: 1 where it repeats.
    held: Vec<usize>,
    /// The axes from the outermost in `value` to the innermost.
    order: Vec<usize>,
}

/// The axes of a row-major tensor.
pub(crate) fn in_order(rank: usize) -> Vec<usize> {
    (0..rank).collect()
}

/// The axes of a channels-last tensor.
pub(crate) fn channels_last(rank: usize) -> Vec<usize> {
    [0].into_iter().chain(2..rank).chain([1]).collect()
}

pub(crate) fn pick(lens: &[usize], axes: &[usize]) -> Vec<usize> {
    axes.iter().map(|&axis| lens[axis]).collect()
}

/// `value` in `shape`, with no node if it has that.
pub(crate) fn shaped(graph: &mut Graph, value: Value, shape: &[usize]) -> Result<Value> {
    if graph.shape(value) == shape { Ok(value) } else { graph.reshape(value, shape) }
}

impl Tensor {
    /// A value as it is.
    pub fn new(graph: &Graph, value: Value) -> Self {
        Self::lying(value, &graph.shape(value), &in_order(graph.shape(value).len()))
    }

    /// A value that is `[examples, ..., channels]`, as PyTorch's `[examples, channels, ...]`.
    pub fn from_channels_last(graph: &Graph, value: Value) -> Self {
        Self::lying(value, &graph.shape(value), &channels_last(graph.shape(value).len()))
    }

    /// A value whose axes, of the lengths `lens`, are those in `order`.
    pub(crate) fn lying(value: Value, lens: &[usize], order: &[usize]) -> Self {
        let mut shape = vec![0; order.len()];
        order.iter().zip(lens).for_each(|(&axis, &len)| shape[axis] = len);
        Self { value, held: shape.clone(), shape, order: order.to_vec() }
    }

    /// One number throughout. It may be empty.
    pub(crate) fn full(graph: &mut Graph, dtype: DType, shape: &[usize], number: f64) -> Self {
        let (value, rank) = (graph.full(dtype, &[], number), shape.len());
        Self { value, shape: shape.to_vec(), held: vec![1; rank], order: in_order(rank) }
    }

    /// As a value of its own shape.
    pub fn to_value(&self, graph: &mut Graph) -> Result<Value> {
        self.laid_out(graph, &in_order(self.rank()))
    }

    /// As a value with its second axis last.
    pub fn to_channels_last(&self, graph: &mut Graph) -> Result<Value> {
        self.laid_out(graph, &channels_last(self.rank()))
    }

    pub(crate) fn rank(&self) -> usize {
        self.shape.len()
    }

    pub(crate) fn len(&self) -> usize {
        count(&self.shape)
    }

    pub(crate) fn held(&self) -> &[usize] {
        &self.held
    }

    pub(crate) fn order(&self) -> &[usize] {
        &self.order
    }

    /// Whether its elements are already in this order of axes.
    pub(crate) fn lies_in(&self, order: &[usize]) -> bool {
        let matters = |axis: &&usize| self.held[**axis] > 1;
        self.order.iter().filter(matters).eq(order.iter().filter(matters))
    }

    /// The value that has its elements, in whatever order.
    pub fn elements(&self) -> Value {
        self.value
    }

    /// The same with other elements.
    pub fn with(&self, value: Value) -> Self {
        Self { value, ..self.clone() }
    }

    /// The same with its elements in this order, and none repeated that were not.
    pub(crate) fn reordered(&self, graph: &mut Graph, order: &[usize]) -> Result<Self> {
        let mut value = self.value;
        if !self.lies_in(order) {
            let positions = Vec::from_iter(order.iter().map(|&axis| self.position(axis)));
            value = self.stored(graph).and_then(|stored| graph.permute(stored, &positions))?;
        }
        Ok(Self { value, order: order.to_vec(), ..self.clone() })
    }

    /// The same with every position of these axes held.
    pub(crate) fn spread(&self, graph: &mut Graph, axes: &[usize]) -> Result<Self> {
        let mut spread = self.clone();
        axes.iter().for_each(|&axis| spread.held[axis] = self.shape[axis]);
        if spread.held != self.held {
            let stored = self.stored(graph)?;
            spread.value = graph.broadcast(stored, &pick(&spread.held, &self.order))?;
        }
        Ok(spread)
    }

    /// With all its elements, in this order.
    pub(crate) fn dense(&self, graph: &mut Graph, order: &[usize]) -> Result<Self> {
        self.reordered(graph, order)?.spread(graph, order)
    }

    /// As a value whose axes are those in `order`.
    pub(crate) fn laid_out(&self, graph: &mut Graph, order: &[usize]) -> Result<Value> {
        self.dense(graph, order)?.stored(graph)
    }

    /// As a value with an axis for each of its own, as they lie.
    pub(crate) fn stored(&self, graph: &mut Graph) -> Result<Value> {
        shaped(graph, self.value, &pick(&self.held, &self.order))
    }

    /// Where an axis is among those that are [stored](Self::stored).
    pub(crate) fn position(&self, axis: usize) -> usize {
        self.order.iter().position(|&own| own == axis).expect("each axis lies somewhere")
    }

    pub(crate) fn cast(&self, graph: &mut Graph, dtype: DType) -> Result<Self> {
        graph.cast(self.value, dtype).map(|value| self.with(value))
    }

    pub(crate) fn permute(&self, axes: &[usize]) -> Self {
        let new = |old: &usize| axes.iter().position(|axis| axis == old).expect("it is an order of the axes");
        let order = self.order.iter().map(new).collect();
        Self { value: self.value, shape: pick(&self.shape, axes), held: pick(&self.held, axes), order }
    }

    /// With the axis `from` at the position `to`.
    pub(crate) fn moved(&self, from: usize, to: usize) -> Self {
        let mut axes = in_order(self.rank());
        axes.remove(from);
        axes.insert(to, from);
        self.permute(&axes)
    }

    /// With axes of length 1 in front, up to this many in all.
    pub(crate) fn with_rank(&self, rank: usize) -> Self {
        let added = rank.saturating_sub(self.rank());
        let [shape, held] = [&self.shape, &self.held].map(|lens| [&vec![1; added], &lens[..]].concat());
        let order = (0..added).chain(self.order.iter().map(|axis| axis + added)).collect();
        Self { value: self.value, shape, held, order }
    }

    pub(crate) fn expand(&self, graph: &Graph, shape: &[usize]) -> Result<Self> {
        let own = self.with_rank(shape.len());
        let fits = own.rank() == shape.len()
            && own.held.iter().zip(shape).all(|(&held, &len)| held == len || held == 1);
        graph.require(fits, || format!("cannot expand {:?} to {shape:?}", self.shape))?;
        Ok(Self { shape: shape.to_vec(), ..own })
    }

    pub(crate) fn reshape(&self, graph: &mut Graph, shape: &[usize]) -> Result<Self> {
        graph.require(count(shape) == self.len(), || {
            format!("cannot reshape {:?} to {shape:?}", self.shape)
        })?;
        match self.viewed(shape) {
            Some(view) => Ok(view),
            None => Ok(Self::lying(
                self.dense(graph, &in_order(self.rank()))?.value,
                shape,
                &in_order(shape.len()),
            )),
        }
    }

    /// In another shape, if the axes that this joins or splits are neighbours in `value` too.
    fn viewed(&self, shape: &[usize]) -> Option<Self> {
        let long = |lens: &[usize]| Vec::from_iter((0..lens.len()).filter(|&axis| lens[axis] != 1));
        let (mut old, mut new) = (long(&self.shape).into_iter(), long(shape).into_iter());
        let lying = Vec::from_iter(self.order.iter().copied().filter(|&axis| self.held[axis] > 1));
        let (mut held, mut groups) = (vec![1; shape.len()], Vec::new());
        while let Some(first) = old.next() {
            let (mut from, mut to) = (vec![first], vec![new.next()?]);
            loop {
                match count(&pick(&self.shape, &from)).cmp(&count(&pick(shape, &to))) {
                    std::cmp::Ordering::Less => from.push(old.next()?),
                    std::cmp::Ordering::Greater => to.push(new.next()?),
                    std::cmp::Ordering::Equal => break,
                }
            }
            if from.iter().any(|&axis| self.held[axis] > 1) {
                lying.windows(from.len()).find(|run| *run == from)?;
                to.iter().for_each(|&axis| held[axis] = shape[axis]);
            }
            groups.push((self.position(first), to));
        }
        groups.sort();
        let mut order = Vec::from_iter(groups.into_iter().flat_map(|(_, axes)| axes));
        for axis in (0..shape.len()).filter(|&axis| shape[axis] == 1) {
            let before = order.iter().position(|&other| other + 1 == axis);
            order.insert(before.map_or(0, |position| position + 1), axis);
        }
        Some(Self { value: self.value, shape: shape.to_vec(), held, order })
    }

    /// Applies an operation on one axis, which is told where that lies, and may change its length.
    pub(crate) fn along(
        &self,
        graph: &mut Graph,
        axis: usize,
        apply: impl FnOnce(&mut Graph, Value, usize) -> Result<Value>,
    ) -> Result<Self> {
        let (own, position) = (self.spread(graph, &[axis])?, self.position(axis));
        let value = own.stored(graph).and_then(|stored| apply(graph, stored, position))?;
        Ok(own.resized(value, axis, graph.shape(value)[position]))
    }

    /// Applies an operation on rows, which are made of `axis`. The others keep their order.
    pub(crate) fn by_rows(
        &self,
        graph: &mut Graph,
        axis: usize,
        apply: impl FnOnce(&mut Graph, Value) -> Result<Value>,
    ) -> Result<Self> {
        let order = Vec::from_iter(self.order.iter().copied().filter(|&own| own != axis).chain([axis]));
        let own = self.dense(graph, &order)?;
        let has_rows = graph.shape(own.value).last() == Some(&self.shape[axis]);
        let rows = if has_rows { own.value } else { own.stored(graph)? };
        let value = apply(graph, rows)?;
        Ok(own.resized(value, axis, graph.width(value)))
    }

    pub(crate) fn resized(mut self, value: Value, axis: usize, len: usize) -> Self {
        (self.value, self.shape[axis], self.held[axis]) = (value, len, len);
        self
    }

    /// With every position held that one of `others`, of the same rank, holds.
    pub(crate) fn holding(&self, value: Value, others: &[Self]) -> Self {
        let longest = |lens: fn(&Self) -> &Vec<usize>| {
            Vec::from_iter(
                (0..self.rank()).map(|axis| others.iter().map(|it| lens(it)[axis]).max().unwrap_or(1)),
            )
        };
        Self {
            value,
            shape: longest(|it| &it.shape),
            held: longest(|it| &it.held),
            order: self.order.clone(),
        }
    }

    /// Every `step`-th of the positions `kept` along `axis`.
    pub fn slice(
        &self,
        graph: &mut Graph,
        axis: usize,
        kept: std::ops::Range<usize>,
        step: usize,
    ) -> Result<Self> {
        let len = kept.len().div_ceil(step.max(1));
        if self.held[axis] == 1 || len == self.shape[axis] {
            let mut same = self.clone();
            same.shape[axis] = len;
            return Ok(same);
        }
        self.along(graph, axis, |graph, x, axis| graph.slice_by(x, axis, kept, step))
    }

    /// Adds this many of `number` before and after, along `axis`.
    pub fn pad(&self, graph: &mut Graph, axis: usize, added: [usize; 2], number: f64) -> Result<Self> {
        if added == [0, 0] {
            return Ok(self.clone());
        }
        self.along(graph, axis, |graph, x, axis| graph.pad_with(x, axis, added, number))
    }

    /// They lie as the largest does.
    pub(crate) fn concatenate(graph: &mut Graph, parts: &[Self], axis: usize) -> Result<Self> {
        let largest = parts.iter().rev().max_by_key(|part| count(&part.held));
        let order =
            largest.filter(|it| axis < it.rank() && parts.iter().all(|part| part.rank() == it.rank()));
        let order = order.ok_or_else(|| graph.error("these tensors cannot be concatenated"))?.order.clone();
        let values = parts.iter().map(|part| part.laid_out(graph, &order)).collect::<Result<Vec<_>>>()?;
        let joined = graph
            .concatenate(&values, order.iter().position(|&own| own == axis).expect("it has the axis"))?;
        Ok(Self::lying(joined, &graph.shape(joined), &order))
    }
}
