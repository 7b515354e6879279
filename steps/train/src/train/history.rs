//! What a run records of each update and each validation.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::Path;

use engine_core::{Result, ResultExt};
use serde_json::{Value, json};

use super::setup::{Scorers, Setup};
use crate::callback::Report;
use crate::scorer::{Scorer, Sums};

/// The columns that every line has, even where they are not numbers.
const ALWAYS: [&str; 3] = ["loss", "learning_rate", "grad_norm"];

/// A row of numbers for each update, and a report for each validation.
pub struct History {
    columns: Vec<Column>,
    has_loss_scale: bool,
    /// For each dataset, the columns of its parts of the loss and then of its metrics.
    places: Vec<Vec<usize>>,
    /// The rows, one after another. NaN stands where an update has no such number.
    pub(super) numbers: Vec<f64>,
    pub(super) validations: Vec<(u64, Report)>,
}

struct Column {
    name: String,
    format: Format,
}

enum Format {
    /// With the digits of an `f32`, as the value has no more.
    Single,
    Double,
    Count,
    /// As one of these JSON strings.
    Name(Vec<String>),
}

/// The numbers of one update that its sums do not hold.
pub(super) struct Record {
    pub source: usize,
    pub loss: f64,
    pub learning_rate: f64,
    pub grad_norm: f64,
    /// The loss scale that it used.
    pub loss_scale: f64,
    /// The overflows so far.
    pub overflows: u64,
}

/// How much of a history is in a file.
#[derive(Default)]
pub(crate) struct Written {
    updates: u64,
    validations: usize,
}

impl History {
    /// The name of its file in a result, and beside the checkpoints of a run that has no result yet.
    pub const FILE: &str = "history.jsonl";

    pub(super) fn new(setup: &Setup, tasks: &[Scorers]) -> Self {
        let column = |name: &str, format| Column { name: name.to_owned(), format };
        let mut columns: Vec<_> = ALWAYS
            .into_iter()
            .zip([Format::Single, Format::Double, Format::Single])
            .map(|(name, format)| column(name, format))
            .collect();
        let has_loss_scale = setup.config.loss_scale.is_some();
        if has_loss_scale {
            columns.extend([column("loss_scale", Format::Double), column("overflows", Format::Count)]);
        }
        if setup.sources.len() > 1 {
            let names = setup.sources.iter().map(|source| json!(source.entry.name).to_string());
            columns.push(column("task", Format::Name(names.collect())));
        }
        let mut place = |name: &String| {
            columns.iter().position(|column| column.name == *name).unwrap_or_else(|| {
                columns.push(column(name, Format::Single));
                columns.len() - 1
            })
        };
        let places = tasks.iter().map(|Scorers { training, .. }| {
            let names = training
                .parts()
                .iter()
                .map(|term| &term.name)
                .chain(training.metrics.iter().map(|measure| &measure.name));
            names.map(&mut place).collect()
        });
        Self {
            places: places.collect(),
            columns,
            has_loss_scale,
            numbers: Vec::new(),
            validations: Vec::new(),
        }
    }

    /// The mean of one column over the last `updates`; NaN if none of them has it.
    pub fn mean(&self, name: &str, updates: u64) -> f64 {
        self.means(updates).find(|(column, _)| *column == name).map_or(f64::NAN, |(_, mean)| mean)
    }

    /// Each measured column's name with its mean over the last `updates`.
    pub fn means(&self, updates: u64) -> impl Iterator<Item = (&str, f64)> {
        self.means_until(self.recorded(), updates)
    }

    /// The updates that it has.
    pub(crate) fn recorded(&self) -> u64 {
        (self.numbers.len() / self.columns.len()) as u64
    }

    /// The means as they were when it had `end` updates.
    pub(crate) fn means_until(&self, end: u64, updates: u64) -> impl Iterator<Item = (&str, f64)> {
        let width = self.columns.len();
        let recent = &self.numbers[width * end.saturating_sub(updates) as usize..width * end as usize];
        let measured = self
            .columns
            .iter()
            .enumerate()
            .filter(|(_, column)| matches!(column.format, Format::Single | Format::Double));
        measured.map(move |(index, column)| {
            let values = recent.iter().skip(index).step_by(width).filter(|value| value.is_finite());
            let (sum, count) = values.fold((0.0, 0.0), |(sum, count), value| (sum + value, count + 1.0));
            (column.name.as_str(), sum / count)
        })
    }

    /// Each validation's report, with the number of updates before it.
    pub fn validations(&self) -> &[(u64, Report)] {
        &self.validations
    }

    pub(super) fn width(&self) -> usize {
        self.columns.len()
    }

    pub(super) fn push(&mut self, task: &Scorer, sums: &Sums, record: Record) {
        let start = self.numbers.len();
        self.numbers.extend([record.loss, record.learning_rate, record.grad_norm]);
        if self.has_loss_scale {
            self.numbers.extend([record.loss_scale, record.overflows as f64]);
        }
        self.numbers.extend((self.places.len() > 1).then_some(record.source as f64));
        self.numbers.resize(start + self.columns.len(), f64::NAN);
        let parts = (0..task.parts().len()).map(|term| sums.mean(term));
        let values = parts.chain((0..task.metrics.len()).map(|metric| task.value(metric, sums)));
        self.places[record.source]
            .iter()
            .zip(values)
            .for_each(|(place, value)| self.numbers[start + place] = value);
    }

    /// Writes a JSON line for each update and each validation, in the order in which they happened.
    pub(super) fn write(&self, folder: &Path) -> Result<()> {
        let path = folder.join(Self::FILE);
        let write = || -> io::Result<()> {
            let mut file = BufWriter::with_capacity(1 << 16, File::create(&path)?);
            self.write_lines(&mut file, &mut Written::default())?;
            file.flush()
        };
        write().context(format!("cannot write `{}`", path.display()))
    }

    /// Writes the lines that are not yet `written`.
    pub(crate) fn write_lines(&self, out: &mut impl Write, written: &mut Written) -> io::Result<()> {
        let keys: Vec<String> =
            self.columns.iter().map(|column| format!(",{}:", Value::from(&*column.name))).collect();
        let mut validations = self.validations[written.validations..].iter().peekable();
        let mut rows = self.numbers.chunks_exact(self.width()).skip(written.updates as usize);
        let (mut integers, mut floats) = (itoa::Buffer::new(), zmij::Buffer::new());
        for step in written.updates.. {
            if let Some((_, report)) = validations.next_if(|(after, _)| *after == step) {
                writeln!(out, "{}", json!({"step": step, "validation": report}))?;
            }
            let Some(row) = rows.next() else { break };
            out.write_all(b"{\"step\":")?;
            out.write_all(integers.format(step + 1).as_bytes())?;
            for (index, (column, &value)) in self.columns.iter().zip(row).enumerate() {
                let text = match &column.format {
                    _ if value.is_nan() && index >= ALWAYS.len() => continue,
                    _ if !(value as f32).is_finite() => "null",
                    Format::Single => floats.format_finite(value as f32),
                    Format::Double => floats.format_finite(value),
                    Format::Count => integers.format(value as u64),
                    Format::Name(names) => &names[value as usize],
                };
                out.write_all(keys[index].as_bytes())?;
                out.write_all(text.as_bytes())?;
            }
            out.write_all(b"}\n")?;
        }
        let updates = (self.numbers.len() / self.width()) as u64;
        *written = Written { updates, validations: self.validations.len() };
        Ok(())
    }
}
