//! Images whose pixels stand for classes, and so must be read exactly.

use super::decode::{self, Decoded, of_bytes, unpack};
use super::{Cause, Palette, luma, unreadable};
use crate::Result;
use ::image::DynamicImage;
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::fs::File;
use std::io::BufReader;
use std::path::Path;

/// One pixel of a mask.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(untagged)]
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

/// A decoded mask.
pub struct Mask {
    /// Its height and width.
    pub size: [usize; 2],
    samples: Samples,
}

enum Samples {
    /// Grey levels, or indices into a palette.
    Bytes(Vec<u8>, Option<Palette>),
    Deep(Vec<u16>),
    Colours(Vec<u8>),
}

impl Mask {
    /// Reads a mask, upright.
    pub fn read(path: &Path) -> Result<Self> {
        Self::decode(path).map_err(unreadable(path))
    }

    fn decode(path: &Path) -> std::result::Result<Self, Cause> {
        let orientation = decode::header(path)?.orientation;
        let Decoded { image, palette, units } = match palette_indices(path)? {
            Some((mut image, palette)) => {
                image.apply_orientation(orientation);
                Decoded { image, palette: Some(palette), units: None }
            }
            None => decode::upright(path, usize::MAX)?,
        };
        if units.is_some() {
            return Err("a mask's values must be whole numbers from 0 to 65535".into());
        }
        let size = [image.height() as usize, image.width() as usize];
        let samples = match image {
            DynamicImage::ImageLuma8(image) => Samples::Bytes(image.into_raw(), palette),
            DynamicImage::ImageLuma16(image) => Samples::Deep(image.into_raw()),
            // Rounding to 8 bits would make small class numbers all 0.
            DynamicImage::ImageLumaA16(image) => {
                Samples::Deep(image.pixels().map(|pixel| pixel[0]).collect())
            }
            DynamicImage::ImageRgb16(image) if image.pixels().all(|it| it[0] == it[1] && it[1] == it[2]) => {
                Samples::Deep(image.pixels().map(|pixel| pixel[0]).collect())
            }
            image => Samples::Colours(image.into_rgb8().into_raw()),
        };
        Ok(Self { size, samples })
    }

    /// The pixel at a row and a column. In a PNG or TIFF file that has a palette, it is the index.
    #[inline]
    pub fn pixel(&self, row: usize, column: usize) -> MaskPixel {
        let at = row * self.size[1] + column;
        match &self.samples {
            Samples::Bytes(values, _) => MaskPixel::Value(values[at].into()),
            Samples::Deep(values) => MaskPixel::Value(values[at]),
            Samples::Colours(bytes) => MaskPixel::from_rgb(bytes.as_chunks().0[at]),
        }
    }

    /// How one of its pixels looks: the palette's colour for an index, and else the pixel itself.
    pub fn colour(&self, pixel: MaskPixel) -> MaskPixel {
        match (&self.samples, pixel) {
            (Samples::Bytes(_, Some(palette)), MaskPixel::Value(index)) => {
                MaskPixel::from_rgb(palette.get(usize::from(index)).copied().unwrap_or_default())
            }
            _ => pixel,
        }
    }

    /// The colours, if its pixels are indices.
    pub fn palette(&self) -> Option<&Palette> {
        if let Samples::Bytes(_, palette) = &self.samples { palette.as_ref() } else { None }
    }

    /// Its different pixels. It stops looking once it has found over `most`.
    pub fn distinct(&self, most: usize) -> BTreeSet<MaskPixel> {
        fn runs<T: Copy + PartialEq>(
            samples: &[T],
            most: usize,
            pixel: fn(T) -> MaskPixel,
        ) -> BTreeSet<MaskPixel> {
            let mut found = BTreeSet::new();
            for run in samples.chunk_by(T::eq) {
                if found.insert(pixel(run[0])) && found.len() > most {
                    break;
                }
            }
            found
        }
        match &self.samples {
            Samples::Bytes(values, _) => {
                let mut seen = [false; 256];
                values.iter().for_each(|&value| seen[usize::from(value)] = true);
                (0..256).filter(|&value| seen[usize::from(value)]).map(MaskPixel::Value).collect()
            }
            Samples::Deep(values) => runs(values, most, MaskPixel::Value),
            Samples::Colours(bytes) => runs(bytes.as_chunks().0, most, MaskPixel::from_rgb),
        }
    }
}

/// The indices and the palette, if this is a PNG that has one.
fn palette_indices(path: &Path) -> std::result::Result<Option<(DynamicImage, Palette)>, Cause> {
    let reader = png::Decoder::new(BufReader::new(File::open(path)?)).read_info();
    let Some(mut reader) = reader.ok().filter(|reader| reader.info().color_type == png::ColorType::Indexed)
    else {
        return Ok(None);
    };
    let palette = reader.info().palette.as_deref().unwrap_or_default().as_chunks().0.to_vec();
    let mut packed = vec![0; reader.output_buffer_size().ok_or("it is too large")?];
    let frame = reader.next_frame(&mut packed)?;
    let indices = unpack(&packed, frame.line_size, frame.width as usize, frame.bit_depth as usize);
    Ok(Some((of_bytes([frame.height, frame.width], indices.collect())?, palette)))
}
