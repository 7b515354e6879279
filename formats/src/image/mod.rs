//! JPEG, PNG, TIFF, GIF, BMP and WebP images, upright and as grey or RGB bytes.

mod decode;
mod levels;
mod mask;
mod scaling;
mod style;
mod tiff;

pub use decode::Header;
pub use levels::Levels;
pub use mask::{Mask, MaskPixel};
pub use scaling::{Fit, Framing};
pub use style::MaskStyle;

use crate::{Error, Result};
use ::image::{DynamicImage, ExtendedColorType, ImageFormat};
use fast_image_resize::pixels::{U8, U8x3};
use levels::Deep;
use ndarray::{Array3, ArrayView3};
use scaling::resize;
use std::path::Path;

/// The most pixels in an image: 16,384 squared.
pub const MAX_PIXELS: usize = 1 << 28;

/// The red, green and blue of each index.
pub type Palette = Vec<[u8; 3]>;

/// Whether a file's name marks it as an image. It may be of a format that [`read`] then refuses.
pub fn is_image(path: &Path) -> bool {
    let extension = path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
    ["jpg", "jpeg", "jfif", "png", "gif", "bmp", "webp", "tif", "tiff", "heic", "avif"]
        .contains(&extension.as_str())
}

/// What a file tells without its pixels being decoded.
pub fn header(path: &Path) -> Result<Header> {
    decode::header(path).map_err(unreadable(path))
}

/// An upright image's height, width and channels (1 or 3), without decoding its pixels.
pub fn shape(path: &Path) -> Result<[usize; 3]> {
    Ok(header(path)?.shape())
}

impl Header {
    /// About the most bytes that [`read`] holds at once for this file, with its result.
    pub fn memory(&self, shape: [usize; 3], fit: Fit) -> u64 {
        let [[height, width, channels], [own_height, own_width, _]] =
            [shape, self.shape()].map(|shape| shape.map(|size| size as u64));
        let half_scaled = (own_height * width).max(height * own_width);
        self.decoding_memory(wanted_side(shape, fit)) + (half_scaled + height * width) * channels
    }

    /// The same for [`Mask::read`].
    pub fn mask_memory(&self) -> u64 {
        self.decoding_memory(usize::MAX)
    }
}

fn wanted_side([height, width, _]: [usize; 3], fit: Fit) -> usize {
    // timm and transformers decode every pixel of a JPEG.
    if matches!(fit, Fit::Framed(_)) { usize::MAX } else { height.max(width) }
}

/// Reads an image as `[height, width, channels]`, with 1 or 3 channels.
///
/// Transparent parts become white, more than 8 bits are rounded to 8 on their [usual
/// scale](Levels::usual_scale), and an animation gives its first frame.
pub fn read(path: &Path, shape: [usize; 3], fit: Fit) -> Result<Array3<u8>> {
    let mut decoded = decode::upright(path, wanted_side(shape, fit)).map_err(unreadable(path))?;
    if let Some(deep) = Deep::of(&decoded.image, decoded.units).filter(|_| decoded.units.is_some()) {
        decoded.image = deep.to_bytes(deep.levels().usual_scale());
    }
    to_shape(path, decoded, shape, fit)
}

/// Like [`read`], but an image of more than 8 bits keeps its contrast: its bytes span its own levels, which
/// come with it.
pub fn read_with_levels(path: &Path, shape: [usize; 3], fit: Fit) -> Result<(Array3<u8>, Option<Levels>)> {
    let mut decoded = decode::upright(path, wanted_side(shape, fit)).map_err(unreadable(path))?;
    let mut levels = None;
    if let Some(deep) = Deep::of(&decoded.image, decoded.units) {
        decoded.image = deep.to_bytes(*levels.insert(deep.levels()));
    }
    Ok((to_shape(path, decoded, shape, fit)?, levels))
}

fn to_shape(path: &Path, mut decoded: decode::Decoded, shape: [usize; 3], fit: Fit) -> Result<Array3<u8>> {
    decoded.apply_palette();
    let mut image = decoded.image;
    if image.color().has_alpha() {
        image = over_white(image);
    }
    let size = [image.height(), image.width()];
    let pixels = match shape[2] {
        1 => resize::<U8>(grey(image), size, shape, fit),
        _ => resize::<U8x3>(image.into_rgb8().into_raw(), size, shape, fit),
    };
    Array3::from_shape_vec(shape, pixels.map_err(unreadable(path))?).map_err(Error::in_file(path))
}

/// Writes `[height, width, channels]` bytes, with 1 or 3 channels, as a PNG.
pub fn write_png(path: &Path, pixels: ArrayView3<u8>) -> Result<()> {
    let (height, width, channels) = pixels.dim();
    let colour = match channels {
        1 => ExtendedColorType::L8,
        3 => ExtendedColorType::Rgb8,
        _ => return Err(Error::new(path, format!("an image has 1 or 3 channels, not {channels}"))),
    };
    let pixels: Vec<u8> = pixels.iter().copied().collect();
    ::image::save_buffer_with_format(path, &pixels, width as u32, height as u32, colour, ImageFormat::Png)
        .map_err(Error::in_file(path))
}

type Cause = Box<dyn std::error::Error>;

fn unreadable(path: &Path) -> impl Fn(Cause) -> Error + '_ {
    move |cause| Error::new(path, format!("cannot read this image: {}", cause.to_string().trim_end()))
}

fn over_white(image: DynamicImage) -> DynamicImage {
    let mut image = image.into_rgba8();
    for pixel in image.pixels_mut() {
        let alpha = u32::from(pixel[3]);
        pixel.0[..3]
            .iter_mut()
            .for_each(|value| *value = ((u32::from(*value) * alpha + 255 * (255 - alpha) + 127) / 255) as u8);
    }
    image.into()
}

/// Luma by the weights of ITU-R 601, as Pillow has it.
fn luma([red, green, blue]: [u8; 3]) -> u8 {
    ((19_595 * u32::from(red) + 38_470 * u32::from(green) + 7471 * u32::from(blue) + 32_768) >> 16) as u8
}

fn grey(image: DynamicImage) -> Vec<u8> {
    match image {
        DynamicImage::ImageLuma8(image) => image.into_raw(),
        other => other.into_rgb8().pixels().map(|pixel| luma(pixel.0)).collect(),
    }
}
