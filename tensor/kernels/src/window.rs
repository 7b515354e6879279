//! A window that slides over channels-last images.

use std::ops::Range;

/// The geometry of a convolution or a pooling. Pairs are height, then width.
#[derive(Clone, Copy, Debug)]
pub struct Window {
    /// The number of images.
    pub examples: usize,
    /// The size of each, before padding.
    pub input: [usize; 2],
    /// The size of the window, which fits in the padded image.
    pub kernel: [usize; 2],
    /// How far it moves.
    pub stride: [usize; 2],
    /// The border added on each side.
    pub padding: [usize; 2],
}

/// For one pixel, the pixels on the other side of the window that it is tied to, as a rectangle.
pub(crate) struct Ties {
    count: [usize; 2],
    pixel: usize,
    pixels_per_row: usize,
    tap: usize,
    /// Wrapping steps, since taps descend when pixels ascend on the way back.
    tap_steps: [usize; 2],
}

impl Ties {
    /// Folds `(tap, pixel)` over the rectangle, row by row.
    #[inline(always)]
    pub fn fold<T>(&self, mut value: T, mut step: impl FnMut(T, usize, usize) -> T) -> T {
        let (mut row_tap, mut row_pixel) = (self.tap, self.pixel);
        for _ in 0..self.count[0] {
            let mut tap = row_tap;
            for pixel in row_pixel..row_pixel + self.count[1] {
                value = step(value, tap, pixel);
                tap = tap.wrapping_add(self.tap_steps[1]);
            }
            (row_tap, row_pixel) = (row_tap.wrapping_add(self.tap_steps[0]), row_pixel + self.pixels_per_row);
        }
        value
    }
}

/// Along one axis: the tied positions, and the tap of the first.
type Span = (Range<usize>, usize);

impl Window {
    /// The number of positions of the window.
    pub fn output(&self) -> [usize; 2] {
        [0, 1].map(|axis| {
            (self.input[axis] + 2 * self.padding[axis] - self.kernel[axis]) / self.stride[axis] + 1
        })
    }

    /// The number of pixels in the window.
    pub fn taps(&self) -> usize {
        self.kernel[0] * self.kernel[1]
    }

    /// Calls `visit(pixel, ties)` with the inputs that each output pixel reads. `rows` counts on through
    /// the images, and `pixel` from its start.
    #[inline(always)]
    pub(crate) fn each_output(&self, rows: Range<usize>, visit: impl FnMut(usize, &Ties)) {
        self.each_either(false, rows, visit);
    }

    /// Like [`each_output`](Self::each_output), with the outputs that read each input pixel.
    #[inline(always)]
    pub(crate) fn each_input(&self, rows: Range<usize>, visit: impl FnMut(usize, &Ties)) {
        self.each_either(true, rows, visit);
    }

    fn inputs_of(&self, axis: usize, position: usize) -> Span {
        let (start, padding) = (position * self.stride[axis], self.padding[axis]);
        let end = (start + self.kernel[axis]).saturating_sub(padding).min(self.input[axis]);
        (start.saturating_sub(padding)..end, padding.saturating_sub(start))
    }

    fn outputs_of(&self, axis: usize, position: usize, outputs: usize) -> Span {
        let (padded, stride) = (position + self.padding[axis], self.stride[axis]);
        let first = (padded + 1).saturating_sub(self.kernel[axis]).div_ceil(stride);
        (first..(padded / stride + 1).min(outputs), padded.wrapping_sub(first * stride))
    }

    /// [`each_input`](Self::each_input) or else [`each_output`](Self::each_output).
    #[inline(always)]
    pub(crate) fn each_either(
        &self,
        of_input: bool,
        rows: Range<usize>,
        mut visit: impl FnMut(usize, &Ties),
    ) {
        let (own, other, tap_steps) = if of_input {
            let tap_steps = [self.stride[0] * self.kernel[1], self.stride[1]];
            (self.input, self.output(), tap_steps.map(usize::wrapping_neg))
        } else {
            (self.output(), self.input, [self.kernel[1], 1])
        };
        let span = |axis: usize, position: usize| match of_input {
            true => self.outputs_of(axis, position, other[axis]),
            false => self.inputs_of(axis, position),
        };
        // Spans take divisions, so each column's is worked out once, for a strip of columns at a time.
        const STRIP: usize = 64;
        for first in (0..own[1]).step_by(STRIP) {
            let width = STRIP.min(own[1] - first);
            let columns: [Span; STRIP] =
                std::array::from_fn(|x| if x < width { span(1, first + x) } else { (0..0, 0) });
            for (local, row) in rows.clone().enumerate() {
                let (ys, tap_y) = span(0, row % own[0]);
                let row_pixel = (row / own[0] * other[0] + ys.start) * other[1];
                for (x, (xs, tap_x)) in columns[..width].iter().enumerate() {
                    let tap = tap_y.wrapping_mul(self.kernel[1]).wrapping_add(*tap_x);
                    let ties = Ties {
                        count: [ys.len(), xs.len()],
                        pixel: row_pixel + xs.start,
                        pixels_per_row: other[1],
                        tap,
                        tap_steps,
                    };
                    visit(local * own[1] + first + x, &ties);
                }
            }
        }
    }
}
