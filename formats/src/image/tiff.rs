//! TIFF files. The `image` crate's reader lacks the palettes, floats and signed numbers that instruments write.

use super::decode::{Decoded, Header, of_bytes, unpack};
use super::{Cause, Levels, Palette};
use ::image::metadata::Orientation;
use ::image::{DynamicImage, ImageBuffer};
use ::tiff::ColorType;
use ::tiff::decoder::{Decoder, DecodingResult, Limits};
use ::tiff::tags::{ByteOrder, Tag};
use std::io::{Cursor, Read, Seek};

/// The `PhotometricInterpretation` of grey levels, and that of indices into a palette.
const GREY: u16 = 1;
const INDEXED: u16 = 3;

pub(super) fn is_tiff(start: &[u8]) -> bool {
    [b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"].iter().any(|magic| start.starts_with(*magic))
}

pub(super) fn header(file: impl Read + Seek) -> Result<Header, Cause> {
    let mut decoder = Decoder::new(file)?;
    let (width, height) = decoder.dimensions()?;
    let (samples, bits, is_grey) = match palette(&mut decoder)? {
        Some(palette) => (3, 8, palette.iter().all(|&[red, green, blue]| red == green && green == blue)),
        None => {
            let samples = samples(&mut decoder)?;
            (samples, decoder.colortype()?.bit_depth(), samples < 3)
        }
    };
    let orientation = decoder.find_tag_unsigned(Tag::Orientation)?.and_then(Orientation::from_exif);
    // Further pages that are smaller or marked are thumbnails, overviews and transparency.
    if decoder.more_images()
        && decoder.next_image().is_ok()
        && decoder.dimensions()? == (width, height)
        && decoder.find_tag_unsigned::<u32>(Tag::NewSubfileType)?.is_none_or(|kind| kind & 0b101 == 0)
    {
        return Err("it is a stack of several images; save each as a file".into());
    }
    Ok(Header {
        shape: [height as usize, width as usize, if is_grey { 1 } else { 3 }],
        orientation: orientation.unwrap_or(Orientation::NoTransforms),
        pixel_bytes: samples * usize::from(bits).div_ceil(8),
        jpeg: None,
    })
}

/// How many samples the decoder gives for each pixel.
fn samples(decoder: &mut Decoder<impl Read + Seek>) -> Result<usize, Cause> {
    let has_alpha = decoder.find_tag_unsigned_vec::<u16>(Tag::ExtraSamples)?.is_some_and(|it| it != [0]);
    match decoder.colortype()? {
        ColorType::Gray(1 | 2 | 4 | 8 | 16 | 32 | 64) => Ok(1),
        ColorType::Multiband { num_samples: 2, bit_depth: 8.. } if has_alpha => Ok(2),
        ColorType::RGB(8..)
        | ColorType::YCbCr(8)
        | ColorType::Multiband { num_samples: 3, bit_depth: 8.. } => Ok(3),
        ColorType::RGBA(8..) | ColorType::CMYK(8) => Ok(4),
        ColorType::Multiband { num_samples, .. } => {
            Err(format!("it has {num_samples} bands, and an image is grey or RGB; use `data::arrays`").into())
        }
        other => Err(format!("its colours are {other:?}; save it as grey or RGB").into()),
    }
}

fn palette(decoder: &mut Decoder<impl Read + Seek>) -> Result<Option<Palette>, Cause> {
    if decoder.find_tag_unsigned(Tag::PhotometricInterpretation)? != Some(INDEXED) {
        return Ok(None);
    }
    let map = decoder.get_tag_u16_vec(Tag::ColorMap)?;
    let count = map.len() / 3;
    Ok(Some((0..count).map(|index| [0, 1, 2].map(|part| (map[part * count + index] >> 8) as u8)).collect()))
}

/// The decoder refuses indices, and reads the same bytes if the file calls them grey levels.
fn call_indices_grey(bytes: &mut [u8]) -> Result<Option<Palette>, Cause> {
    let mut decoder = Decoder::new(Cursor::new(&*bytes))?;
    let Some(palette) = palette(&mut decoder)? else { return Ok(None) };
    let (start, order) = (decoder.ifd_pointer().map_or(0, |pointer| pointer.0), decoder.byte_order());
    let short = |it: u16| if order == ByteOrder::LittleEndian { it.to_le_bytes() } else { it.to_be_bytes() };
    // The sizes of a directory's count and of an entry, and where an entry has its value.
    let (count, entry, value) = if bytes[2..4] == short(43) { (8, 20, 12) } else { (2, 12, 8) };
    let mut entries = bytes.get_mut(start as usize + count..).unwrap_or_default().chunks_exact_mut(entry);
    if let Some(entry) = entries.find(|entry| entry[..2] == short(Tag::PhotometricInterpretation.to_u16())) {
        entry[value..value + 2].copy_from_slice(&short(GREY));
    }
    Ok(Some(palette))
}

pub(super) fn decode(mut bytes: Vec<u8>) -> Result<Decoded, Cause> {
    let palette = call_indices_grey(&mut bytes)?;
    // The header's size has been checked against our own limit.
    let mut limits = Limits::default();
    (limits.decoding_buffer_size, limits.intermediate_buffer_size) = (usize::MAX, bytes.len());
    let mut decoder = Decoder::new(Cursor::new(bytes))?.with_limits(limits);
    let ((width, height), colour, samples) =
        (decoder.dimensions()?, decoder.colortype()?, samples(&mut decoder)?);
    let mut buffer = DecodingResult::U8(Vec::new());
    let layout = decoder.read_image_to_buffer(&mut buffer)?;
    let pixels = height as usize * width as usize;
    let (values, units) = match buffer {
        DecodingResult::U8(packed) => {
            let mut values = match usize::from(colour.bit_depth()) {
                8 => interleave(packed, layout.planes, pixels, samples),
                bits => {
                    let step = if palette.is_some() { 1 } else { 255 / ((1 << bits) - 1) };
                    let line = (width as usize * bits).div_ceil(8);
                    unpack(&packed, line, width as usize, bits).map(|value| value * step).collect()
                }
            };
            match colour {
                ColorType::CMYK(_) => values = values.as_chunks().0.iter().flat_map(of_inks).collect(),
                ColorType::YCbCr(_) => {
                    values.as_chunks_mut().0.iter_mut().for_each(|it| *it = of_chroma(*it))
                }
                _ => {}
            }
            return Ok(Decoded { image: of_bytes([height, width], values)?, palette, units: None });
        }
        DecodingResult::U16(values) => (values, None),
        DecodingResult::U32(values) => to_16_bits(&values, |it| it as f32),
        DecodingResult::U64(values) => to_16_bits(&values, |it| it as f32),
        DecodingResult::I8(values) => to_16_bits(&values, f32::from),
        DecodingResult::I16(values) => to_16_bits(&values, f32::from),
        DecodingResult::I32(values) => to_16_bits(&values, |it| it as f32),
        DecodingResult::I64(values) => to_16_bits(&values, |it| it as f32),
        DecodingResult::F16(values) => to_16_bits(&values, f32::from),
        DecodingResult::F32(values) => to_16_bits(&values, |it| it),
        DecodingResult::F64(values) => to_16_bits(&values, |it| it as f32),
    };
    let values = interleave(values, layout.planes, pixels, samples);
    let image = match samples {
        1 => ImageBuffer::from_raw(width, height, values).map(DynamicImage::ImageLuma16),
        2 => ImageBuffer::from_raw(width, height, values).map(DynamicImage::ImageLumaA16),
        3 => ImageBuffer::from_raw(width, height, values).map(DynamicImage::ImageRgb16),
        _ => ImageBuffer::from_raw(width, height, values).map(DynamicImage::ImageRgba16),
    };
    Ok(Decoded { image: image.ok_or("its pixels do not match its size")?, palette: None, units })
}

/// Brings each pixel's samples together, if the file has a plane for each.
fn interleave<T: Copy>(values: Vec<T>, planes: usize, pixels: usize, samples: usize) -> Vec<T> {
    if planes == 1 {
        return values;
    }
    let places = (0..pixels).flat_map(|pixel| (0..samples).map(move |plane| plane * pixels + pixel));
    places.filter_map(|place| values.get(place).copied()).collect()
}

/// Whole numbers that fit stay as they are. Others are scaled, and come with what 0 and 65,535 stand for.
fn to_16_bits<T: Copy>(values: &[T], number: impl Fn(T) -> f32 + Copy) -> (Vec<u16>, Option<Levels>) {
    let numbers = values.iter().map(move |&value| number(value));
    if numbers.clone().all(|it| f32::from(it as u16) == it) {
        return (numbers.map(|it| it as u16).collect(), None);
    }
    // Maps mark their gaps with NaN or with the least float. Those become black.
    let units = Levels::of(numbers.clone().filter(|it| it.abs() < 1e30));
    (numbers.map(|it| (units.share(it) * 65_535.0 + 0.5) as u16).collect(), Some(units))
}

fn of_inks(&[cyan, magenta, yellow, black]: &[u8; 4]) -> [u8; 3] {
    [cyan, magenta, yellow].map(|ink| ((u32::from(255 - ink) * u32::from(255 - black) + 127) / 255) as u8)
}

/// From YCbCr, as JPEG defines it.
fn of_chroma(pixel: [u8; 3]) -> [u8; 3] {
    let [luma, blue, red] = pixel.map(f32::from);
    let (blue, red) = (blue - 128.0, red - 128.0);
    [1.402 * red, -0.344_136 * blue - 0.714_136 * red, 1.772 * blue].map(|part| (luma + part + 0.5) as u8)
}
