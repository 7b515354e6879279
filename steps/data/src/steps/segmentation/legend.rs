//! Which class each pixel of a mask has.

use super::Segmentation;
use crate::dataset::schema::IGNORED_PIXEL;
use engine_core::{Error, Result};
use engine_formats::image::{MaskPixel, Palette};
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

/// More values than this are more likely blurred edges than classes, unless they are named.
pub(super) const MAX_UNNAMED_CLASSES: usize = 32;

/// The classes, and the pixel that stands for each unless there is a threshold.
pub(super) struct Legend {
    pub labels: Vec<String>,
    pub pixels: Vec<MaskPixel>,
    threshold: Option<u16>,
    ignored: Option<MaskPixel>,
}

impl Legend {
    /// The legend that the step's fields give, if they do.
    pub fn given(step: &Segmentation) -> Option<Self> {
        let (labels, pixels): (Vec<String>, _) = match (&step.labels, &step.colors) {
            (Some(labels), _) => (labels.clone(), (0..labels.len() as u16).map(MaskPixel::Value).collect()),
            (_, Some(colors)) => {
                colors.iter().map(|(name, &rgb)| (name.clone(), MaskPixel::from_rgb(rgb))).unzip()
            }
            _ => step.threshold.map(|_| (vec!["background".into(), "foreground".into()], Vec::new()))?,
        };
        // With two labels, masks of 0 and 255 would otherwise lose their whole foreground.
        let spares_255 = step.threshold.is_some()
            || pixels.contains(&MaskPixel::Value(255))
            || step.labels.is_some() && labels.len() <= 2;
        let ignored = step.ignore.or((!spares_255).then_some(255)).map(MaskPixel::Value);
        Some(Self { labels, pixels, threshold: step.threshold, ignored })
    }

    pub fn class(&self, pixel: MaskPixel, file: &Path) -> Result<u8> {
        match (self.threshold, self.pixels.iter().position(|&known| known == pixel)) {
            _ if Some(pixel) == self.ignored => Ok(IGNORED_PIXEL),
            (Some(threshold), _) => Ok(u8::from(pixel.level() >= threshold)),
            (None, Some(class)) => Ok(class as u8),
            (None, None) => {
                Err(Error::new(format!("{}: the pixel value {pixel} is none of the classes", file.display()))
                    .hint("add it to the classes, or set `ignore` or `threshold`"))
            }
        }
    }
}

/// The pixels in the masks so far, from which a legend follows.
#[derive(Default)]
pub(super) struct Survey {
    all: BTreeSet<MaskPixel>,
    marks_borders: bool,
}

impl Survey {
    pub fn add(&mut self, pixels: &[MaskPixel], file: &Path) -> Result<()> {
        self.marks_borders |= pixels.contains(&MaskPixel::Value(255))
            && pixels.iter().any(|pixel| matches!(pixel, MaskPixel::Value(1..64)));
        self.all.extend(pixels);
        if self.all.len() > MAX_UNNAMED_CLASSES {
            return Err(Error::new(format!(
                "the masks up to {} have over {MAX_UNNAMED_CLASSES} different values",
                file.display()
            ))
            .hint("set `threshold` if their edges are blurred, or name the classes in `labels`"));
        }
        Ok(())
    }

    pub fn legend(self, ignore: Option<u16>) -> Result<Legend> {
        let Self { mut all, marks_borders } = self;
        // Beside small indices, 255 marks borders and unlabelled parts. Beside 0 alone it is the foreground.
        let indices = all.iter().filter(|pixel| matches!(pixel, MaskPixel::Value(..64))).count();
        let ignored = ignore.or((indices >= 2 && indices + 1 == all.len()).then_some(255));
        if ignored != ignore && all.contains(&MaskPixel::Value(255)) && !marks_borders {
            let error =
                Error::new("some masks have small class numbers and others have 255, but none has both");
            return Err(error.hint("set `threshold` to 1 if both are the foreground, or `ignore` to 255"));
        }
        let ignored = ignored.map(MaskPixel::Value);
        all.retain(|&pixel| Some(pixel) != ignored);
        if all.len() < 2 {
            return Err(Error::new("the masks have fewer than two classes"));
        }
        let (labels, pixels) = all.into_iter().map(|pixel| (pixel.to_string(), pixel)).unzip();
        Ok(Legend { labels, pixels, threshold: None, ignored })
    }
}

/// Classes are palette indices, and tools that shrink PNG files reorder palettes.
#[derive(Default)]
pub(super) struct Palettes<'a> {
    used: BTreeMap<MaskPixel, (MaskPixel, &'a Path)>,
    first: Option<Palette>,
}

impl<'a> Palettes<'a> {
    /// Checks the colours of the indices that a mask uses against those in earlier masks.
    pub fn add(
        &mut self,
        indices: &[MaskPixel],
        colours: &[MaskPixel],
        palette: Option<Palette>,
        file: &'a Path,
    ) -> Result<()> {
        self.first = self.first.take().or(palette);
        if indices == colours {
            return Ok(());
        }
        for (&index, &colour) in indices.iter().zip(colours) {
            let (earlier, other) = *self.used.entry(index).or_insert((colour, file));
            if earlier != colour {
                let cause = format!(
                    "index {index} has different colours in the palettes of {} and {}",
                    other.display(),
                    file.display()
                );
                return Err(Error::new(cause).hint("name the classes by their `colors`"));
            }
        }
        Ok(())
    }

    /// The first palette, with the colours of the indices that only later masks use.
    pub fn joined(self) -> Option<Palette> {
        let mut palette = self.first?;
        for (index, (colour, _)) in self.used {
            let index = usize::from(index.level());
            palette.resize(palette.len().max(index + 1), [0; 3]);
            palette[index] = match colour {
                MaskPixel::Colour(rgb) => rgb,
                MaskPixel::Value(grey) => [grey as u8; 3],
            };
        }
        Some(palette)
    }
}
