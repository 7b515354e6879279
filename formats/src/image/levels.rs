//! Images of more than 8 bits, whose values often fill only a sliver of their type's range.

use ::image::DynamicImage;
use serde::{Deserialize, Serialize};

/// The values, in a file's own units, that the darkest and the brightest byte stand for.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Levels(pub [f32; 2]);

impl Levels {
    pub(super) const SIXTEEN_BITS: Self = Self([0.0, 65_535.0]);

    /// From the least value to the greatest, but not as far as a few hot or dead pixels would take it.
    pub(super) fn of(values: impl Iterator<Item = f32> + Clone) -> Self {
        const SAMPLED: usize = 1 << 16;
        let (count, least, greatest) = values
            .clone()
            .fold((0, f32::MAX, f32::MIN), |(count, low, high), it| (count + 1, it.min(low), it.max(high)));
        if count == 0 {
            return Self([0.0; 2]);
        }
        // An odd stride does not keep to a few columns of an image whose width is a power of two.
        let mut sample: Vec<f32> = values.step_by((count / SAMPLED) | 1).collect();
        let stray = (sample.len() / 1000).max(sample.len().min(512) / 128);
        let [low, high] = [stray, sample.len() - 1 - stray]
            .map(|rank| *sample.select_nth_unstable_by(rank, f32::total_cmp).1);
        let margin = if high > low { 2.0 * (high - low) } else { f32::INFINITY };
        Self([least.max(low - margin), greatest.min(high + margin)])
    }

    /// The value that lies a `share` of the way from darkest to brightest.
    pub fn value(self, share: f32) -> f32 {
        self.0[0] + share * (self.0[1] - self.0[0])
    }

    /// The inverse of [`value`](Self::value).
    pub fn share(self, value: f32) -> f32 {
        let [low, high] = self.0;
        if high > low { (value - low) / (high - low) } else { 0.0 }
    }

    /// Black and white by convention, for an image of these levels: 0 and 1, or the range of 16 bits.
    pub fn usual_scale(self) -> Self {
        let holds = |scale: &Self| scale.0[0] <= self.0[0] && self.0[1] <= scale.0[1];
        [Self([0.0, 1.0]), Self::SIXTEEN_BITS].into_iter().find(holds).unwrap_or(self)
    }
}

/// An image of 16 bits.
pub(super) struct Deep<'a> {
    image: &'a DynamicImage,
    samples: &'a [u16],
    /// What 0 and 65,535 stand for.
    units: Levels,
}

impl<'a> Deep<'a> {
    pub fn of(image: &'a DynamicImage, units: Option<Levels>) -> Option<Self> {
        let samples = image.as_flat_samples_u16()?.samples;
        Some(Self { image, samples, units: units.unwrap_or(Levels::SIXTEEN_BITS) })
    }

    fn pixels(&self) -> impl Iterator<Item = (&[u16], &[u16])> + Clone {
        let (all, alpha) = (usize::from(self.image.color().channel_count()), self.image.color().has_alpha());
        self.samples.chunks_exact(all).map(move |pixel| pixel.split_at(all - usize::from(alpha)))
    }

    fn value(&self, sample: u16) -> f32 {
        let [low, high] = self.units.0;
        low + f32::from(sample) * ((high - low) / 65_535.0)
    }

    pub fn levels(&self) -> Levels {
        Levels::of(self.pixels().flat_map(|(colour, _)| colour).map(|&sample| self.value(sample)))
    }

    /// The image in 8 bits that span `levels`.
    pub fn to_bytes(&self, levels: Levels) -> DynamicImage {
        let mut bytes = Vec::with_capacity(self.samples.len());
        for (colour, alpha) in self.pixels() {
            bytes.extend(colour.iter().map(|&sample| (levels.share(self.value(sample)) * 255.0 + 0.5) as u8));
            bytes.extend(alpha.iter().map(|&alpha| (alpha >> 8) as u8));
        }
        let size = [self.image.height(), self.image.width()];
        super::decode::of_bytes(size, bytes).expect("there is a byte for each sample")
    }
}
