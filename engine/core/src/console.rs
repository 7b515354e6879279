//! What a run says on standard error: bars on a terminal, plain lines otherwise.

use std::fmt::Display;
use std::io::Write;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use indicatif::{HumanBytes, HumanCount, MultiProgress, ProgressBar, ProgressStyle};
use serde_json::{Value, json};

const REDRAW_EVERY: Duration = Duration::from_millis(100);
const FIRST_LINE_AFTER: Duration = Duration::from_secs(1);
const LINE_EVERY: Duration = Duration::from_secs(5);

/// Standard error, shared by all running steps. The default is silent.
#[derive(Clone, Default)]
pub struct Console {
    mode: Mode,
    has_stdout: bool,
    is_verbose: bool,
}

#[derive(Clone, Default)]
enum Mode {
    #[default]
    Silent,
    Lines,
    /// Lines, with progress as JSON.
    Events,
    Bars(MultiProgress),
}

impl Console {
    /// Bars if standard error is a terminal that can draw them, else lines.
    pub fn stderr() -> Self {
        let bars = MultiProgress::new();
        Console { mode: if bars.is_hidden() { Mode::Lines } else { Mode::Bars(bars) }, ..Self::default() }
    }

    /// Lines, for a program that draws the progress itself. That comes as JSON, on lines that start with U+001E.
    pub fn events() -> Self {
        Console { mode: Mode::Events, ..Self::default() }
    }

    /// The same console, on which steps may also [print](Self::print) to standard output.
    pub fn with_stdout(self) -> Self {
        Console { has_stdout: true, ..self }
    }

    /// The same console, which also shows what steps only [log](crate::Context::log).
    pub fn verbose(self) -> Self {
        Console { is_verbose: true, ..self }
    }

    /// Prints what `label` logged, if the console is verbose.
    pub(crate) fn detail(&self, label: &str, text: impl Display) {
        if self.is_verbose {
            text.to_string().lines().for_each(|line| self.line(format_args!("{label}: {line}")));
        }
    }

    /// Prints a line that is a result and not progress.
    pub fn print(&self, text: impl Display) {
        if self.has_stdout {
            self.without_bars(|| drop(writeln!(std::io::stdout(), "{text}")));
        } else {
            self.line(text);
        }
    }

    /// Prints a line above any bars. A closed stream is no error.
    pub fn line(&self, text: impl Display) {
        if !matches!(self.mode, Mode::Silent) {
            self.without_bars(|| drop(std::io::stderr().write_all(format!("{text}\n").as_bytes())));
        }
    }

    /// Takes the bars off the screen while `print` runs.
    pub fn without_bars<T>(&self, print: impl FnOnce() -> T) -> T {
        match &self.mode {
            Mode::Bars(bars) => bars.suspend(print),
            _ => print(),
        }
    }

    fn redraws(&self) -> bool {
        matches!(self.mode, Mode::Bars(_) | Mode::Events)
    }

    /// Starts showing the progress of `label` towards `total`, which is 0 if it is not known.
    pub fn progress(&self, label: &str, total: u64, unit: &'static str) -> Progress {
        let bar = match &self.mode {
            Mode::Bars(bars) => {
                let style = ProgressStyle::with_template("{prefix:.bold} [{bar:20.cyan/blue}] {wide_msg}");
                let style = style.expect("the template is valid").progress_chars("=> ");
                Some(bars.add(ProgressBar::new(total).with_style(style).with_prefix(label.to_owned())))
            }
            _ => None,
        };
        let first = if self.redraws() { REDRAW_EVERY } else { FIRST_LINE_AFTER };
        Progress {
            console: self.clone(),
            bar,
            label: label.to_owned(),
            total,
            unit,
            started: Instant::now(),
            origin: 0,
            position: AtomicU64::new(0),
            due_ms: AtomicU64::new(first.as_millis() as u64),
        }
    }
}

/// One task's progress, with its rate and the time left. It disappears when dropped.
///
/// A call costs one reading of the clock unless something is due to be shown, and any thread may make it.
pub struct Progress {
    console: Console,
    bar: Option<ProgressBar>,
    label: String,
    total: u64,
    unit: &'static str,
    started: Instant,
    origin: u64,
    position: AtomicU64,
    due_ms: AtomicU64,
}

impl Progress {
    /// Says that `position` was reached earlier, so that it does not count towards the rate.
    pub fn resumed_at(mut self, position: u64) -> Self {
        self.origin = position;
        *self.position.get_mut() = position;
        self
    }

    /// Moves to `position`. `message` is called only when it will be shown.
    pub fn set(&self, position: u64, message: impl FnOnce() -> String) {
        self.position.store(position, Relaxed);
        self.show_if_due(position, message);
    }

    /// Moves on by `amount`.
    pub fn advance(&self, amount: u64) {
        self.show_if_due(self.position.fetch_add(amount, Relaxed) + amount, String::new);
    }

    fn show_if_due(&self, position: u64, message: impl FnOnce() -> String) {
        let (elapsed, due) = (self.started.elapsed(), self.due_ms.load(Relaxed));
        if elapsed < Duration::from_millis(due) {
            return;
        }
        let next = elapsed + if self.console.redraws() { REDRAW_EVERY } else { LINE_EVERY };
        if self.due_ms.compare_exchange(due, next.as_millis() as u64, Relaxed, Relaxed).is_err() {
            return;
        }
        let text = self.text(position, elapsed, message());
        match &self.bar {
            Some(bar) => {
                bar.set_message(text);
                bar.set_position(position);
            }
            None if self.console.redraws() => {
                self.tell(json!({"position": position, "total": self.total, "text": text}))
            }
            None => self.console.line(format_args!("{}: {text}", self.label)),
        }
    }

    fn tell(&self, state: Value) {
        self.console.line(format_args!("\x1e{}", json!([self.label, state])));
    }

    fn text(&self, position: u64, elapsed: Duration, message: String) -> String {
        let in_bytes = self.unit == "bytes";
        let amount = |n: u64| if in_bytes { HumanBytes(n).to_string() } else { HumanCount(n).to_string() };
        let rate = position.saturating_sub(self.origin) as f64 / elapsed.as_secs_f64();
        let mut done = amount(position);
        if self.total > 0 {
            done = format!("{done}/{}", amount(self.total));
        }
        if !in_bytes {
            done = format!("{done} {}", self.unit);
        }
        let speed = if rate < 10.0 { format!("{rate:.2}/s") } else { format!("{}/s", amount(rate as u64)) };
        let left = Duration::try_from_secs_f64(self.total.saturating_sub(position) as f64 / rate);
        let eta = left
            .ok()
            .filter(|_| self.total > 0)
            .map(|left| format!("ETA {:#}", indicatif::HumanDuration(left)));
        let pieces = [Some(done), eta, Some(message).filter(|message| !message.is_empty()), Some(speed)];
        pieces.into_iter().flatten().collect::<Vec<_>>().join(", ")
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if let (Some(bar), Mode::Bars(bars)) = (&self.bar, &self.console.mode) {
            bar.finish_and_clear();
            bars.remove(bar);
        } else if self.console.redraws() {
            self.tell(Value::Null);
        }
    }
}
