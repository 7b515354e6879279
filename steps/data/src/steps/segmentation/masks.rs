//! Mask files into classes, decoded once each and on all cores.

use super::Segmentation;
use super::legend::{Legend, MAX_UNNAMED_CLASSES, Palettes, Survey};
use crate::DatasetWriter;
use crate::dataset::schema::{IGNORED_PIXEL, Storage};
use crate::steps::pixels::ImageFiles;
use crate::steps::unreadable::Unreadable;
use engine_core::{Error, Result};
use engine_formats::image::{Header, Mask, MaskPixel, MaskStyle, Palette};
use engine_formats::{Spool, Spooled};
use std::path::{Path, PathBuf};

/// Masks at their stored size, which wait for their place in the dataset.
pub(super) struct Masks {
    size: [usize; 2],
    labels: Vec<String>,
    style: MaskStyle,
    codes: Spooled,
    /// For each mask, the class of each of its codes. Empty if the codes are the classes.
    classes: Vec<Vec<u8>>,
}

struct Decoded {
    /// A class for each pixel or, until the classes are known, its position among `distinct`.
    codes: Vec<u8>,
    distinct: Vec<MaskPixel>,
    colours: Vec<MaskPixel>,
    palette: Option<Palette>,
    /// With a threshold, the darkest pixel below it and the brightest from it on.
    extremes: Extremes,
}

#[derive(Default)]
struct Extremes([Option<MaskPixel>; 2]);

impl Extremes {
    fn add(&mut self, class: u8, pixel: MaskPixel) {
        let Some(kept) = self.0.get_mut(usize::from(class)) else { return };
        // At the same level a grey goes before a colour, which is likely JPEG's noise.
        let rank = |pixel: MaskPixel| (if class == 0 { pixel.level() } else { !pixel.level() }, pixel);
        if kept.is_none_or(|kept| rank(pixel) < rank(kept)) {
            *kept = Some(pixel);
        }
    }
}

impl Masks {
    /// The masks of `unreadable` rows add no class, and all their pixels are ignored.
    pub fn read(
        step: &Segmentation,
        files: &ImageFiles,
        size @ [height, width]: [usize; 2],
        mut codes: Spool,
        unreadable: &mut Unreadable,
    ) -> Result<Self> {
        let given = Legend::given(step);
        let (mut survey, mut palettes, mut found, mut extremes) =
            (Survey::default(), Palettes::default(), Vec::new(), Extremes::default());
        let work =
            |file: &PathBuf| Mask::read(file).map(|mask| decode(step, &mask, file, given.as_ref(), size));
        let memory = |header: &Header| header.mask_memory() + 2 * (height * width) as u64;
        files.decode("masks", [height, width, 1], memory, work, |row, decoded| {
            let decoded =
                decoded.and_then(|decoded| decoded.map_err(|fault| unreadable.add(row, fault)).ok());
            let Some(decoded) = decoded.filter(|_| !unreadable.has(row)).transpose()? else {
                found.extend(given.is_none().then(Vec::new));
                return Ok(codes.append(&vec![IGNORED_PIXEL; height * width])?);
            };
            palettes.add(&decoded.distinct, &decoded.colours, decoded.palette, &files.files[row])?;
            if given.is_none() {
                survey.add(&decoded.distinct, &files.files[row])?;
                found.push(decoded.distinct);
            }
            for (class, pixel) in (0..).zip(decoded.extremes.0) {
                pixel.into_iter().for_each(|pixel| extremes.add(class, pixel));
            }
            Ok(codes.append(&decoded.codes)?)
        })?;
        if let Some(threshold) = step.threshold.filter(|_| extremes.0.contains(&None)) {
            let error = Error::new(format!("all pixels of the masks lie on one side of {threshold}"));
            return Err(error.hint("masks of 0 and 1 need no `threshold`").at("threshold"));
        }
        let legend = given.map_or_else(|| survey.legend(step.ignore), Ok)?;
        let classes = found.iter().zip(files.files).map(|(pixels, file)| {
            pixels.iter().map(|&pixel| legend.class(pixel, file)).collect::<Result<Vec<u8>>>()
        });
        let classes = classes.collect::<Result<_>>()?;
        let pixels =
            if step.threshold.is_some() { extremes.0.into_iter().flatten().collect() } else { legend.pixels };
        let style = MaskStyle { pixels, palette: palettes.joined() };
        Ok(Self { size, classes, style, labels: legend.labels, codes: codes.finish()? })
    }

    pub fn write(self, writer: &mut DatasetWriter, column: &str) -> Result<()> {
        let masks = self.codes.chunks(self.size[0] * self.size[1]);
        let pixels = writer.span(|writer| {
            masks.clone().enumerate().try_for_each(|(index, codes)| match self.classes.get(index) {
                Some(classes) => {
                    let class = |&code: &u8| classes.get(usize::from(code)).copied().unwrap_or(IGNORED_PIXEL);
                    writer.append(&Vec::from_iter(codes.iter().map(class)))
                }
                None => writer.append(codes),
            })
        })?;
        let storage =
            Storage::Mask { shape: self.size, labels: self.labels, style: Some(self.style), pixels };
        writer.add(column, masks.len(), storage)
    }
}

fn decode(
    step: &Segmentation,
    mask: &Mask,
    file: &Path,
    legend: Option<&Legend>,
    size: [usize; 2],
) -> Result<Decoded> {
    let by_colour = step.threshold.is_some() || step.colors.is_some();
    let distinct = if by_colour { Vec::new() } else { Vec::from_iter(mask.distinct(MAX_UNNAMED_CLASSES)) };
    let mut extremes = Extremes::default();
    let codes = stretch(mask, size, |pixel| {
        let Some(legend) = legend else { return Ok(distinct.partition_point(|&other| other < pixel) as u8) };
        let pixel = if by_colour { mask.colour(pixel) } else { pixel };
        legend.class(pixel, file).inspect(|&class| extremes.add(class, pixel))
    })?;
    let colours = distinct.iter().map(|&pixel| mask.colour(pixel)).collect();
    Ok(Decoded {
        codes,
        colours,
        distinct,
        palette: mask.palette().filter(|_| !by_colour).cloned(),
        extremes,
    })
}

/// The code of the nearest pixel, for each pixel of the new size. Neighbours are mostly alike, so `code`
/// is asked only where they differ.
fn stretch(
    mask: &Mask,
    [height, width]: [usize; 2],
    mut code: impl FnMut(MaskPixel) -> Result<u8>,
) -> Result<Vec<u8>> {
    let nearest = |index: usize, size: usize, own: usize| (2 * index + 1) * own / (2 * size);
    let columns: Vec<usize> = (0..width).map(|x| nearest(x, width, mask.size[1])).collect();
    let (mut codes, mut last) = (vec![0; height * width], (None, 0));
    for (y, codes) in codes.chunks_mut(width).enumerate() {
        let row = nearest(y, height, mask.size[0]);
        for (out, &column) in codes.iter_mut().zip(&columns) {
            let pixel = mask.pixel(row, column);
            if last.0 != Some(pixel) {
                last = (Some(pixel), code(pixel)?);
            }
            *out = last.1;
        }
    }
    Ok(codes)
}
