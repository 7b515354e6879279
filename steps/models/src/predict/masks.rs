//! Predicted masks as PNG files.

use std::collections::BTreeSet;
use std::path::Path;

use engine_core::{Error, Result, ResultExt};
use engine_data::Split;
use engine_formats::image::MaskStyle;
use ndarray::Array2;

use super::rows::Rows;

/// Writes each example's mask, in the size of its original image where that is known.
pub struct Masks<'a> {
    folder: &'a Path,
    names: Vec<String>,
    sizes: Vec<[usize; 2]>,
    /// The height, width and classes of the model's output.
    shape: [usize; 3],
    style: MaskStyle,
}

impl<'a> Masks<'a> {
    pub fn new(
        folder: &'a Path,
        split: &Split,
        files: Option<&[&str]>,
        shape: [usize; 3],
        style: Option<&MaskStyle>,
    ) -> Result<Self> {
        if shape[2] > 256 {
            return Err(Error::new(format!(
                "a mask image holds at most 256 classes, and the model has {}",
                shape[2]
            )));
        }
        let sizes = match (split.numbers("height"), split.numbers("width")) {
            (Ok(heights), Ok(widths)) => {
                heights.iter().zip(widths).map(|(&height, width)| [height as usize, width as usize]).collect()
            }
            _ => vec![[shape[0], shape[1]]; split.len()],
        };
        let stem = |file: &&str| {
            file.rsplit_once('.').map_or(*file, |(stem, _)| stem).replace(['/', '\\', ':'], "_")
        };
        // Some file systems take no notice of case.
        let are_distinct = |stems: &Vec<String>| {
            BTreeSet::from_iter(stems.iter().map(|it| it.to_lowercase())).len() == stems.len()
        };
        let stems = files.map(|files| files.iter().map(stem).collect()).filter(are_distinct);
        let stems = stems.unwrap_or_else(|| (0..split.len()).map(|example| example.to_string()).collect());
        let style = style.cloned().unwrap_or_else(|| MaskStyle::plain(shape[2]));
        std::fs::create_dir_all(folder).context(format!("cannot create `{}`", folder.display()))?;
        Ok(Self { folder, names: stems.into_iter().map(|stem| stem + ".png").collect(), sizes, shape, style })
    }

    /// Writes the file, and as cells its name and the share of its pixels that each class has.
    pub fn write(&self, rows: &mut Rows, example: usize, chosen: &[usize]) -> Result<()> {
        let ([height, width, classes], [full_height, full_width]) = (self.shape, self.sizes[example]);
        let mut counts = vec![0usize; classes];
        let nearest = |position: usize, from: usize, to: usize| (2 * position + 1) * to / (2 * from);
        let mask = Array2::from_shape_fn((full_height, full_width), |(row, column)| {
            let class =
                chosen[nearest(row, full_height, height) * width + nearest(column, full_width, width)];
            counts[class] += 1;
            class as u8
        });
        self.style.write_png(&self.folder.join(&self.names[example]), mask.view())?;
        rows.text(&self.names[example]);
        counts.into_iter().for_each(|count| rows.number((count as f64 / mask.len() as f64) as f32));
        Ok(())
    }
}
