//! Images with a border of zeros, and views of them as matrices.

use std::ops::Range;

use crate::Team;
use crate::buffer::Scratch;
use crate::map::WORK_PER_ELEMENT;
use crate::matmul::Axis;

/// An image's size and the border around it.
#[derive(Clone, Copy)]
pub(super) struct Frame {
    pub size: [usize; 2],
    pub channels: usize,
    pub before: [usize; 2],
    pub after: [usize; 2],
}

impl Frame {
    fn padded(&self, axis: usize) -> usize {
        self.before[axis] + self.size[axis] + self.after[axis]
    }

    pub fn row_len(&self) -> usize {
        self.padded(1) * self.channels
    }

    fn has_border(&self) -> bool {
        [self.before, self.after] != [[0; 2]; 2]
    }

    /// The scratch space that padding this many images takes.
    pub fn room(&self, examples: usize) -> usize {
        if self.has_border() { examples * self.padded(0) * self.row_len() } else { 0 }
    }

    /// The chosen images with their borders.
    pub fn pad<'a>(
        &self,
        team: &Team,
        images: &'a [f32],
        examples: Range<usize>,
        scratch: &'a mut Scratch,
    ) -> &'a [f32] {
        let (height, len) = (self.size[0], self.size[1] * self.channels);
        let images = &images[examples.start * height * len..examples.end * height * len];
        if !self.has_border() {
            return images;
        }
        let [padded] = scratch.pieces([self.room(examples.len())]);
        team.split(
            examples.len() * self.padded(0),
            padded.len() * WORK_PER_ELEMENT / 2,
            [&mut *padded],
            |rows, [padded]| {
                for (row, to) in rows.zip(padded.chunks_exact_mut(self.row_len())) {
                    let (example, y) =
                        (row / self.padded(0), (row % self.padded(0)).wrapping_sub(self.before[0]));
                    if y >= height {
                        to.fill(0.0);
                        continue;
                    }
                    let (left, rest) = to.split_at_mut(self.before[1] * self.channels);
                    left.fill(0.0);
                    rest[..len].copy_from_slice(&images[(example * height + y) * len..][..len]);
                    rest[len..].fill(0.0);
                }
            },
        );
        padded
    }

    /// A grid of `count` pixels, `stride` apart, in each of `examples` padded images.
    pub fn positions(&self, examples: usize, count: [usize; 2], stride: [usize; 2]) -> Axis {
        let row = Axis::new(count[1], stride[1] * self.channels);
        row.repeated(count[0], stride[0] * self.row_len()).repeated(examples, self.padded(0) * self.row_len())
    }

    /// The first `channels` channels of a rectangle of pixels.
    pub fn patch(&self, size: [usize; 2], channels: usize) -> Axis {
        Axis::new(channels, 1).repeated(size[1], self.channels).repeated(size[0], self.row_len())
    }
}
