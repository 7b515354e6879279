//! Where the time of a run goes.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::path::PathBuf;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use engine_backend::{Executed, Watcher};
use engine_core::{Context, Result, ResultExt};
use serde_json::{Value, json};

/// Trace viewers get slow beyond this. The table counts all calls.
const MOST_EVENTS: usize = 100_000;

/// The time in each kind of operation, and the first calls one by one.
pub struct Profile {
    path: PathBuf,
    start: Instant,
    records: Mutex<Records>,
}

#[derive(Default)]
struct Records {
    /// The time and the calls, by stage and operation.
    totals: BTreeMap<(&'static str, &'static str), (Duration, u64)>,
    events: Vec<Call>,
}

struct Call {
    stage: &'static str,
    operation: &'static str,
    layer: String,
    shard: usize,
    /// The floats that it wrote.
    elements: usize,
    start: Instant,
    duration: Duration,
}

impl Watcher for Profile {
    fn see(&self, shard: usize, Executed { operation, layer, backward, start, duration, output }: Executed) {
        let stage = if backward { "backward" } else { "forward" };
        self.add(Call {
            stage,
            operation,
            layer: layer.to_owned(),
            shard,
            elements: output.len(),
            start,
            duration,
        });
    }
}

impl Profile {
    pub fn new(path: PathBuf) -> Self {
        Self { path, start: Instant::now(), records: Mutex::default() }
    }

    /// Does `work`, and records it as `operation` if there is a profile.
    pub fn time<T>(profile: Option<&Self>, operation: &'static str, work: impl FnOnce() -> T) -> T {
        let Some(profile) = profile else { return work() };
        let (start, outcome) = (Instant::now(), work());
        profile.add(Call {
            stage: "",
            operation,
            layer: String::new(),
            shard: 0,
            elements: 0,
            start,
            duration: start.elapsed(),
        });
        outcome
    }

    fn add(&self, call: Call) {
        let mut records = self.records.lock().expect("nothing panics under this lock");
        let (time, calls) = records.totals.entry((call.stage, call.operation)).or_default();
        (*time, *calls) = (*time + call.duration, *calls + 1);
        if records.events.len() < MOST_EVENTS {
            records.events.push(call);
        }
    }

    /// Prints the table, and writes the trace in Chrome's format.
    pub fn finish(self, context: &Context) -> Result<()> {
        let (Records { totals, events }, elapsed) =
            (self.records.into_inner().expect("nothing panics under this lock"), self.start.elapsed());
        let microseconds = |time: Duration| time.as_secs_f64() * 1e6;
        let events =
            events.into_iter().map(|Call { stage, operation, layer, shard, elements, start, duration }| {
                let (start, duration) = (microseconds(start - self.start), microseconds(duration));
                json!({
                    "name": operation,
                    "cat": stage,
                    "ph": "X",
                    "ts": start,
                    "dur": duration,
                    "pid": 0,
                    "tid": shard,
                    "args": {"layer": layer, "elements": elements},
                })
            });
        let trace = json!({"traceEvents": events.collect::<Value>()}).to_string();
        std::fs::write(&self.path, trace).context(format!("cannot write `{}`", self.path.display()))?;

        let mut totals: Vec<_> = totals.into_iter().collect();
        totals.sort_by_key(|(_, (time, _))| std::cmp::Reverse(*time));
        let all: Duration = totals.iter().map(|(_, (time, _))| *time).sum();
        let mut table = format!("time per operation, added up over replicas, in a run of {elapsed:.2?}");
        write!(table, "\n  {:36} {:>10} {:>6} {:>10}", "operation", "time", "share", "calls")?;
        for ((stage, operation), (time, calls)) in totals {
            let (name, share) = (format!("{stage} {operation}"), 100.0 * time.div_duration_f64(all));
            write!(table, "\n  {:36} {time:>10.2?} {share:>5.1}% {calls:>10}", name.trim_start())?;
        }
        context.notice(format!(
            "{table}\nthe trace, for chrome://tracing or Perfetto, is in {}",
            self.path.display()
        ));
        Ok(())
    }
}
