//! The progress bar, the lines of the step's log, and the history so far.

use std::collections::VecDeque;
use std::fmt::Write;
use std::time::{Duration, Instant};

use engine_core::{Context, Progress, Result};

use super::feed::Feed;
use super::{Hooks, Occasion, Report, Run, Sight};
use crate::train::History;

/// Updates can take microseconds, so lines are gathered and written together.
const WRITE_EVERY: Duration = Duration::from_millis(500);

/// Shows running means, speed and the time left.
pub struct Log<'a> {
    context: &'a Context,
    total: u64,
    /// The updates over which means are taken.
    window: u64,
    progress: Option<Progress>,
    started: Mark,
    /// The lines whose updates a device has yet to report. Waiting for those would leave it idle.
    due: VecDeque<Mark>,
    /// What the next line's speed is measured from.
    last_line: Mark,
    last_write: Instant,
    lines: String,
    feed: Feed,
    /// What the bar says about the last validation.
    validation: String,
    val_metric_name: &'a str,
}

/// How far the run was at some time.
#[derive(Clone, Copy)]
struct Mark {
    time: Instant,
    updates: u64,
    examples: u64,
    tokens: u64,
}

impl Mark {
    fn of(run: &Run) -> Self {
        Self { time: Instant::now(), updates: run.updates, examples: run.examples, tokens: run.tokens }
    }

    fn write_speed(self, earlier: Self, text: &mut String) {
        let (count, unit) = match self.tokens {
            0 => (self.examples - earlier.examples, " examples/s"),
            tokens => (tokens - earlier.tokens, " tokens/s"),
        };
        let speed = count as f64 / (self.time - earlier.time).as_secs_f64();
        text.extend([itoa::Buffer::new().format(speed.round() as u64), unit]);
    }
}

impl<'a> Log<'a> {
    pub fn new(context: &'a Context, total: u64, window: u64, val_metric_name: &'a str) -> Self {
        let started = Mark { time: Instant::now(), updates: 0, examples: 0, tokens: 0 };
        let (lines, validation) = Default::default();
        Self {
            context,
            total,
            window,
            progress: None,
            started,
            due: VecDeque::new(),
            last_line: started,
            last_write: started.time,
            lines,
            feed: Feed::new(context),
            validation,
            val_metric_name,
        }
    }

    fn add_due_lines(&mut self, history: &History) {
        while let Some(now) = self.due.pop_front_if(|line| line.updates <= history.recorded()) {
            let mut digits = itoa::Buffer::new();
            self.lines.extend(["update ", digits.format(now.updates), ": "]);
            let latest = history.means_until(now.updates, 1);
            for ((name, mean), (_, last)) in history.means_until(now.updates, self.window).zip(latest) {
                // A setting is told as it stands now; only what is measured has noise to average out.
                let is_setting = matches!(name, "learning_rate" | "loss_scale");
                if !mean.is_nan() {
                    write_value(&mut self.lines, name, if is_setting { last } else { mean });
                }
            }
            now.write_speed(self.last_line, &mut self.lines);
            let pace =
                (now.time - self.started.time).as_secs_f64() / (now.updates - self.started.updates) as f64;
            let left = (pace * (self.total - now.updates) as f64).round() as u64;
            self.lines.extend([", ETA ", digits.format(left), " s\n"]);
            let writes = now.time - self.last_write >= WRITE_EVERY;
            // Updates that run ahead are asked for in bursts, which only a longer stretch evens out.
            if self.due.is_empty() || writes {
                self.last_line = now;
            }
            if writes {
                self.write_lines();
                self.last_write = now.time;
            }
        }
    }

    fn write_lines(&mut self) {
        if !self.lines.is_empty() {
            self.context.log(self.lines.trim_end());
            self.lines.clear();
        }
    }
}

/// Appends `name value, ` with about four digits. The standard formatting would cost more than a small update.
fn write_value(text: &mut String, name: &str, value: f64) {
    let scale = [1.0, 1e4, 1e6, 1e8, 1e10, 1e12]
        .into_iter()
        .find(|scale| value.abs() * scale >= 100.0)
        .unwrap_or(1e12);
    text.extend([name, " ", zmij::Buffer::new().format((value * scale).round() / scale), ", "]);
}

impl Hooks for Log<'_> {
    fn reads_weights(&self) -> bool {
        false
    }

    fn sight(&self, _: Occasion) -> Sight {
        Sight::Counts
    }

    fn before_run(&mut self, run: &mut Run) -> Result<()> {
        self.progress = Some(self.context.progress(self.total, "updates").resumed_at(run.updates));
        (self.started, self.last_line) = (Mark::of(run), Mark::of(run));
        Ok(())
    }

    fn after_update(&mut self, run: &mut Run) -> Result<()> {
        let message = || {
            let mut text = String::new();
            // On a GPU, the first losses arrive a few updates late.
            let loss = run.history.mean("loss", self.window);
            if !loss.is_nan() {
                write_value(&mut text, "loss", loss);
            }
            text.push_str(&self.validation);
            Mark::of(run).write_speed(self.started, &mut text);
            text
        };
        self.progress.iter().for_each(|progress| progress.set(run.updates, message));
        self.add_due_lines(run.history);
        self.feed.write_if_due(run.history);
        Ok(())
    }

    fn on_log(&mut self, run: &Run) -> Result<()> {
        self.due.push_back(Mark::of(run));
        self.add_due_lines(run.history);
        Ok(())
    }

    fn before_validation(&mut self, run: &mut Run) -> Result<()> {
        self.after_run(run)
    }

    fn after_run(&mut self, run: &mut Run) -> Result<()> {
        self.add_due_lines(run.history);
        Ok(())
    }

    fn on_failure(&mut self, history: &History) {
        self.add_due_lines(history);
    }

    fn after_validation(&mut self, run: &mut Run, report: &Report) -> Result<()> {
        write!(self.lines, "validation after update {}: ", run.updates)?;
        for (name, value) in report.iter().filter(|(_, value)| value.is_f64() || value.is_null()) {
            let value = value.as_f64().unwrap_or(f64::NAN);
            write_value(&mut self.lines, name, value);
            if name == self.val_metric_name {
                self.validation = "validation ".to_owned();
                write_value(&mut self.validation, name, value);
            }
        }
        writeln!(self.lines, "{} examples", report["count"])?;
        self.write_lines();
        self.feed.write_if_due(run.history);
        Ok(())
    }
}

impl Drop for Log<'_> {
    fn drop(&mut self) {
        self.write_lines();
    }
}
