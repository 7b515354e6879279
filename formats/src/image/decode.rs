//! Files to pixels. The format is told by the content, as downloaded images often have the wrong extension.

use super::{Cause, MAX_PIXELS};
use ::image::metadata::Orientation;
use ::image::{DynamicImage, GrayImage, ImageDecoder, ImageFormat, ImageReader, RgbImage};
use std::fs::File;
use std::io::{BufRead, BufReader, Cursor, Seek};
use std::path::Path;
use zune_jpeg::JpegDecoder;
use zune_jpeg::zune_core::colorspace::ColorSpace;
use zune_jpeg::zune_core::options::{DecoderOptions, JpegScale};

/// What a file's first bytes say.
struct Header {
    /// Height, width and channels, as stored.
    shape: [usize; 3],
    orientation: Orientation,
}

enum Decoder<R: BufRead + Seek, D> {
    /// The `image` crate's own JPEG reader paints a truncated file grey, and reports nothing.
    Jpeg(Box<JpegDecoder<R>>),
    Other(D),
}

fn open<R: BufRead + Seek + 'static>(mut file: R) -> Result<(Header, Decoder<R, impl ImageDecoder>), Cause> {
    let (header, decoder) = match ::image::guess_format(file.fill_buf()?) {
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
            let shape = [height, width, colours.num_components()];
            (
                Header { shape, orientation: orientation.unwrap_or(Orientation::NoTransforms) },
                Decoder::Jpeg(Box::new(decoder)),
            )
        }
        Ok(format @ (ImageFormat::Png | ImageFormat::Gif | ImageFormat::Bmp | ImageFormat::WebP)) => {
            let mut decoder = ImageReader::with_format(file, format).into_decoder()?;
            let (width, height) = decoder.dimensions();
            let shape =
                [height as usize, width as usize, if decoder.color_type().has_color() { 3 } else { 1 }];
            (Header { shape, orientation: decoder.orientation()? }, Decoder::Other(decoder))
        }
        _ => return Err("it is not a JPEG, PNG, GIF, BMP or WebP file".into()),
    };
    let [height, width, _] = header.shape;
    if !(1..=MAX_PIXELS).contains(&height.saturating_mul(width)) {
        return Err(format!("it claims {width}x{height} pixels, and the limit is {MAX_PIXELS} in all").into());
    }
    Ok((header, decoder))
}

/// It also refuses a size over the limit.
pub(super) fn orientation(path: &Path) -> Result<Orientation, Cause> {
    Ok(open(BufReader::new(File::open(path)?))?.0.orientation)
}

pub(super) fn shape(path: &Path) -> Result<[usize; 3], Cause> {
    use Orientation::{Rotate90, Rotate90FlipH, Rotate270, Rotate270FlipH};
    let (Header { shape: [height, width, channels], orientation }, _) =
        open(BufReader::new(File::open(path)?))?;
    let on_its_side = matches!(orientation, Rotate90 | Rotate90FlipH | Rotate270 | Rotate270FlipH);
    Ok(if on_its_side { [width, height, channels] } else { [height, width, channels] })
}

/// Decodes an image. A JPEG is decoded at a smaller size if that leaves twice `wanted_side` pixels each way.
pub(super) fn upright(path: &Path, wanted_side: usize) -> Result<DynamicImage, Cause> {
    let (header, decoder) = open(Cursor::new(std::fs::read(path)?))?;
    let mut image = match decoder {
        Decoder::Other(decoder) => DynamicImage::from_decoder(decoder)?,
        Decoder::Jpeg(mut decoder) => {
            let [height, width, channels] = header.shape;
            let mut scales = [JpegScale::Eighth, JpegScale::Quarter, JpegScale::Half].into_iter();
            let scale = scales.find(|scale| height.min(width) / scale.denominator() / 2 >= wanted_side);
            decoder.set_options(decoder.options().jpeg_set_scale(scale));
            let pixels = decoder.decode()?;
            let (width, height) = decoder.output_dimensions().ok_or("it has no size")?;
            let image = match channels {
                1 => GrayImage::from_raw(width as u32, height as u32, pixels).map(DynamicImage::from),
                _ => RgbImage::from_raw(width as u32, height as u32, pixels).map(DynamicImage::from),
            };
            image.ok_or("its pixels do not match its size")?
        }
    };
    image.apply_orientation(header.orientation);
    Ok(image)
}
