//! Batches straight from rows of numbers in memory, for predicting.

use std::ops::Range;

use engine_core::{Error, Result};

use super::{BatchShape, Loader};
use crate::Preprocessing;
use crate::preprocessing::InputRule;
use crate::preprocessing::features::{Encoding, Feature};
use crate::preprocessing::scaling::RowScaling;

/// The rows of a model whose only input is numbers. NaN is a missing value in a table's column.
pub struct Matrix<'a, T> {
    values: &'a [T],
    width: usize,
    rule: &'a InputRule,
    /// If each column of a table gives the model one number.
    scaling: Option<RowScaling>,
    batch_size: usize,
}

impl Preprocessing {
    /// The names of the columns in a [`Matrix`], if the model's only input is a table of numbers.
    pub fn number_columns(&self) -> Option<Vec<&str>> {
        let [InputRule::Features { columns }] = &self.inputs[..] else { return None };
        columns
            .iter()
            .map(|it| matches!(it.encoding, Encoding::Number { .. }).then_some(&*it.column))
            .collect()
    }

    /// The numbers in each row of a [`Matrix`], if the model takes one.
    pub fn matrix_width(&self) -> Option<usize> {
        match &self.inputs[..] {
            [InputRule::Array { width, .. }] => Some(*width),
            _ => self.number_columns().map(|columns| columns.len()),
        }
    }
}

impl<'a, T> Matrix<'a, T> {
    /// `values` has one row after another, each of `width` numbers.
    pub fn new(
        preprocessing: &'a Preprocessing,
        values: &'a [T],
        width: usize,
        batch_size: usize,
    ) -> Result<Self> {
        match preprocessing.matrix_width() {
            Some(wanted) if wanted == width => {
                let rule = &preprocessing.inputs[0];
                let plain = |feature: &Feature| match feature.encoding {
                    Encoding::Number { scaling } if !feature.flag_missing => Some(scaling),
                    _ => None,
                };
                let scaling = match rule {
                    // A few rows would not pay for laying it out.
                    InputRule::Features { columns } if values.len() > 8 * width => {
                        columns.iter().map(plain).collect::<Option<_>>().map(RowScaling::new)
                    }
                    _ => None,
                };
                Ok(Self { values, width, rule, scaling, batch_size })
            }
            Some(wanted) => {
                Err(Error::new(format!("the model takes {wanted} numbers in a row, and these have {width}")))
            }
            None => Err(Error::new("the model takes more than numbers")),
        }
    }
}

impl<T: Copy + Into<f64> + Sync> Loader for Matrix<'_, T> {
    fn examples(&self) -> Option<usize> {
        Some(self.values.len() / self.width)
    }

    fn batches_per_epoch(&self) -> Option<u64> {
        self.examples().map(|rows| rows.div_ceil(self.batch_size) as u64)
    }

    fn shape(&self, batch: u64) -> BatchShape {
        let rest = self.values.len() / self.width - batch as usize * self.batch_size;
        BatchShape { rows: rest.min(self.batch_size), length: 0 }
    }

    fn fill_floats(&self, batch: u64, rows: Range<usize>, _: usize, out: &mut [f32]) {
        let values = &self.values[(batch as usize * self.batch_size + rows.start) * self.width..];
        for (row, out) in
            values.chunks_exact(self.width).zip(out.chunks_exact_mut(out.len() / rows.len().max(1)))
        {
            match self.rule {
                _ if let Some(scaling) = &self.scaling => scaling.apply(row, out),
                InputRule::Array { scaling, .. } if scaling.is_empty() => {
                    out.iter_mut().zip(row).for_each(|(out, &value)| *out = value.into() as f32);
                }
                InputRule::Array { scaling, .. } => {
                    out.iter_mut()
                        .zip(row)
                        .zip(scaling)
                        .for_each(|((out, &value), it)| *out = it.apply(value.into()));
                }
                InputRule::Features { columns } => {
                    out.fill(0.0);
                    let fill = |start: usize, (feature, &value): (&Feature, &T)| {
                        feature.encode(value.into(), &[], &mut out[start..]);
                        start + feature.width()
                    };
                    columns.iter().zip(row).fold(0, fill);
                }
                _ => unreachable!("no other input has a matrix"),
            }
        }
    }
}
