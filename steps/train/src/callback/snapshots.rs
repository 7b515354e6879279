//! Keeping the weights of earlier updates in the result.

use std::num::NonZeroUsize;

use engine_core::{Config, Result, ResultExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Callback, Hooks, Occasion, Outline, Run, Sight, Traits};
use crate::{Span, TrainedModel, weights};

/// Stores the weights at intervals and after the last update, for `average_snapshots` and
/// `eval_snapshots`. Unlike checkpoints, they are part of the result.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Snapshots {
    /// The time from one to the next.
    every: Span,
    /// How many of the last ones to keep. By default, all. They stay in memory until the run ends.
    keep: Option<NonZeroUsize>,
}

impl Default for Snapshots {
    fn default() -> Self {
        Self { every: Span::EPOCH, keep: None }
    }
}

impl Config for Snapshots {
    const NAME: &str = "snapshots";
    const VERSION: Option<u32> = Some(1);
}

impl Callback for Snapshots {
    fn start(&self, outline: &Outline) -> Result<Box<dyn Hooks + '_>> {
        let every = self.every.updates(outline.length.per_epoch).at("every")?;
        let keep = self.keep.map_or(usize::MAX, NonZeroUsize::get);
        Ok(Box::new(Taker { every, keep, most: keep.min(outline.length.updates.div_ceil(every) as usize) }))
    }

    fn traits(&self) -> Traits {
        Traits { ignores_length: true, ..Traits::default() }
    }
}

struct Taker {
    every: u64,
    keep: usize,
    most: usize,
}

impl Taker {
    fn take(&self, run: &mut Run) {
        let copy = run.copy_kept_weights();
        // The padding makes the order of the names that of the updates.
        run.memory.arrays.insert(format!("{:020}", run.updates), copy);
        if run.memory.arrays.len() > self.keep {
            run.memory.arrays.pop_first();
        }
    }
}

impl Hooks for Taker {
    fn reads_weights(&self) -> bool {
        false
    }

    fn sight(&self, _: Occasion) -> Sight {
        Sight::Counts
    }

    fn arrays(&self) -> usize {
        self.most
    }

    fn after_update(&mut self, run: &mut Run) -> Result<()> {
        if run.updates.is_multiple_of(self.every) {
            self.take(run);
        }
        Ok(())
    }

    fn after_run(&mut self, run: &mut Run) -> Result<()> {
        self.take(run);
        for (update, snapshot) in &run.memory.arrays {
            let path = TrainedModel::snapshot_path(run.context.output(), update.parse()?);
            path.parent()
                .map(std::fs::create_dir_all)
                .transpose()
                .context("cannot make the folder of snapshots")?;
            weights::write(&path, &*run.network.architecture, &weights::tensors(run.network, snapshot))?;
        }
        Ok(())
    }
}
