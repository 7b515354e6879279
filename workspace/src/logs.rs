//! What the attempts at a key said.

use std::fs;

use crate::durable::{self, Durability};
use crate::error::if_present;
use crate::{Area, Digest, OrCannot, Result, Workspace};

/// How much of the earlier attempts' logs stays, counted from their end.
const MOST_KEPT: usize = 4 << 20;

impl Workspace {
    /// Moves the log of `key` behind those of the attempts before it. The caller holds the key's lock.
    pub fn retire_log(&self, key: Digest) -> Result<()> {
        let (latest, earlier) = (self.path(Area::Logs, key), self.path(Area::EarlierLogs, key));
        let Some(log) = if_present(fs::read(&latest).or_cannot("read", &latest))? else { return Ok(()) };
        let ended = latest.metadata().and_then(|log| log.modified()).or_cannot("read", &latest)?;
        let ended = jiff::Timestamp::try_from(ended).unwrap_or_default().strftime("%Y-%m-%d %H:%M:%S UTC");
        let end = format!("--- end of an attempt, {ended} ---\n");
        let all = [fs::read(&earlier).unwrap_or_default(), log, end.into_bytes()].concat();
        durable::replace(&earlier, &[&all[all.len().saturating_sub(MOST_KEPT)..]], Durability::Lazy)?;
        durable::remove(&latest)
    }

    /// Gives `key` the logs that were written under `config_key`, before the step's dependencies were known.
    pub fn copy_logs(&self, config_key: Digest, key: Digest) {
        for area in [Area::Logs, Area::EarlierLogs] {
            let (from, to) = (self.path(area, config_key), self.path(area, key));
            // A result is worth more than its log.
            let _ = fs::remove_file(&to);
            let _ = fs::hard_link(&from, &to).or_else(|_| fs::copy(&from, &to).map(drop));
        }
    }
}
