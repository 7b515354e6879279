//! The size and the scaling of an image input.

use super::Pretrained;
use crate::Split;
use crate::dataset::schema::Span;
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
}

impl ImageInput {
    pub(super) fn fit(
        split: &Split,
        column: &str,
        shape: [usize; 3],
        pixels: &Span,
        pretrained: &Pretrained,
    ) -> Self {
        let statistics = pretrained.image_statistics.clone().unwrap_or_else(|| match shape[2] {
            1 => measure::<1>(split, shape, pixels),
            _ => measure::<3>(split, shape, pixels),
        });
        // New files must take the same way as the stored images: to their size first, and then to the model's.
        Self { required: pretrained.image_size, ..Self::new(column, [shape[0], shape[1]], statistics) }
    }

    pub(super) fn new(column: &str, size: [usize; 2], statistics: ImageStatistics) -> Self {
        Self {
            column: column.into(),
            size,
            required: None,
            resolution: None,
            channels: statistics.mean.len(),
            statistics: Some(statistics),
        }
    }

    /// Height, width and channels, as the model sees them.
    pub fn shape(&self) -> [usize; 3] {
        let [height, width] = self.resolution.or(self.required).unwrap_or(self.size);
        [height, width, self.channels]
    }
}

/// The sums are whole numbers, so their order does not matter.
fn measure<const CHANNELS: usize>(split: &Split, shape: [usize; 3], pixels: &Span) -> ImageStatistics {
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
