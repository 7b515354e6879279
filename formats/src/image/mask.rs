//! Images whose pixels stand for classes, and so must be read exactly.

use super::{Cause, decode, luma, unreadable};
use crate::Result;
use ::image::DynamicImage;
use ndarray::Array2;
use std::fs::File;
use std::io::BufReader;
use std::path::Path;

/// One pixel of a mask.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum MaskPixel {
    /// A grey level or a palette index.
    Value(u16),
    /// A colour that is not a grey.
    Colour([u8; 3]),
}

impl MaskPixel {
    /// A grey is its level, whether or not the file was saved in colour.
    pub fn from_rgb(rgb: [u8; 3]) -> Self {
        if rgb[0] == rgb[1] && rgb[1] == rgb[2] { Self::Value(rgb[0].into()) } else { Self::Colour(rgb) }
    }

    /// The value, or the brightness of the colour.
    pub fn level(self) -> u16 {
        match self {
            Self::Value(value) => value,
            Self::Colour(rgb) => luma(rgb).into(),
        }
    }
}

impl std::fmt::Display for MaskPixel {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::Value(value) => write!(f, "{value}"),
            Self::Colour([red, green, blue]) => write!(f, "#{red:02x}{green:02x}{blue:02x}"),
        }
    }
}

/// Reads a mask. With `indices`, a PNG that has a palette gives its indices and not their colours.
pub fn read_mask(path: &Path, indices: bool) -> Result<Array2<MaskPixel>> {
    pixels(path, indices).map_err(unreadable(path))
}

fn pixels(path: &Path, indices: bool) -> std::result::Result<Array2<MaskPixel>, Cause> {
    let [height, width, _] = decode::shape(path)?;
    let pixels = match if indices { palette_indices(path)? } else { None } {
        Some(indices) => indices,
        None => match decode::upright(path, usize::MAX)? {
            DynamicImage::ImageLuma16(image) => image.iter().map(|&value| MaskPixel::Value(value)).collect(),
            image => image.into_rgb8().pixels().map(|pixel| MaskPixel::from_rgb(pixel.0)).collect(),
        },
    };
    Ok(Array2::from_shape_vec([height, width], pixels)?)
}

fn palette_indices(path: &Path) -> std::result::Result<Option<Vec<MaskPixel>>, Cause> {
    let reader = png::Decoder::new(BufReader::new(File::open(path)?)).read_info();
    let Some(mut reader) = reader.ok().filter(|reader| reader.info().color_type == png::ColorType::Indexed)
    else {
        return Ok(None);
    };
    let mut packed = vec![0; reader.output_buffer_size().ok_or("it is too large")?];
    let frame = reader.next_frame(&mut packed)?;
    let bits = frame.bit_depth as usize;
    let index = move |line: &[u8], x: usize| u16::from(line[x * bits / 8] << (x * bits % 8) >> (8 - bits));
    let lines = packed.chunks(frame.line_size);
    Ok(Some(
        lines
            .flat_map(|line| (0..frame.width as usize).map(move |x| MaskPixel::Value(index(line, x))))
            .collect(),
    ))
}
