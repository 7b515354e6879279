//! Bringing pixels to another size.

use super::{Cause, MAX_PIXELS};
use fast_image_resize::images::{TypedImage, TypedImageRef};
use fast_image_resize::{FilterType, PixelTrait, ResizeAlg, ResizeOptions, Resizer};

/// How an image is brought to a size of another shape.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fit {
    /// Keep its proportions and its centre, bicubically.
    Crop,
    /// Keep all of it, bicubically.
    Stretch,
    /// As timm or transformers does for a checkpoint.
    Framed(Framing),
}

/// Scaling to whole pixels, and then cutting out the centre.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Framing {
    /// The height and width that the image is scaled to cover. They are at least those that are cut out.
    pub scaled: [usize; 2],
    /// Whether it gets exactly that size, and loses its proportions.
    pub stretches: bool,
    /// Whether the filter is bilinear, and not bicubic.
    pub is_bilinear: bool,
    /// Whether a margin that ends in half a pixel is rounded to even, as in timm, and not down.
    pub rounds_margin_to_even: bool,
}

impl Framing {
    /// For rows and for columns, where the cut starts in an image of the size `from`, and its length there.
    fn window(&self, from: [u32; 2], to: [u32; 2]) -> [(f64, f64); 2] {
        let (from, wanted) = (from.map(f64::from), self.scaled.map(|side| side as f64));
        [0, 1].map(|axis| {
            let scaled = match wanted {
                _ if self.stretches => wanted[axis],
                [height, width] if height == width => (height * from[axis] / from[0].min(from[1])).floor(),
                [height, width] => (from[axis] / (from[0] / height).min(from[1] / width)).round_ties_even(),
            };
            let (kept, step) = (f64::from(to[axis]), from[axis] / scaled);
            let margin = (scaled - kept) / 2.0;
            let start =
                step * if self.rounds_margin_to_even { margin.round_ties_even() } else { margin.floor() };
            (start, (step * kept).min(from[axis] - start))
        })
    }
}

/// The filters are polynomials and the sums are whole numbers, so every instruction set gives the same bytes.
pub(super) fn resize<P: PixelTrait>(
    pixels: Vec<u8>,
    from: [u32; 2],
    to: [usize; 3],
    fit: Fit,
) -> Result<Vec<u8>, Cause> {
    let to = [to[0] as u32, to[1] as u32];
    let with = |filter| ResizeOptions::new().resize_alg(ResizeAlg::Convolution(filter));
    match fit {
        Fit::Crop | Fit::Stretch if from == to => Ok(pixels),
        Fit::Crop => scale::<P>(&pixels, from, to, with(FilterType::CatmullRom).fit_into_destination(None)),
        Fit::Stretch => scale::<P>(&pixels, from, to, with(FilterType::CatmullRom)),
        Fit::Framed(framing) => {
            let [(top, down), (left, across)] = framing.window(from, to);
            let options =
                with(if framing.is_bilinear { FilterType::Bilinear } else { FilterType::CatmullRom });
            // Each pass rounds to bytes, and Pillow's first is along the rows.
            let between = [from[0], to[1]];
            if between[0] as usize * between[1] as usize > MAX_PIXELS {
                return Err(format!("scaling it would take over {MAX_PIXELS} pixels").into());
            }
            let pixels = scale::<P>(&pixels, from, between, options.crop(left, 0.0, across, from[0].into()))?;
            scale::<P>(&pixels, between, to, options.crop(0.0, top, to[1].into(), down))
        }
    }
}

fn scale<P: PixelTrait>(
    pixels: &[u8],
    from: [u32; 2],
    [height, width]: [u32; 2],
    options: ResizeOptions,
) -> Result<Vec<u8>, Cause> {
    let mut scaled = vec![0; height as usize * width as usize * P::size()];
    let source = TypedImageRef::<P>::from_buffer(from[1], from[0], pixels)?;
    Resizer::new().resize_typed(
        &source,
        &mut TypedImage::<P>::from_buffer(width, height, &mut scaled)?,
        &options,
    )?;
    Ok(scaled)
}
