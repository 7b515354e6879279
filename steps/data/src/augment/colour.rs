//! Augmentation of colours.

use super::{Augmentation, View, between, check_fraction};
use crate::{Preprocessing, Signature};
use engine_core::{Config, Error, Result};
use engine_random::Key;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Factors on an image's colours, applied in this order. 1 changes nothing.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Colour {
    /// On the distance from black.
    pub brightness: f32,
    /// On the distance from the image's mean grey.
    pub contrast: f32,
    /// On the distance from each pixel's own grey.
    pub saturation: f32,
}

impl Colour {
    /// Luma, by the weights of ITU-R 601.
    #[inline]
    pub(crate) fn grey([red, green, blue]: [f32; 3]) -> f32 {
        0.299 * red + 0.587 * green + 0.114 * blue
    }

    #[inline]
    pub(crate) fn apply(self, rgb: [f32; 3], mean_grey: f32) -> [f32; 3] {
        let away_from = |rgb: [f32; 3], origin: f32, factor: f32| {
            rgb.map(|value| (origin + (value - origin) * factor).clamp(0.0, 255.0))
        };
        let rgb = away_from(rgb, 0.0, self.brightness);
        let rgb = away_from(rgb, (mean_grey * self.brightness).min(255.0), self.contrast);
        away_from(rgb, Self::grey(rgb), self.saturation)
    }
}

/// Scales brightness, contrast and saturation, each by a factor from 1 - x to 1 + x.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct ColorJitter {
    /// From 0 to 1.
    brightness: f64,
    /// From 0 to 1.
    contrast: f64,
    /// From 0 to 1.
    saturation: f64,
}

impl Default for ColorJitter {
    fn default() -> Self {
        Self { brightness: 0.4, contrast: 0.4, saturation: 0.4 }
    }
}

impl Config for ColorJitter {
    const NAME: &str = "color_jitter";
    const VERSION: Option<u32> = Some(1);

    fn validate(&self) -> Result<()> {
        check_fraction(self.brightness, "brightness")?;
        check_fraction(self.contrast, "contrast")?;
        check_fraction(self.saturation, "saturation")
    }
}

impl Augmentation for ColorJitter {
    fn apply(&self, key: Key, view: &mut View) {
        let factor = |counter, range: f64| between(key, counter, [1.0 - range, 1.0 + range]) as f32;
        let colour = view.colour.get_or_insert(Colour { brightness: 1.0, contrast: 1.0, saturation: 1.0 });
        colour.brightness *= factor(0, self.brightness);
        colour.contrast *= factor(1, self.contrast);
        colour.saturation *= factor(2, self.saturation);
    }

    fn check(&self, _signature: &Signature, preprocessing: &Preprocessing) -> Result<()> {
        match preprocessing.images().find(|image| image.statistics.is_none()) {
            Some(arrays) => {
                Err(Error::new(format!("`color_jitter` needs images, and `{}` holds arrays", arrays.column)))
            }
            None => Ok(()),
        }
    }
}
