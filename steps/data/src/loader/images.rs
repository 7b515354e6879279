//! Stored pixels to a model's input, through an augmentation's view, in one pass.

use super::IGNORED;
use crate::Split;
use crate::augment::{Axis, Colour, Patch, View};
use crate::dataset::schema::{Span, Storage};
use crate::preprocessing::image::{ImageInput, Rescaling};
use engine_core::{Error, Result};

/// A model's image input, bound to a column of one split.
pub(super) struct Images {
    data: Span,
    stored: [usize; 3],
    /// Whether the column holds bytes, and not `f32`s.
    bytes: bool,
    rescaling: Option<Rescaling>,
    pub shape: [usize; 3],
    /// Where the model's rows and columns lie in the stored image.
    axes: [Axis; 2],
    /// A factor and an offset for each value in a row of pixels.
    factors: Vec<f32>,
    offsets: Vec<f32>,
}

/// How a picture is put into the output: all of it, blended with what is there, or within a patch.
#[derive(Clone, Copy)]
pub(super) enum Paint {
    Replace,
    /// The weight of what is there.
    Blend(f32),
    Patch(Patch),
}

impl Images {
    /// An image of another shape is stretched if it has a mask, and otherwise cropped to its centre.
    pub fn new(split: &Split, input: &ImageInput, stretch: bool) -> Result<Self> {
        let column = split.dataset().column(&input.column)?;
        let shape = input.shape();
        let (data, stored) = match (&column.storage, &input.statistics) {
            (Storage::Image { shape, pixels }, Some(_)) => (pixels, *shape),
            (Storage::Array { shape: stored, values, .. }, None) => match stored[..] {
                [height, width, channels] if channels == input.channels => {
                    (values, [height, width, channels])
                }
                _ => {
                    return Err(Error::new(format!(
                        "`{}` has the shape {stored:?}, and the model takes {shape:?}",
                        column.name
                    )));
                }
            },
            (_, Some(_)) => return Err(column.mismatch("images")),
            (_, None) => return Err(column.mismatch("arrays")),
        };
        let channel = |index: usize| match &input.statistics {
            Some(statistics) => {
                let (mean, std) = (statistics.mean[index % shape[2]], statistics.std[index % shape[2]]);
                (1.0 / (255.0 * std), -mean / std)
            }
            None => (1.0, 0.0),
        };
        let (factors, offsets) = (0..shape[1] * shape[2]).map(channel).unzip();
        let axes = fit_axes([stored[0], stored[1]], [shape[0], shape[1]], stretch);
        Ok(Self {
            data: data.clone(),
            stored,
            bytes: input.statistics.is_some(),
            rescaling: Rescaling::new(split, &column.name, input.levels),
            shape,
            axes,
            factors,
            offsets,
        })
    }

    pub fn fill(&self, split: &Split, example: usize, view: &View, paint: Paint, out: &mut [f32]) {
        let size = self.stored.iter().product();
        if self.bytes {
            let image = split.example::<u8>(&self.data, size, example);
            match self.rescaling.as_ref().and_then(|rescaling| rescaling.values(split, example)) {
                Some(values) => {
                    let image: Vec<f32> = image.iter().map(|&byte| values[usize::from(byte)]).collect();
                    self.render(&image, view, paint, out);
                }
                None => self.render(image, view, paint, out),
            }
        } else {
            self.render(split.example::<f32>(&self.data, size, example), view, paint, out);
        }
    }

