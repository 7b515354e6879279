//! Max pooling, along the width and then the height. That picks the first of equal elements, as PyTorch does.
//!
//! XLA's own gradient of it is a scatter, which on a GPU is either slow or adds in any order.

use engine_ir::Pooling;

use crate::hlo::Tensor;

/// The windows along one axis.
struct Line<'m> {
    /// What each place of a window covers.
    taps: Vec<Tensor<'m>>,
    largest: Tensor<'m>,
    axis: usize,
    len: usize,
    window: Pooling,
}

impl<'m> Line<'m> {
    fn new(x: Tensor<'m>, axis: usize, window @ Pooling { size, stride, padding }: Pooling) -> Self {
        let (len, padded) = (x.axes()[axis], x.pad(axis, [padding, padding, 0], x.like(f64::NEG_INFINITY)));
        let reach = (len + 2 * padding - size) / stride * stride + 1;
        let taps = Vec::from_iter((0..size).map(|tap| padded.slice_by(axis, tap..tap + reach, stride)));
        let largest = taps.iter().copied().reduce(|a, b| a.binary("maximum", b)).expect("a window has a tap");
        Self { taps, largest, axis, len, window }
    }

    fn gradient(&self, upstream: Tensor<'m>) -> Tensor<'m> {
        let (&Self { axis, len, window: Pooling { size, stride, padding }, .. }, zero) =
            (self, upstream.like(0.0));
        let mut is_taken = None::<Tensor>;
        let shares = self.taps.iter().map(|tap| {
            let is_largest = tap.equals(self.largest);
            let wins = is_taken.map_or(is_largest, |is_taken| is_largest & !is_taken);
            is_taken = Some(is_taken.map_or(is_largest, |is_taken| is_largest | is_taken));
            upstream.masked(wins)
        });
        let (mut axes, full) = (upstream.axes(), len + 2 * padding);
        let padded = if size == stride {
            // Windows that do not overlap only need their shares interleaved.
            let apart = [&axes[..=axis], &[1], &axes[axis + 1..]].concat();
            let joined =
                Tensor::concatenate(&Vec::from_iter(shares.map(|share| share.reshape(&apart))), axis + 1);
            axes[axis] *= size;
            joined.reshape(&axes).pad(axis, [0, full - axes[axis], 0], zero)
        } else {
            let reach = (axes[axis] - 1) * stride + 1;
            let placed = shares
                .enumerate()
                .map(|(tap, share)| share.pad(axis, [tap, full - reach - tap, stride - 1], zero));
            placed.reduce(|a, b| a + b).expect("a window has a tap")
        };
        padded.slice(axis, padding..padding + len)
    }
}

pub fn max_pool(x: Tensor, window: Pooling) -> Tensor {
    Line::new(Line::new(x, 2, window).largest, 1, window).largest
}

pub fn gradient<'m>(x: Tensor<'m>, window: Pooling, upstream: Tensor<'m>) -> Tensor<'m> {
    let across = Line::new(x, 2, window);
    across.gradient(Line::new(across.largest, 1, window).gradient(upstream))
}
