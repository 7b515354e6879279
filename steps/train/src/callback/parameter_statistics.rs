//! Gradient norms and weight histograms in the log.

use std::fmt::Write;

use engine_core::{Config, Error, Result};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Callback, Hooks, Outline, Run};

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
    fn on_log(&mut self, run: &Run) -> Result<()> {
        let mut lines = format!("parameters after update {}:", run.updates);
        for (index, parameter) in run.network.parameters.iter().enumerate() {
            write!(lines, "\n  {}: grad_norm {:.3e}", parameter.name, (run.gradient_norms)(index))?;
            if self.bins > 0 {
                let (low, high, counts) = histogram(&parameter.export(run.weights), self.bins);
                write!(lines, ", weights from {low:.3e} to {high:.3e} {counts:?}")?;
            }
        }
        run.context.log(lines);
        Ok(())
    }
}

/// The least and the greatest value, and the counts in equal bins between them.
fn histogram(values: &[f32], bins: usize) -> (f32, f32, Vec<usize>) {
    let (low, high) = values
        .iter()
        .fold((f32::INFINITY, f32::NEG_INFINITY), |(low, high), &value| (low.min(value), high.max(value)));
    let mut counts = vec![0; bins];
    for value in values {
        counts[(((value - low) / (high - low) * bins as f32) as usize).min(bins - 1)] += 1;
    }
    (low, high, counts)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_bin_includes_the_greatest_value() {
        assert_eq!(histogram(&[0.0, 0.1, 0.5, 0.9, 1.0], 4), (0.0, 1.0, vec![2, 0, 1, 2]));
        assert_eq!(histogram(&[3.0, 3.0], 2), (3.0, 3.0, vec![2, 0]));
    }
}
