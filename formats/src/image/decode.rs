//! Files to pixels. The format is told by the content, as downloaded images often have the wrong extension.

use super::{Cause, Levels, MAX_PIXELS, Palette, tiff};
use ::image::metadata::Orientation;
use ::image::{DynamicImage, ImageBuffer, ImageDecoder, ImageFormat, ImageReader, RgbImage};
use std::fs::File;
use std::io::{BufRead, BufReader, Cursor, Seek};
use std::path::Path;
use zune_jpeg::JpegDecoder;
use zune_jpeg::zune_core::colorspace::ColorSpace;
use zune_jpeg::zune_core::options::{DecoderOptions, JpegScale};

/// What a file's first bytes say.
#[derive(Clone, Copy, Debug)]
pub struct Header {
    /// Height, width and channels, as stored.
    pub(super) shape: [usize; 3],
    pub(super) orientation: Orientation,
    /// The size of a decoded pixel.
    pub(super) pixel_bytes: usize,
    pub(super) jpeg: Option<Jpeg>,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Jpeg {
    is_progressive: bool,
}

impl Header {
    /// The upright image's height, width and channels (1 or 3).
    pub fn shape(&self) -> [usize; 3] {
        use Orientation::{Rotate90, Rotate90FlipH, Rotate270, Rotate270FlipH};
        let [height, width, channels] = self.shape;
        let on_its_side = matches!(self.orientation, Rotate90 | Rotate90FlipH | Rotate270 | Rotate270FlipH);
        if on_its_side { [width, height, channels] } else { [height, width, channels] }
    }

    /// A JPEG is decoded at a smaller size if that leaves twice `wanted_side` pixels each way.
    fn scale(&self, wanted_side: usize) -> Option<JpegScale> {
        let mut scales = [JpegScale::Eighth, JpegScale::Quarter, JpegScale::Half].into_iter();
        let side = self.shape[0].min(self.shape[1]);
        scales.find(|scale| self.jpeg.is_some() && side / scale.denominator() / 2 >= wanted_side)
    }

    /// The bytes of the decoded image, of one copy that is turned or in other colours, and of the coefficients
    /// that a progressive JPEG keeps.
    pub(super) fn decoding_memory(&self, wanted_side: usize) -> u64 {
        let pixels = (self.shape[0] * self.shape[1]) as u64;
        let shrinks = self.scale(wanted_side).map_or(1, |scale| scale.denominator() as u64);
        let kept = if self.jpeg.is_some_and(|jpeg| jpeg.is_progressive) { 2 * self.pixel_bytes } else { 0 };
        pixels / (shrinks * shrinks) * (self.pixel_bytes + self.pixel_bytes.max(3)) as u64
            + pixels * kept as u64
    }
}

/// An upright image.
pub(super) struct Decoded {
    pub image: DynamicImage,
    /// The colours, if the image holds their indices.
    pub palette: Option<Palette>,
    /// What 0 and 65,535 stand for, if the file's numbers had to be scaled to those.
    pub units: Option<Levels>,
}

impl Decoded {
    /// Puts the colours in place of their indices.
    pub fn apply_palette(&mut self) {
        if let (Some(palette), Some(indices)) = (self.palette.take(), self.image.as_luma8()) {
            let colour =
                |x, y| palette.get(usize::from(indices[(x, y)][0])).copied().unwrap_or_default().into();
            self.image = RgbImage::from_fn(indices.width(), indices.height(), colour).into();
        }
    }
}

enum Decoder<R: BufRead + Seek, D> {
    /// The `image` crate's own JPEG reader paints a truncated file grey, and reports nothing.
    Jpeg(Box<JpegDecoder<R>>),
    Tiff(R),
    Other(D),
}

fn open<R: BufRead + Seek + 'static>(mut file: R) -> Result<(Header, Decoder<R, impl ImageDecoder>), Cause> {
    let start = file.fill_buf()?;
    let (header, decoder) = match ::image::guess_format(start) {
        _ if start.is_empty() => return Err("the file is empty".into()),
        _ if tiff::is_tiff(start) => (tiff::header(&mut file)?, Decoder::Tiff(file)),
        Ok(ImageFormat::Jpeg) => {
            // Stray bytes between headers are harmless, and cameras write them.
            let limit = usize::from(u16::MAX);
            let options =
                DecoderOptions::default().set_strict_mode(false).set_max_width(limit).set_max_height(limit);
            let mut decoder = JpegDecoder::new_with_options(file, options);
            decoder.decode_headers()?;
            let (width, height) = decoder.dimensions().ok_or("it has no size")?;
            let grey = decoder.input_colorspace() == Some(ColorSpace::Luma);
            let colours = if grey { ColorSpace::Luma } else { ColorSpace::RGB };
            decoder.set_options(options.set_strict_mode(true).jpeg_set_out_colorspace(colours));
            let orientation = decoder.exif().and_then(|exif| Orientation::from_exif_chunk(exif));
            let header = Header {
                shape: [height, width, colours.num_components()],
                orientation: orientation.unwrap_or(Orientation::NoTransforms),
                pixel_bytes: colours.num_components(),
                jpeg: decoder.info().map(|info| Jpeg { is_progressive: info.sof.is_progressive() }),
            };
            (header, Decoder::Jpeg(Box::new(decoder)))
        }
        Ok(format @ (ImageFormat::Png | ImageFormat::Gif | ImageFormat::Bmp | ImageFormat::WebP)) => {
            let mut decoder = ImageReader::with_format(file, format).into_decoder()?;
            let (width, height) = decoder.dimensions();
            let shape =
                [height as usize, width as usize, if decoder.color_type().has_color() { 3 } else { 1 }];
            let pixel_bytes = decoder.color_type().bytes_per_pixel().into();
            (
                Header { shape, orientation: decoder.orientation()?, pixel_bytes, jpeg: None },
                Decoder::Other(decoder),
            )
        }
        _ => return Err("it is not a JPEG, PNG, TIFF, GIF, BMP or WebP file".into()),
    };
    let [height, width, _] = header.shape;
    if !(1..=MAX_PIXELS).contains(&height.saturating_mul(width)) {
        return Err(format!("it claims {width}x{height} pixels, and the limit is {MAX_PIXELS} in all").into());
    }
    Ok((header, decoder))
}

