//! What Slurm says about our jobs.

use std::collections::BTreeMap;

use engine_core::Result;

use crate::commands::{command, output};
use crate::folder::{JobName, Task};

/// A suffix in the place of a width leaves each field whole. The reason is free text, so it comes last.
const FIELDS: &str =
    "Comment:|,ArrayJobID:|,ArrayTaskID:|,State:|,NodeList:|,RestartCnt:|,PreemptTime:|,Reason:|";
const ENDED: [&str; 10] = [
    "BOOT_FAIL",
    "CANCELLED",
    "COMPLETED",
    "DEADLINE",
    "FAILED",
    "NODE_FAIL",
    "OUT_OF_MEMORY",
    "PREEMPTED",
    "REVOKED",
    "TIMEOUT",
];

/// A task as the queue shows it.
#[derive(Clone, Debug)]
pub struct Entry {
    /// The number of its job or array.
    pub job: String,
    pub state: String,
    pub nodes: String,
    pub restarts: u32,
    pub is_preempted: bool,
    pub reason: Option<String>,
}

impl Entry {
    pub fn has_ended(&self) -> bool {
        ENDED.contains(&self.state.as_str())
    }

    /// Whether its processes are being stopped. Only afterwards does the queue tell whether it will run again.
    pub fn is_stopping(&self) -> bool {
        self.state == "COMPLETING"
    }

    /// `pending (Resources)`.
    pub fn condition(&self) -> String {
        let requeued = if self.restarts > 0 && self.state == "PENDING" { "requeued and " } else { "" };
        let reason = self.reason.as_ref().map(|reason| format!(" ({reason})")).unwrap_or_default();
        format!("{requeued}{}{reason}", self.state.to_lowercase().replace('_', " "))
    }
}

/// This user's tasks, from any workspace. Slurm forgets those that have ended after some minutes.
pub fn read() -> Result<BTreeMap<Task, Entry>> {
    let options = ["--me", "--all", "--array", "--states=all", "--noheader", "--Format", FIELDS];
    Ok(output(command("squeue").args(options))?.lines().filter_map(parse).collect())
}

fn parse(line: &str) -> Option<(Task, Entry)> {
    let fields: Vec<&str> = line.trim_end().strip_suffix('|')?.splitn(8, '|').map(str::trim).collect();
    let [label, job, index, state, nodes, restarts, preempted, reason] = fields[..] else { return None };
    let entry = Entry {
        job: job.to_owned(),
        state: state.to_owned(),
        nodes: nodes.to_owned(),
        restarts: restarts.parse().unwrap_or(0),
        is_preempted: preempted.contains(|letter: char| letter.is_ascii_digit()),
        reason: (reason != "None").then(|| reason.to_owned()),
    };
    Some((Task { job: JobName::of_label(label)?, index: index.parse().ok() }, entry))
}
