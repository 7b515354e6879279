//! Gradient norms and weight histograms in the log.

use std::fmt::{self, Write};

use engine_core::{Config, Error, Result};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Callback, Hooks, Occasion, Outline, Run, Sight};

const MOST_BINS: usize = 1000;

/// Each `log_every` updates, logs each parameter's gradient norm and a histogram of its weights.
#[derive(Clone, Copy, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct ParameterStatistics {
    /// The bins of each histogram. With 0, only the gradient norms are logged, which costs nothing.
    bins: usize,
}

impl Default for ParameterStatistics {
    fn default() -> Self {
        Self { bins: 10 }
    }
}

impl Config for ParameterStatistics {
    const NAME: &str = "parameter_statistics";
    const VERSION: Option<u32> = Some(1);
    const WATCH_ONLY: bool = true;

    fn validate(&self) -> Result<()> {
        if self.bins > MOST_BINS {
            Err(Error::new(format!("must be at most {MOST_BINS}")).at("bins"))
        } else {
            Ok(())
        }
    }
}

impl Callback for ParameterStatistics {
    fn start(&self, _: &Outline) -> Result<Box<dyn Hooks + '_>> {
        Ok(Box::new(*self))
    }
}

impl Hooks for ParameterStatistics {
    fn reads_weights(&self) -> bool {
        false
    }

    fn sight(&self, occasion: Occasion) -> Sight {
        match occasion {
            Occasion::Log if self.bins > 0 => Sight::Weights,
            Occasion::Log => Sight::History,
            _ => Sight::Counts,
        }
    }

    fn on_log(&mut self, run: &Run) -> Result<()> {
        let mut lines = Logged::Update(run.updates).to_string();
        for (index, parameter) in run.network.parameters.iter().enumerate() {
            let weights = (self.bins > 0).then(|| Histogram::of(&parameter.export(run.weights), self.bins));
            let (name, grad_norm) = (&parameter.name, (run.gradient_norms)(index));
            write!(lines, "\n{}", Logged::Parameter { name, grad_norm, weights })?;
        }
        run.context.log(lines);
        Ok(())
    }
}

/// The counts in equal bins between the least and the greatest of some values.
#[derive(Debug, PartialEq)]
pub struct Histogram {
    /// The least value.
    pub low: f32,
    /// The greatest value, which the last bin includes.
    pub high: f32,
    /// The values in each bin.
    pub counts: Vec<usize>,
}

impl Histogram {
    /// Counts `values` in `bins` bins, of which there is at least one.
    pub fn of(values: &[f32], bins: usize) -> Self {
        let (low, high) = values.iter().fold((f32::INFINITY, f32::NEG_INFINITY), |(low, high), &value| {
            (low.min(value), high.max(value))
        });
        let mut counts = vec![0; bins];
        for value in values {
            counts[(((value - low) / (high - low) * bins as f32) as usize).min(bins - 1)] += 1;
        }
        Self { low, high, counts }
    }
}

/// A line that `parameter_statistics` logs. The log is its only record, as it must not change the result.
#[derive(Debug, PartialEq)]
pub enum Logged<'a> {
    /// The lines that follow are from after this update.
    Update(u64),
    /// One parameter.
    Parameter {
        /// Its name.
        name: &'a str,
        /// The norm of its gradient.
        grad_norm: f64,
        /// Its values, unless `bins` is 0.
        weights: Option<Histogram>,
    },
}

impl fmt::Display for Logged<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Update(update) => write!(f, "parameters after update {update}:"),
            Self::Parameter { name, grad_norm, weights } => {
                write!(f, "  {name}: grad_norm {grad_norm:.3e}")?;
                weights.iter().try_for_each(|Histogram { low, high, counts }| {
                    write!(f, ", weights from {low:.3e} to {high:.3e} {counts:?}")
                })
            }
        }
    }
}

impl<'a> Logged<'a> {
    /// Reads a line of a training log back, if it is one of these.
    pub fn parse(line: &'a str) -> Option<Self> {
        if let Some(update) = line.strip_prefix("parameters after update ") {
            return update.strip_suffix(':')?.parse().ok().map(Self::Update);
        }
        let (name, rest) = line.strip_prefix("  ")?.rsplit_once(": grad_norm ")?;
        let (grad_norm, rest) = rest.split_once(", weights from ").unwrap_or((rest, ""));
        let weights = || {
            let (low, rest) = rest.split_once(" to ")?;
            let (high, counts) = rest.split_once(' ')?;
            let counts = serde_json::from_str(counts).ok()?;
            Some(Histogram { low: low.parse().ok()?, high: high.parse().ok()?, counts })
        };
        Some(Self::Parameter { name, grad_norm: grad_norm.parse().ok()?, weights: weights() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_bin_includes_the_greatest_value() {
        let expected = Histogram { low: 0.0, high: 1.0, counts: vec![2, 0, 1, 2] };
        assert_eq!(Histogram::of(&[0.0, 0.1, 0.5, 0.9, 1.0], 4), expected);
        assert_eq!(Histogram::of(&[3.0, 3.0], 2), Histogram { low: 3.0, high: 3.0, counts: vec![2, 0] });
    }

    #[test]
    fn lines_are_read_back() {
        let parameter = |weights| Logged::Parameter { name: "odd: name.weight", grad_norm: 0.125, weights };
        for line in [Logged::Update(30), parameter(None), parameter(Some(Histogram::of(&[-0.5, 2.0], 3)))] {
            assert_eq!(Logged::parse(&line.to_string()).unwrap(), line);
        }
        assert_eq!(Logged::parse("update 10: loss 0.5, grad_norm 1.0"), None);
    }
}
