//! Classes back into a mask file.

use super::{Cause, MaskPixel, Palette};
use crate::{Error, Result};
use ndarray::ArrayView2;
use png::{BitDepth, ColorType};
use serde::{Deserialize, Serialize};
use std::path::Path;

/// How the masks of a dataset show their classes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MaskStyle {
    /// The pixel of each class.
    pub pixels: Vec<MaskPixel>,
    /// The colours, if those pixels are indices.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub palette: Option<Palette>,
}

impl MaskStyle {
    /// Each class is its position, but two are black and white so that they can be looked at.
    pub fn plain(classes: usize) -> Self {
        let step = if classes == 2 { 255 } else { 1 };
        Self {
            pixels: (0..classes).map(|class| MaskPixel::Value(class as u16 * step)).collect(),
            palette: None,
        }
    }

    /// Writes the class of each pixel as a PNG.
    pub fn write_png(&self, path: &Path, classes: ArrayView2<u8>) -> Result<()> {
        let write = || Ok::<_, Cause>(std::fs::write(path, self.encode(classes)?)?);
        write().map_err(Error::in_file(path))
    }

    fn encode(&self, classes: ArrayView2<u8>) -> std::result::Result<Vec<u8>, Cause> {
        let highest = self.pixels.iter().map(|pixel| pixel.level()).max().unwrap_or(0);
        let has_colours = self.pixels.iter().any(|pixel| matches!(pixel, MaskPixel::Colour(_)));
        let samples = |&pixel: &MaskPixel| match pixel {
            MaskPixel::Colour(rgb) => rgb.to_vec(),
            MaskPixel::Value(value) if has_colours => vec![value as u8; 3],
            MaskPixel::Value(value) if highest > 255 => value.to_be_bytes().to_vec(),
            MaskPixel::Value(value) => vec![value as u8],
        };
        let (samples, mut file) = (Vec::from_iter(self.pixels.iter().map(samples)), Vec::new());
        let mut encoder = png::Encoder::new(&mut file, classes.ncols() as u32, classes.nrows() as u32);
        encoder.set_compression(png::Compression::Fast);
        match &self.palette {
            _ if has_colours => encoder.set_color(ColorType::Rgb),
            _ if highest > 255 => encoder.set_depth(BitDepth::Sixteen),
            Some(palette) => {
                let mut palette = palette.clone();
                palette.resize(palette.len().clamp(usize::from(highest) + 1, 256), [0; 3]);
                encoder.set_color(ColorType::Indexed);
                encoder.set_palette(palette.into_flattened());
            }
            None => {}
        }
        let mut bytes = Vec::new();
        for &class in classes {
            bytes.extend_from_slice(samples.get(usize::from(class)).ok_or("a class has no pixel value")?);
        }
        let mut writer = encoder.write_header()?;
        writer.write_image_data(&bytes)?;
        writer.finish()?;
        Ok(file)
    }
}