    fn render<T: Copy + Into<f32>>(&self, image: &[T], view: &View, paint: Paint, out: &mut [f32]) {
        let [height, width, channels] = self.shape;
        if self.stored == self.shape && view.is_plain() && matches!(paint, Paint::Replace) {
            for (out, row) in out.chunks_exact_mut(width * channels).zip(image.chunks_exact(width * channels))
            {
                for (((out, &value), factor), offset) in
                    out.iter_mut().zip(row).zip(&self.factors).zip(&self.offsets)
                {
                    *out = value.into() * factor + offset;
                }
            }
            return;
        }
        let [down, across] = [0, 1].map(|axis| view.axes[axis].within(self.axes[axis]));
        let patch = if let Paint::Patch(patch) = paint { patch } else { Patch::whole([height, width]) };
        let colour = view.colour.map(|colour| (colour, self.mean_grey(image)));
        let depth = self.stored[2];
        // Columns are looked up once for each strip of the image, and not once for each pixel.
        for left in (patch.left..patch.right).step_by(STRIP) {
            let strip = STRIP.min(patch.right - left);
            let columns: [Option<Tap>; STRIP] = std::array::from_fn(|x| {
                (x < strip).then(|| Tap::at(across, left + x, self.stored[1], depth)).flatten()
            });
            for y in patch.top..patch.bottom {
                let row = Tap::at(down, y, self.stored[0], self.stored[1] * depth);
                let out = &mut out[(y * width + left) * channels..][..strip * channels];
                for (out, column) in out.chunks_exact_mut(channels).zip(columns) {
                    let value = |channel| {
                        row.zip(column).map_or(0.0, |(row, column)| bilinear(image, row, column, channel))
                    };
                    if colour.is_none() && depth == channels {
                        self.put(out, paint, value);
                    } else {
                        let rgb = if depth == 1 { [value(0); 3] } else { [value(0), value(1), value(2)] };
                        let rgb = colour.map_or(rgb, |(colour, mean)| colour.apply(rgb, mean));
                        self.put(
                            out,
                            paint,
                            |channel| if channels == 1 { Colour::grey(rgb) } else { rgb[channel] },
                        );
                    }
                }
            }
        }
    }

    #[inline(always)]
    fn put(&self, pixel: &mut [f32], paint: Paint, value: impl Fn(usize) -> f32) {
        for (channel, out) in pixel.iter_mut().enumerate() {
            let new = value(channel) * self.factors[channel] + self.offsets[channel];
            *out = if let Paint::Blend(weight) = paint { weight * *out + (1.0 - weight) * new } else { new };
        }
    }

    fn mean_grey<T: Copy + Into<f32>>(&self, image: &[T]) -> f32 {
        let depth = self.stored[2];
        let sum = |channel: usize| {
            image[channel % depth..].iter().step_by(depth).map(|&value| value.into() as u64).sum::<u64>()
        };
        Colour::grey([0, 1, 2].map(|channel| sum(channel) as f32 / (image.len() / depth) as f32))
    }
}

const STRIP: usize = 64;

fn fit_axes(stored: [usize; 2], size: [usize; 2], stretch: bool) -> [Axis; 2] {
    let steps = [0, 1].map(|axis| stored[axis] as f32 / size[axis] as f32);
    [0, 1].map(|axis| {
        let step = if stretch { steps[axis] } else { steps[0].min(steps[1]) };
        Axis { start: (stored[axis] as f32 - step * size[axis] as f32) / 2.0, step }
    })
}

/// The offsets of the two stored pixels around a point on one axis, and the weight of the second.
#[derive(Clone, Copy)]
struct Tap {
    near: usize,
    far: usize,
    weight: f32,
}

impl Tap {
    /// None in the padding.
    #[inline]
    fn at(axis: Axis, index: usize, size: usize, stride: usize) -> Option<Self> {
        let point = (axis.centre(index, size)? - 0.5).max(0.0);
        let near = point as usize;
        Some(Self {
            near: near * stride,
            far: (near + 1).min(size - 1) * stride,
            weight: point - near as f32,
        })
    }
}

#[inline(always)]
fn bilinear<T: Copy + Into<f32>>(image: &[T], row: Tap, column: Tap, channel: usize) -> f32 {
    let at = |y: usize, x: usize| image[y + x + channel].into();
    if row.weight == 0.0 && column.weight == 0.0 {
        return at(row.near, column.near);
    }
    let between = |a: f32, b: f32, weight: f32| a + (b - a) * weight;
    let along = |y| between(at(y, column.near), at(y, column.far), column.weight);
    between(along(row.near), along(row.far), row.weight)
}

/// Fills a patch of a mask of `size` with the class of the nearest stored pixel. Padding is ignored.
pub(super) fn fill_mask(
    mask: (&[u8], [usize; 2]),
    classes: &[u32; 256],
    view: &View,
    patch: Patch,
    out: &mut [u32],
) {
    let ((mask, stored), size) = (mask, view.size);
    let [down, across] = [0, 1].map(|axis| view.axes[axis].within(fit_axes(stored, size, true)[axis]));
    for y in patch.top..patch.bottom {
        let row = down.centre(y, stored[0]).map(|y| &mask[y as usize * stored[1]..]);
        for x in patch.left..patch.right {
            let pixel = row.zip(across.centre(x, stored[1])).map(|(row, x)| row[x as usize]);
            out[y * size[1] + x] = pixel.map_or(IGNORED, |pixel| classes[usize::from(pixel)]);
        }
    }
}
