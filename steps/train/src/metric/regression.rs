//! Errors of predicted numbers, in the data's own units. Several targets are averaged.

use engine_core::{Config, Result};
use engine_data::TargetKind;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Direction, Metric, Predictions, Tally, Totals};
use crate::loss::unsuited;

/// The sums of one target column. Targets are measured from their centre.
struct Column {
    count: f64,
    squared_errors: f64,
    absolute_errors: f64,
    targets: f64,
    squared_targets: f64,
}

const SUMS_PER_COLUMN: usize = 5;

fn add_errors(predictions: &Predictions, tally: &mut Tally) {
    let (columns, _) = tally.sums.as_chunks_mut::<SUMS_PER_COLUMN>();
    for (guesses, targets) in predictions.numbers.rows() {
        let numbers = guesses.iter().zip(targets).zip(predictions.numbers.centres);
        for (sums, ((guess, target), centre)) in columns.iter_mut().zip(numbers) {
            let (error, target) = (guess - target, target - centre);
            let terms = [1.0, error * error, error.abs(), target, target * target];
            sums.iter_mut().zip(terms).for_each(|(sum, term)| *sum += term);
        }
    }
}

fn mean_over_columns(totals: &Totals, value: fn(Column) -> f64) -> f64 {
    let (columns, _) = totals.tally.sums.as_chunks::<SUMS_PER_COLUMN>();
    let values = columns.iter().map(|&[count, squared_errors, absolute_errors, targets, squared_targets]| {
        value(Column { count, squared_errors, absolute_errors, targets, squared_targets })
    });
    values.sum::<f64>() / columns.len() as f64
}

macro_rules! regression_metric {
    ($(#[$doc:meta])* $metric:ident, $name:literal, $direction:ident, $value:expr) => {
        $(#[$doc])*
        #[derive(Default, Serialize, Deserialize, JsonSchema)]
        pub struct $metric {}

        impl Config for $metric {
            const NAME: &str = $name;
            const VERSION: Option<u32> = Some(2);
        }

        impl Metric for $metric {
            fn sums(&self, target: &TargetKind) -> Result<usize> {
                match target {
                    TargetKind::Values { names } => Ok(names.len() * SUMS_PER_COLUMN),
                    _ => Err(unsuited("numbers", target)),
                }
            }

            fn add(&self, predictions: &Predictions, tally: &mut Tally) {
                add_errors(predictions, tally);
            }

            fn value(&self, totals: &Totals) -> f64 {
                mean_over_columns(totals, $value)
            }

            fn direction(&self) -> Option<Direction> {
                Some(Direction::$direction)
            }
        }
    };
}

regression_metric! {
    /// The root of the mean squared error.
    Rmse, "rmse", Lower, |column| (column.squared_errors / column.count).sqrt()
}

regression_metric! {
    /// The mean absolute error.
    Mae, "mae", Lower, |column| column.absolute_errors / column.count
}

regression_metric! {
    /// The share of the target's variance that the predictions explain. It is `null` for a constant target.
    R2, "r2", Higher, |column| {
        let spread = column.squared_targets - column.targets * column.targets / column.count;
        // Below this, the spread is the rounding error of a constant target.
        if spread > column.squared_targets * 1e-13 { 1.0 - column.squared_errors / spread } else { f64::NAN }
    }
}
