//! A split's targets of a regression.

use crate::Split;
use crate::dataset::schema::Column;
use crate::preprocessing::target_scaling::TargetScaling;
use crate::wording;
use engine_core::{Error, Result};

pub(super) struct Values {
    /// What the loss compares outputs with.
    pub scaled: Vec<f32>,
    /// In the data's own units. It is empty if those are the same numbers.
    pub exact: Vec<f64>,
    pub width: usize,
    pub notes: Vec<String>,
}

impl Values {
    pub fn unscaled(scaled: Vec<f32>, width: usize) -> Self {
        Self { scaled, exact: Vec::new(), width, notes: Vec::new() }
    }

    pub fn of_numbers(split: &Split, columns: &[String], scaling: &[TargetScaling]) -> Result<Self> {
        let mut exact = vec![0.0; split.len() * columns.len()];
        for (index, name) in columns.iter().enumerate() {
            let numbers = split.numbers(name)?;
            if let Some(example) = numbers.iter().position(|value| !value.is_finite()) {
                let (row, split) = (example + 1, split.name());
                return Err(Error::new(format!("target `{name}` has no value in row {row} of `{split}`")));
            }
            exact[index..]
                .iter_mut()
                .step_by(columns.len())
                .zip(numbers)
                .for_each(|(out, value)| *out = value);
        }
        Ok(Self::new(split, exact, scaling, columns))
    }

    /// Without any `scaling`, the values are used as they are.
    pub fn of_arrays(
        split: &Split,
        column: &Column,
        width: usize,
        scaling: &[TargetScaling],
    ) -> Result<Self> {
        let name = &column.name;
        let own = column.storage.array_width().ok_or_else(|| column.mismatch("arrays"))?;
        if own != width {
            return Err(Error::new(format!("the model predicts {width} values, and `{name}` has {own}")));
        }
        let values = || (0..split.len()).flat_map(|example| split.array_row(&column.storage, example));
        if scaling.is_empty() && values().all(|value| f64::from(value as f32) == value) {
            return Ok(Self::unscaled(values().map(|value| value as f32).collect(), width));
        }
        let scaling = if scaling.is_empty() { &vec![TargetScaling::NONE; width] } else { scaling };
        Ok(Self::new(split, values().collect(), scaling, std::slice::from_ref(name)))
    }

    fn new(split: &Split, exact: Vec<f64>, scaling: &[TargetScaling], names: &[String]) -> Self {
        let (width, mut outliers) = (scaling.len(), vec![0; scaling.len()]);
        let scale = |(&value, column): (&f64, usize)| {
            let (scaled, is_outlier) = scaling[column].apply(value);
            outliers[column] += usize::from(is_outlier);
            scaled
        };
        let scaled = exact.iter().zip((0..width).cycle()).map(scale).collect();
        let counted =
            outliers.iter().zip(scaling).zip(names.iter().cycle()).filter(|((count, _), _)| **count > 0);
        let notes = counted.map(|((count, scaling), name)| {
            format!(
                "target `{name}`: {count} value(s) of `{}` lie far outside the usual range of training ({}); the loss \
                 takes each as the nearer end of that, and the metrics take it as it is; {}",
                split.name(),
                wording::range(scaling.range()),
wording::UNCLIPPED
            )
        });
        Self { scaled, exact, width, notes: notes.collect() }
    }
}
