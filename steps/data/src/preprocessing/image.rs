//! The size and the scaling of an image input.

use super::Pretrained;
use super::pooled::Pooled;
use crate::Split;
use crate::dataset::schema::{Span, Storage};
use engine_formats::image::Levels;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

/// The mean and standard deviation of each channel, for pixels from 0 to 1.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ImageStatistics {
    /// One value for grey images, three for RGB.
    pub mean: Vec<f32>,
    /// As many as `mean`.
    pub std: Vec<f32>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct ImageInput {
    pub column: String,
    /// The height and width to which new images are brought when they are read.
    pub size: [usize; 2],
    /// The only height and width that a pretrained model takes.
    pub required: Option<[usize; 2]>,
    /// The height and width that the model sees, if the dataloader set another.
    pub resolution: Option<[usize; 2]>,
    pub channels: usize,
    /// None for arrays, which are used as they are.
    pub statistics: Option<ImageStatistics>,
    /// Black and white in images of more than 8 bits, if training had such images.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub levels: Option<Levels>,
}

/// The column with the levels that each row of a column of images spans. They are NaN for an image of 8 bits.
pub(crate) fn levels_column(images: &str) -> String {
    format!("levels of {images}")
}

/// Brings stored bytes, which span each image's own levels, to the one scale of a model.
pub(crate) struct Rescaling {
    rows: Span,
    scale: Option<Levels>,
}

impl Rescaling {
    /// None if all images in the column have 8 bits.
    pub fn new(split: &Split, column: &str, scale: Option<Levels>) -> Option<Self> {
        match &split.dataset().column(&levels_column(column)).ok()?.storage {
            Storage::Array { shape, values, .. } if shape[..] == [2] => {
                Some(Self { rows: values.clone(), scale })
            }
            _ => None,
        }
    }

    /// The scale spans the split's images, apart from the darkest and the brightest hundredth of them.
    fn fit(split: &Split, column: &str) -> Option<Self> {
        let unfitted = Self::new(split, column, None)?;
        let all: Vec<Levels> = (0..split.len()).filter_map(|example| unfitted.own(split, example)).collect();
        let (last, stray) = (all.len().checked_sub(1)?, all.len() / 100);
        let [low, high] = [(0, stray), (1, last - stray)].map(|(end, rank)| {
            let mut ends: Vec<f32> = all.iter().map(|levels| levels.0[end]).collect();
            *ends.select_nth_unstable_by(rank, f32::total_cmp).1
        });
        Some(Self { scale: (low < high).then_some(Levels([low, high])), ..unfitted })
    }

    fn own(&self, split: &Split, example: usize) -> Option<Levels> {
        let own = split.example::<f32>(&self.rows, 2, example);
        (!own[0].is_nan()).then(|| Levels([own[0], own[1]]))
    }

    /// The value of each byte in an example, where black is 0 and white 255. None for an image of 8 bits.
    pub fn values(&self, split: &Split, example: usize) -> Option<[f32; 256]> {
        let own = self.own(split, example)?;
        let scale = self.scale.unwrap_or(own.usual_scale());
        // What lies somewhat outside the scale still differs, and a wild image stays bounded.
        Some(std::array::from_fn(|byte| 255.0 * scale.share(own.value(byte as f32 / 255.0)).clamp(-1.0, 2.0)))
    }
}

impl ImageInput {
    /// As for the first split that has the column, but with the statistics of all.
    pub(super) fn fit_pooled(column: &Pooled, pretrained: &Pretrained) -> Option<Self> {
        let mut fitted = column.parts.iter().filter_map(|&(split, part)| match &part.storage {
            Storage::Image { shape, pixels } => {
                Some((Self::fit(split, &part.name, *shape, pixels, pretrained), split.len() as f32))
            }
            _ => None,
        });
        let (mut first, mut images) = fitted.next()?;
        for (next, count) in fitted {
            let (Some(all), Some(next)) = (&mut first.statistics, next.statistics) else { continue };
            images += count;
            // Grey images count in every channel.
            let theirs = next.mean.iter().zip(&next.std).cycle();
            for ((mean, std), (their_mean, their_std)) in all.mean.iter_mut().zip(&mut all.std).zip(theirs) {
                let (share, gap) = (count / images, their_mean - *mean);
                let within = *std * *std + share * (their_std * their_std - *std * *std);
                (*mean, *std) = (*mean + share * gap, (within + share * (1.0 - share) * gap * gap).sqrt());
            }
        }
        Some(first)
    }

