//! Columns of each type, from values in memory.

use super::DatasetWriter;
use super::schema::{Span, Storage};
use bytemuck::Pod;
use engine_core::{Error, Result};
use ndarray::{ArrayView, ArrayView1, ArrayView3, ArrayView4, ArrayViewD, Dimension};
use std::collections::BTreeMap;

impl DatasetWriter {
    /// Adds numbers, which training standardises. NaN is a missing value.
    pub fn numbers(&mut self, name: &str, values: ArrayView1<f64>) -> Result<()> {
        let cells = self.cells(&values.to_vec())?;
        self.add(name, values.len(), Storage::Number { cells })
    }

    /// Adds categories, or the classes of a target.
    pub fn categories<'a>(
        &mut self,
        name: &str,
        values: impl IntoIterator<Item = Option<&'a str>>,
    ) -> Result<()> {
        let (mut indices, mut names) = (BTreeMap::new(), Vec::new());
        let index = |value| {
            *indices.entry(value).or_insert_with(|| {
                names.push(value);
                (names.len() - 1) as f64
            })
        };
        let cells = to_cells(values, index);
        let storage =
            Storage::Category { cells: self.cells(&cells)?, names: self.strings(names)?, declared: false };
        self.add(name, cells.len(), storage)
    }

    /// Adds classes as indices into `labels`. A model has all of those, in that order.
    pub fn classes(&mut self, name: &str, labels: &[String], indices: ArrayView1<u32>) -> Result<()> {
        check_indices(name, indices.iter().map(|&index| index as usize), labels.len())?;
        let cells = self.cells(&indices.iter().map(|&index| f64::from(index)).collect::<Vec<_>>())?;
        let names = self.strings(labels.iter().map(String::as_str))?;
        self.add(name, indices.len(), Storage::Category { cells, names, declared: true })
    }

    /// Adds texts, which training turns into tokens.
    pub fn texts<'a>(&mut self, name: &str, values: impl IntoIterator<Item = Option<&'a str>>) -> Result<()> {
        let mut texts = Vec::new();
        let cells = to_cells(values, |text| {
            texts.push(text);
            (texts.len() - 1) as f64
        });
        let storage = Storage::Text { cells: self.cells(&cells)?, texts: self.strings(texts)? };
        self.add(name, cells.len(), storage)
    }

    /// Adds grey or RGB images as rows x height x width x channels. Training standardises each channel.
    pub fn images(&mut self, name: &str, images: ArrayView4<u8>) -> Result<()> {
        let (rows, height, width, channels) = images.dim();
        if channels != 1 && channels != 3 {
            return Err(Error::new(format!(
                "the images in `{name}` have {channels} channels, and must have 1 or 3"
            )));
        }
        let pixels = self.view(images)?;
        self.add(name, rows, Storage::Image { shape: [height, width, channels], pixels })
    }

    /// Adds masks as rows x height x width indices into `labels`. A pixel of 255 is ignored.
    pub fn masks(&mut self, name: &str, labels: &[String], masks: ArrayView3<u8>) -> Result<()> {
        let classes = masks.iter().filter(|&&pixel| pixel != super::schema::IGNORED_PIXEL);
        check_indices(name, classes.map(|&pixel| pixel.into()), labels.len())?;
        let ((rows, height, width), pixels) = (masks.dim(), self.view(masks)?);
        self.add(
            name,
            rows,
            Storage::Mask { shape: [height, width], labels: labels.into(), style: None, pixels },
        )
    }

    /// Adds arrays that are used unscaled. With four axes they are images, with the channels last.
    pub fn arrays(&mut self, name: &str, arrays: ArrayViewD<f32>) -> Result<()> {
        let (rows, shape) =
            arrays.shape().split_first().ok_or_else(|| Error::new(format!("`{name}` has no axes")))?;
        let values = self.view(arrays.view())?;
        self.add(name, *rows, Storage::Array { shape: shape.into(), labels: Vec::new(), values })
    }

    /// Adds a multi-label target as rows x labels, with 1 where a label applies and 0 where not.
    pub fn label_sets(
        &mut self,
        name: &str,
        labels: &[String],
        sets: ndarray::ArrayView2<f32>,
    ) -> Result<()> {
        let values = self.view(sets)?;
        self.add(
            name,
            sets.nrows(),
            Storage::Array { shape: vec![labels.len()], labels: labels.into(), values },
        )
    }

    fn view<T: Pod, D: Dimension>(&mut self, view: ArrayView<T, D>) -> Result<Span> {
        self.values(view.as_standard_layout().as_slice().expect("the layout is standard"))
    }
}

fn to_cells<'a>(
    values: impl IntoIterator<Item = Option<&'a str>>,
    mut index: impl FnMut(&'a str) -> f64,
) -> Vec<f64> {
    values.into_iter().map(|value| value.map_or(f64::NAN, &mut index)).collect()
}

fn check_indices(name: &str, indices: impl Iterator<Item = usize>, labels: usize) -> Result<()> {
    match indices.max() {
        Some(index) if index >= labels => {
            Err(Error::new(format!("`{name}` has the class {index}, and only {labels} labels")))
        }
        _ => Ok(()),
    }
}
