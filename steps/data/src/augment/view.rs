use super::Colour;
use engine_random::Key;

/// How one example is seen.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct View {
    /// The height and width of the output.
    pub size: [usize; 2],
    /// Where the output's rows and columns lie in the image, which is of the same size.
    pub axes: [Axis; 2],
    /// A change of colours.
    pub colour: Option<Colour>,
    /// Another example to mix in.
    pub mix: Option<Mix>,
}

impl View {
    /// The image as it is.
    pub fn plain(size: [usize; 2]) -> Self {
        Self { size, axes: [Axis { start: 0.0, step: 1.0 }; 2], colour: None, mix: None }
    }

    /// Narrows the view on one axis, 0 for rows and 1 for columns, to `length` pixels from `start`.
    ///
    /// A negative length flips. What lies outside the image is black, and ignored in a mask.
    pub fn crop(&mut self, axis: usize, start: f32, length: f32) {
        self.axes[axis] = Axis { start, step: length / self.size[axis] as f32 }.within(self.axes[axis]);
    }

    pub(crate) fn is_plain(&self) -> bool {
        self.axes == Self::plain(self.size).axes && self.colour.is_none()
    }
}

/// Output pixel `i` covers the image from `start + i * step` to the next.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Axis {
    /// In pixels of the image.
    pub start: f32,
    /// Pixels of the image for each pixel of the output.
    pub step: f32,
}

impl Axis {
    /// This axis, over an image that is itself seen through `outer`.
    pub(crate) fn within(self, outer: Self) -> Self {
        Self { start: outer.start + outer.step * self.start, step: outer.step * self.step }
    }

    /// The middle of an output pixel, if it is inside an image of `size` pixels.
    #[inline]
    pub(crate) fn centre(self, index: usize, size: usize) -> Option<f32> {
        Some(self.start + self.step * (index as f32 + 0.5))
            .filter(|&centre| centre >= 0.0 && centre < size as f32)
    }
}

/// A second example in the same image.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Mix {
    /// Draws the second example.
    pub partner: Key,
    /// The share of the first example in the target.
    pub weight: f32,
    /// Where the second replaces the first. Without a patch, the two are blended by `weight`.
    pub patch: Option<Patch>,
}

/// Rows `top..bottom` and columns `left..right` of the output.
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(missing_docs)]
pub struct Patch {
    pub top: usize,
    pub bottom: usize,
    pub left: usize,
    pub right: usize,
}

impl Patch {
    pub(crate) fn whole([height, width]: [usize; 2]) -> Self {
        Self { top: 0, bottom: height, left: 0, right: width }
    }
}