    fn fit(split: &Split, column: &str, shape: [usize; 3], pixels: &Span, pretrained: &Pretrained) -> Self {
        let rescaling = Rescaling::fit(split, column);
        let statistics = pretrained.image_statistics.clone().unwrap_or_else(|| match shape[2] {
            1 => measure::<1>(split, shape, pixels, rescaling.as_ref()),
            _ => measure::<3>(split, shape, pixels, rescaling.as_ref()),
        });
        let levels = rescaling.and_then(|rescaling| rescaling.scale);
        // New files must take the same way as the stored images: to their size first, and then to the model's.
        Self {
            required: pretrained.image_size,
            levels,
            ..Self::new(column, [shape[0], shape[1]], statistics)
        }
    }

    pub(super) fn new(column: &str, size: [usize; 2], statistics: ImageStatistics) -> Self {
        Self {
            column: column.into(),
            size,
            required: None,
            resolution: None,
            channels: statistics.mean.len(),
            statistics: Some(statistics),
            levels: None,
        }
    }

    /// An input of arrays, which are used as they are.
    pub(super) fn of_arrays(column: String, [height, width, channels]: [usize; 3]) -> Self {
        Self {
            column,
            size: [height, width],
            required: None,
            resolution: None,
            channels,
            statistics: None,
            levels: None,
        }
    }

    /// Height, width and channels, as new images are read.
    pub fn stored_shape(&self) -> [usize; 3] {
        [self.size[0], self.size[1], self.channels]
    }

    /// Height, width and channels, as the model sees them.
    pub fn shape(&self) -> [usize; 3] {
        let [height, width] = self.resolution.or(self.required).unwrap_or(self.size);
        [height, width, self.channels]
    }
}

/// The sums are whole numbers, so their order does not matter.
fn measure<const CHANNELS: usize>(
    split: &Split,
    shape: [usize; 3],
    pixels: &Span,
    rescaling: Option<&Rescaling>,
) -> ImageStatistics {
    let add = |a: [[u64; 2]; CHANNELS], b: [[u64; 2]; CHANNELS]| {
        std::array::from_fn(|c| [a[c][0] + b[c][0], a[c][1] + b[c][1]])
    };
    let of_run = |run: &[[u8; CHANNELS]]| {
        std::array::from_fn(|c| {
            let values = run.iter().map(|pixel| u32::from(pixel[c]));
            // A run is short enough that its sums fit 32 bits.
            [
                values.clone().fold(0, u32::wrapping_add),
                values.map(|x| x.wrapping_mul(x)).fold(0, u32::wrapping_add),
            ]
            .map(u64::from)
        })
    };
    let of_image = |example| {
        let image = split.example::<u8>(pixels, shape.iter().product(), example);
        let rescaled: Option<Vec<u8>> = rescaling
            .and_then(|it| it.values(split, example))
            .map(|values| image.iter().map(|&byte| (values[usize::from(byte)] + 0.5) as u8).collect());
        let image = rescaled.as_deref().unwrap_or(image);
        image.as_chunks::<CHANNELS>().0.chunks(1 << 16).map(of_run).fold([[0; 2]; CHANNELS], add)
    };
    let sums = (0..split.len()).into_par_iter().map(of_image).reduce(|| [[0; 2]; CHANNELS], add);
    let count = (split.len() * shape[0] * shape[1]) as f64;
    let (mean, std) = sums
        .iter()
        .map(|&[sum, squares]| {
            let mean = sum as f64 / count;
            let variance = squares as f64 / count - mean * mean;
            ((mean / 255.0) as f32, if variance > 0.0 { (variance.sqrt() / 255.0) as f32 } else { 1.0 })
        })
        .unzip();
    ImageStatistics { mean, std }
}
