//! A split's columns as they are stored, for other programs.

use engine_core::Result;
use ndarray::{ArrayD, IxDyn};

use super::Split;
use super::schema::{Role, Storage};

/// One column of a split.
pub enum Values<'a> {
    /// A missing one is NaN.
    Numbers(ArrayD<f64>),
    /// As seconds since 1970.
    Dates(ArrayD<f64>),
    /// Each row's position among the names, which all splits share. A missing one is -1.
    Categories(ArrayD<i64>, Vec<&'a str>),
    /// Texts or whole documents.
    Texts(Vec<Option<&'a str>>),
    /// Rows x height x width x channels.
    Images(ArrayD<u8>),
    /// Rows x height x width.
    Masks(ArrayD<u8>),
    /// Arrays, or which labels apply.
    Arrays(ArrayD<f32>),
    /// Token IDs.
    Tokens(ArrayD<u32>),
}

impl Split {
    /// The names of the dataset's targets.
    pub fn target_names(&self) -> impl Iterator<Item = &str> {
        self.dataset().columns_in(Role::Target).map(|column| column.name.as_str())
    }

    /// A copy of any column.
    pub fn values(&self, name: &str) -> Result<Values<'_>> {
        let dataset = self.dataset();
        Ok(match &dataset.column(name)?.storage {
            Storage::Number { .. } => Values::Numbers(self.numbers(name)?.into_dyn()),
            Storage::Date { .. } => Values::Dates(self.numbers(name)?.into_dyn()),
            Storage::Category { cells, names, .. } => {
                let codes = self.cells(*cells).map(|cell| if cell.is_nan() { -1 } else { cell as i64 });
                Values::Categories(
                    ArrayD::from_shape_vec(IxDyn(&[self.len()]), codes.collect())?,
                    dataset.strings(names).collect(),
                )
            }
            Storage::Text { .. } | Storage::Document { .. } => Values::Texts(self.strings(name)?),
            Storage::Image { .. } => Values::Images(self.pixels(name)?),
            Storage::Mask { .. } => Values::Masks(self.pixels(name)?),
            Storage::Array { .. } => Values::Arrays(self.arrays(name)?),
            Storage::Doubles { shape, values } => Values::Numbers(self.gather(values, shape)?),
            Storage::Tokens { length, ids, .. } => Values::Tokens(self.gather(ids, &[*length])?),
        })
    }
}
