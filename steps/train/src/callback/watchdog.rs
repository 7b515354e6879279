//! Reporting a batch that takes too long.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::Scope;
use std::time::Duration;

use engine_core::{Context, Result};

use super::{Hooks, Occasion, Run, Sight};

/// A stall is noticed up to this fraction of the timeout late.
const LOOKS_PER_TIMEOUT: u32 = 4;

/// Gives signs of life to a thread, which ends when this is dropped.
pub struct Watchdog {
    signs: Arc<Signs>,
    _alive: Sender<()>,
}

#[derive(Default)]
struct Signs {
    update: AtomicU64,
    /// The validation batches since the update.
    validated: AtomicU64,
}

impl Watchdog {
    pub fn start<'scope>(
        scope: &'scope Scope<'scope, '_>,
        context: &'scope Context,
        timeout: Duration,
    ) -> Self {
        let (signs, (alive, ended)) = (Arc::new(Signs::default()), mpsc::channel());
        let watched = Arc::clone(&signs);
        scope.spawn(move || {
            let (mut last, mut unchanged) = ((0, 0), 0u32);
            while ended.recv_timeout(timeout / LOOKS_PER_TIMEOUT) == Err(RecvTimeoutError::Timeout) {
                let now = (watched.update.load(Relaxed), watched.validated.load(Relaxed));
                (last, unchanged) = (now, if now == last { unchanged.saturating_add(1) } else { 0 });
                if unchanged == LOOKS_PER_TIMEOUT && now.0 > 0 {
                    let batch = if now.1 > 0 { "a validation batch after" } else { "the batch of" };
                    context.notice(format!(
                        "{batch} update {} has stalled for over {timeout:?}; still waiting",
                        now.0
                    ));
                }
            }
        });
        Self { signs, _alive: alive }
    }
}

impl Hooks for Watchdog {
    fn reads_weights(&self) -> bool {
        false
    }

    fn sight(&self, _: Occasion) -> Sight {
        Sight::Counts
    }

    fn before_update(&mut self, run: &mut Run) -> Result<()> {
        self.signs.update.store(run.updates + 1, Relaxed);
        self.signs.validated.store(0, Relaxed);
        Ok(())
    }

    fn before_validation_batch(&mut self, _: &str, _: u64) {
        self.signs.validated.fetch_add(1, Relaxed);
    }

    fn after_run(&mut self, _: &mut Run) -> Result<()> {
        self.signs.update.store(0, Relaxed);
        Ok(())
    }
}
