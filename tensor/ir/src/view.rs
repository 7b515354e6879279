//! Strided views, to which slices, permutations, flips and broadcasts all come down.

use crate::count;

/// Where in an input each element of a dense output lies.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct View {
    /// The place of the first.
    pub first: usize,
    /// The length and the stride of each axis, outermost first. There is one at least, and no two could be joined.
    pub axes: Vec<(usize, isize)>,
}

impl View {
    /// With as few axes as give the same order.
    pub fn new(first: usize, given: impl IntoIterator<Item = (usize, isize)>) -> Self {
        let mut axes: Vec<(usize, isize)> = Vec::new();
        for (len, stride) in given.into_iter().filter(|(len, _)| *len != 1) {
            let outer = axes.pop_if(|outer| outer.1 == stride * len.cast_signed());
            axes.push((outer.map_or(len, |outer| outer.0 * len), stride));
        }
        axes.extend(axes.is_empty().then_some((1, 1)));
        Self { first, axes }
    }

    /// The axes of a dense tensor.
    pub fn dense_axes(shape: &[usize]) -> Vec<(usize, isize)> {
        (0..shape.len()).map(|axis| (shape[axis], count(&shape[axis + 1..]).cast_signed())).collect()
    }

    /// A tensor of shape `from`, repeated to fill the shape `to`.
    pub fn broadcast(from: &[usize], to: &[usize]) -> Self {
        let added = std::iter::repeat_n((1, 0), to.len() - from.len());
        let axes = added.chain(Self::dense_axes(from)).zip(to);
        Self::new(0, axes.map(|((len, stride), &to)| (to, if len == to { stride } else { 0 })))
    }

    /// Whether it is the input as that stands.
    pub fn is_dense(&self) -> bool {
        matches!(self.axes[..], [(_, 1)]) && self.first == 0
    }

    /// The place of the element at `index`.
    pub fn place(&self, mut index: usize) -> usize {
        let mut place = self.first;
        for &(len, stride) in self.axes[1..].iter().rev() {
            place = place.wrapping_add_signed((index % len).cast_signed() * stride);
            index /= len;
        }
        place.wrapping_add_signed(index.cast_signed() * self.axes[0].1)
    }
}

/// The shape to which NumPy would broadcast the two, if it would.
pub(crate) fn joint_shape(a: &[usize], b: &[usize]) -> Option<Vec<usize>> {
    let (long, short) = if a.len() < b.len() { (b, a) } else { (a, b) };
    let short = std::iter::repeat_n(&1, long.len() - short.len()).chain(short);
    let joint = |(&a, &b)| (a == b || b == 1).then_some(a).or((a == 1).then_some(b));
    long.iter().zip(short).map(joint).collect()
}
