//! The limits on a pipeline with its sweeps fanned out. They are checked before the copies are made.

use serde_json::Value;

use crate::{Error, Result};

/// The most steps, counting each point of a sweep.
pub(super) const MOST_STEPS: usize = 200_000;
/// The most values in all their configs.
const MOST_VALUES: usize = 20_000_000;

/// What a pipeline has used of its limits.
#[derive(Default)]
pub(super) struct Budget {
    steps: usize,
    values: usize,
}

impl Budget {
    /// Counts some steps, and the values that each holds.
    pub fn spend(&mut self, steps: usize, values_each: usize) -> Result<()> {
        self.steps += steps;
        self.values = self.values.saturating_add(steps.saturating_mul(values_each));
        if self.steps > MOST_STEPS {
            return Err(too_many_steps());
        } else if self.values > MOST_VALUES {
            let cause =
                format!("the steps hold more than {MOST_VALUES} values, counting each point of a sweep");
            return Err(Error::new(cause).hint("move long lists and texts to files"));
        }
        Ok(())
    }
}

pub(super) fn too_many_steps() -> Error {
    Error::new(format!("the pipeline has more than {MOST_STEPS} steps, counting each point of a sweep"))
}

/// The values in a config. Text counts as one for every 64 bytes, which is about what a value takes in memory.
pub(super) fn values_in(value: &Value) -> usize {
    1 + match value {
        Value::String(text) => text.len() / 64,
        Value::Array(items) => items.iter().map(values_in).sum(),
        Value::Object(fields) => fields.iter().map(|(name, value)| name.len() / 64 + values_in(value)).sum(),
        _ => 0,
    }
}
