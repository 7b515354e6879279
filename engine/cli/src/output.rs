//! Printing. A closed pipe is no error, and colours go only to a terminal that wants them.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::io::{self, BufWriter, Write};

use engine_core::numbers::rounded;
use engine_workspace::Status;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde::Serialize;

/// Standard output, in the form that was asked for.
#[derive(Clone, Copy)]
pub(crate) struct Output {
    pub json: bool,
}

impl Output {
    /// Prints `json` or `text`, and makes only the one that is needed.
    pub fn print<J: Serialize, T: Display>(self, json: impl FnOnce() -> J, text: impl FnOnce() -> T) {
        if self.json {
            self.print_json(&json());
        } else {
            check(writeln!(std::io::stdout(), "{}", text().to_string().trim_end()));
        }
    }

    pub fn print_json(self, value: &impl Serialize) {
        let mut stdout = BufWriter::new(std::io::stdout().lock());
        let written = serde_json::to_writer(&mut stdout, value).map_err(io::Error::from);
        check(written.and_then(|()| writeln!(stdout)).and_then(|()| stdout.flush()));
    }
}

/// A reader that left has what it wanted. Output that is lost in any other way, as on a full disk, is a failure.
fn check(written: io::Result<()>) {
    if let Some(error) = written.err().filter(|error| error.kind() != io::ErrorKind::BrokenPipe) {
        print_error(&engine_core::Error::from(error).context("cannot write the output").render());
        std::process::exit(crate::failure::FAILED.into());
    }
}

pub(crate) fn print_error(rendered: &str) {
    let _ = writeln!(anstream::stderr(), "{rendered}");
}

/// `accuracy=0.9767 count=86`.
pub(crate) fn metrics(metrics: &BTreeMap<String, f64>) -> String {
    metrics.iter().map(|(name, value)| format!("{name}={}", rounded(*value))).collect::<Vec<_>>().join(" ")
}

pub(crate) fn duration(seconds: f64) -> String {
    let whole = seconds as u64;
    match whole {
        0 => format!("{:.0}ms", seconds * 1000.0),
        1..60 => format!("{seconds:.1}s"),
        60..3600 => format!("{}m{:02}s", whole / 60, whole % 60),
        _ => format!("{}h{:02}m", whole / 3600, whole / 60 % 60),
    }
}

/// `1 ran, 2 cached`.
pub(crate) fn counts(counts: &BTreeMap<Status, usize>) -> String {
    let counts: Vec<_> = counts.iter().map(|(status, count)| format!("{count} {status}")).collect();
    if counts.is_empty() { "no steps".to_owned() } else { counts.join(", ") }
}

/// In the local time zone.
pub(crate) fn time(time: Timestamp) -> String {
    time.to_zoned_datetime(TimeZone::system()).strftime("%Y-%m-%d %H:%M:%S").to_string()
}

/// Short enough for a table's cell.
pub(crate) fn shortened(text: &str) -> String {
    text.char_indices().nth(100).map_or_else(|| text.to_owned(), |(end, _)| format!("{}...", &text[..end]))
}
