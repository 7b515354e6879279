//! Mask files into classes, decoded once each and on all cores.

use super::Segmentation;
use super::legend::{Legend, MAX_UNNAMED_CLASSES, Palettes, Survey};
use crate::DatasetWriter;
use crate::dataset::schema::Storage;
use crate::steps::pixels::IN_FLIGHT;
use engine_core::{Context, Error, Result};
use engine_formats::image::{Mask, MaskPixel};
use engine_formats::{Spool, Spooled, map_in_order};
use std::path::{Path, PathBuf};

/// Masks at their stored size, which wait for their place in the dataset.
pub(super) struct Masks {
    size: [usize; 2],
    labels: Vec<String>,
    codes: Spooled,
    /// For each mask, the class of each of its codes. Empty if the codes are the classes.
    classes: Vec<Vec<u8>>,
}

struct Decoded {
    /// A class for each pixel or, until the classes are known, its position among `distinct`.
    codes: Vec<u8>,
    distinct: Vec<MaskPixel>,
    colours: Vec<MaskPixel>,
}

impl Masks {
    pub fn read(
        step: &Segmentation,
        files: &[PathBuf],
        size: [usize; 2],
        mut codes: Spool,
        context: &Context,
    ) -> Result<Self> {
        let (given, progress) = (Legend::given(step), context.progress(files.len() as u64, "masks"));
        let (mut survey, mut palettes, mut found, mut seen) =
            (Survey::default(), Palettes::default(), Vec::new(), [false; 256]);
        let work = |index: usize| (&files[index], decode(step, &files[index], given.as_ref(), size));
        map_in_order(0..files.len(), IN_FLIGHT, work, |(file, decoded)| {
            context.stop_if_interrupted()?;
            progress.advance(1);
            let decoded = decoded?;
            palettes.add(&decoded.distinct, &decoded.colours, file)?;
            if given.is_none() {
                survey.add(&decoded.distinct, file)?;
                found.push(decoded.distinct);
            } else if !(seen[0] && seen[1]) {
                decoded.codes.iter().for_each(|&class| seen[usize::from(class)] = true);
            }
            Ok::<_, Error>(codes.append(&decoded.codes)?)
        })?;
        if let Some(threshold) = step.threshold.filter(|_| !(seen[0] && seen[1])) {
            let error = Error::new(format!("all pixels of the masks lie on one side of {threshold}"));
            return Err(error.hint("masks of 0 and 1 need no `threshold`").at("threshold"));
        }
        let legend = given.map_or_else(|| survey.legend(step.ignore), Ok)?;
        let classes = found.iter().zip(files).map(|(pixels, file)| {
            pixels.iter().map(|&pixel| legend.class(pixel, file)).collect::<Result<Vec<u8>>>()
        });
        Ok(Self {
            size,
            classes: classes.collect::<Result<_>>()?,
            labels: legend.labels,
            codes: codes.finish()?,
        })
    }

    pub fn write(self, writer: &mut DatasetWriter, column: &str) -> Result<()> {
        let masks = self.codes.chunks(self.size[0] * self.size[1]);
        let pixels = writer.span(|writer| {
            masks.clone().enumerate().try_for_each(|(index, codes)| match self.classes.get(index) {
                Some(classes) => {
                    writer.append(&Vec::from_iter(codes.iter().map(|&code| classes[usize::from(code)])))
                }
                None => writer.append(codes),
            })
        })?;
        writer.add(column, masks.len(), Storage::Mask { shape: self.size, labels: self.labels, pixels })
    }
}

fn decode(step: &Segmentation, file: &Path, legend: Option<&Legend>, size: [usize; 2]) -> Result<Decoded> {
    let mask = Mask::read(file)?;
    let by_colour = step.threshold.is_some() || step.colors.is_some();
    let distinct = if by_colour { Vec::new() } else { Vec::from_iter(mask.distinct(MAX_UNNAMED_CLASSES)) };
    let codes = stretch(&mask, size, |pixel| match legend {
        Some(legend) => legend.class(if by_colour { mask.colour(pixel) } else { pixel }, file),
        None => Ok(distinct.partition_point(|&other| other < pixel) as u8),
    })?;
    Ok(Decoded { codes, colours: distinct.iter().map(|&pixel| mask.colour(pixel)).collect(), distinct })
}

/// The code of the nearest pixel, for each pixel of the new size. Neighbours are mostly alike, so `code`
/// is asked only where they differ.
fn stretch(
    mask: &Mask,
    [height, width]: [usize; 2],
    code: impl Fn(MaskPixel) -> Result<u8>,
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