/// It also refuses a size over the limit.
pub(super) fn header(path: &Path) -> Result<Header, Cause> {
    Ok(open(BufReader::new(File::open(path)?))?.0)
}

/// Decodes an image, perhaps at a smaller size that is still well above `wanted_side`.
pub(super) fn upright(path: &Path, wanted_side: usize) -> Result<Decoded, Cause> {
    let (header, decoder) = open(Cursor::new(std::fs::read(path)?))?;
    let plain = |image| Decoded { image, palette: None, units: None };
    let mut decoded = match decoder {
        Decoder::Other(decoder) => plain(DynamicImage::from_decoder(decoder)?),
        Decoder::Tiff(file) => tiff::decode(file.into_inner())?,
        Decoder::Jpeg(mut decoder) => {
            decoder.set_options(decoder.options().jpeg_set_scale(header.scale(wanted_side)));
            let pixels = decoder.decode()?;
            let (width, height) = decoder.output_dimensions().ok_or("it has no size")?;
            plain(of_bytes([height as u32, width as u32], pixels)?)
        }
    };
    decoded.image.apply_orientation(header.orientation);
    Ok(decoded)
}

/// An image with as many channels as there are bytes for each pixel.
pub(super) fn of_bytes([height, width]: [u32; 2], bytes: Vec<u8>) -> Result<DynamicImage, Cause> {
    let image = match bytes.len().checked_div(height as usize * width as usize) {
        Some(1) => ImageBuffer::from_raw(width, height, bytes).map(DynamicImage::ImageLuma8),
        Some(2) => ImageBuffer::from_raw(width, height, bytes).map(DynamicImage::ImageLumaA8),
        Some(3) => ImageBuffer::from_raw(width, height, bytes).map(DynamicImage::ImageRgb8),
        Some(4) => ImageBuffer::from_raw(width, height, bytes).map(DynamicImage::ImageRgba8),
        _ => None,
    };
    Ok(image.ok_or("its pixels do not match its size")?)
}

/// The samples of up to 8 `bits`, of which each `line` of bytes has `width`.
pub(super) fn unpack(packed: &[u8], line: usize, width: usize, bits: usize) -> impl Iterator<Item = u8> {
    let of_line = move |line| (0..width).map(move |x| sample(line, x * bits, bits));
    packed.chunks_exact(line).flat_map(of_line)
}

fn sample(line: &[u8], first_bit: usize, bits: usize) -> u8 {
    line[first_bit / 8] << (first_bit % 8) >> (8 - bits)
}
