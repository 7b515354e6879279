//! A pipeline for a table.

mod sample;

use engine_core::{Error, Result};
use engine_formats::table::NameIndex;
use serde_json::Map;

use super::proposal::{Fields, listed, quoted};
use super::{Proposal, Request, Task};
use sample::Sample;

/// Names that leave no doubt about which column is the target.
const TARGET_NAMES: [&str; 3] = ["target", "label", "class"];
/// Whole numbers with more values than this are taken for a quantity.
const MOST_CLASSES: usize = 20;
const FEWEST_ROWS: usize = 10;

pub(super) fn propose(request: &Request) -> Result<Proposal> {
    if let Some(task @ (Task::Segmentation | Task::NextToken)) = request.task {
        return Err(Error::new(format!("a table's column cannot be the target of {}", task.name())));
    }
    let mut reading = request.reading.clone();
    let choices: Map<_, _> =
        ["drop", "types"].iter().filter_map(|name| reading.shift_remove_entry(*name)).collect();
    let table = engine_data::survey::table(request.data, &reading.into())?;
    let targets = targets(table.names(), request.targets)?;
    let sample = Sample::of(&table, &targets, &engine_core::config::parse(&choices.into())?)?;
    if sample.rows < FEWEST_ROWS {
        let rows = sample.rows;
        return Err(Error::new(format!(
            "the table has {rows} row(s) with a target, too few to train and score on"
        )));
    }
    let (mut prose, mut phrases) = sample.prose_and_phrases();
    if prose.is_empty() && !phrases.is_empty() && !sample.has_features(&phrases)? {
        prose = std::mem::take(&mut phrases);
    }
    let has_features = sample.has_features(&prose)?;
    if prose.is_empty() && !has_features {
        return Err(Error::new(
            "the table has no column to learn from: the others are empty or only name the rows",
        )
        .hint(r#"to read a column as words, add --read 'types={"COLUMN": "text"}'"#));
    }

    let mut data = Fields::of("data::table");
    data.text("path", request.written);
    request.reading.iter().for_each(|(name, value)| _ = data.json(name, value));
    let written = if let [target] = &targets[..] { quoted(target) } else { listed(&targets) };
    data.json("target", &written);
    let task = request.task.or_else(|| guess_task(sample.target_values.as_deref()?, &mut data));
    task.iter().for_each(|task| _ = data.text("task", task.name()));
    if !prose.is_empty() {
        data.note("Read word by word. `drop` leaves a column out.").json("text", listed(&prose));
    }

    if let Some(date) = sample.first_date() {
        data.note(format_args!(
            "Rows are divided at random. For a forecast, add \"time\": {}.",
            quoted(date)
        ));
    }

    let kind = match task {
        _ if targets.len() > 1 => "",
        Some(Task::Regression) => "the quantity ",
        _ => "the class ",
    };
    let (rows, columns) = (sample.rows, table.names().len());
    let mut proposal = Proposal::new(
        format!("Predicts {kind}{written} in a table of {rows} rows and {columns} columns."),
        data,
    );
    if !phrases.is_empty() {
        let phrases = listed(&phrases);
        proposal.summary += &format!(
            " It takes {phrases} for names; to read one word by word, add --read 'types={{\"COLUMN\":\"text\"}}'."
        );
    }
    proposal.picks_by_f1 = targets.len() == 1 && task != Some(Task::Regression);
    if prose.is_empty() {
        train_on_features(&mut proposal, rows);
    } else {
        train_on_words(&mut proposal, rows, &prose, has_features);
    }
    proposal.divide(rows);
    Ok(proposal)
}

/// A column's name as the table has it.
fn spelled(columns: &[String], name: &str) -> Result<String> {
    let index = NameIndex::new(columns).find(name).ok_or_else(|| Error::unknown("column", name, columns))?;
    Ok(columns[index].clone())
}

/// The targets that were `given`, or else the one that a column's name makes plain.
fn targets(columns: &[String], given: &[String]) -> Result<Vec<String>> {
    if !given.is_empty() {
        return given.iter().map(|name| spelled(columns, name)).collect();
    }
    let usual: Vec<String> =
        TARGET_NAMES.into_iter().filter_map(|name| spelled(columns, name).ok()).collect();
    if usual.len() == 1 {
        return Ok(usual);
    }
    // The target is more often at an end than in the middle.
    let mut shown: Vec<String> = columns.iter().map(|name| format!("`{name}`")).collect();
    if shown.len() > 30 {
        shown.splice(15..shown.len() - 15, ["...".to_owned()]);
    }
    Err(Error::new("which column is to be predicted?")
        .hint(format!("add --target with one of {}", shown.join(", "))))
}

/// What a target's different `values` suggest. A doubt goes into the pipeline as a comment.
fn guess_task(values: &[f64], data: &mut Fields) -> Option<Task> {
    let (least, most) = (values.first()?, values.last()?);
    let are_steps =
        values.iter().all(|value| value.fract() == 0.0) && most - least < 2.0 * values.len() as f64;
    if values.len() <= 2 {
        Some(Task::Classification)
    } else if values.len() <= MOST_CLASSES && are_steps {
        data.note(format_args!(
            "Its values are {least} to {most}. If they are a quantity, write \"regression\"."
        ));
        Some(Task::Classification)
    } else {
        if values.len() <= MOST_CLASSES {
            let count = values.len();
            data.note(format_args!("It has {count} values. If they are codes, write \"classification\"."));
        }
        Some(Task::Regression)
    }
}

fn train_on_features(proposal: &mut Proposal, rows: usize) {
    let (hidden, dropout, batch_size, epochs) = match rows {
        ..5_000 => ("[128, 128]", 0.2, 32, (20_000 / rows).clamp(30, 100)),
        5_000..100_000 => ("[128, 128, 128]", 0.05, 128, 40),
        _ => ("[256, 256, 256]", 0.0, 512, (4_000_000 / rows).max(2)),
    };
    proposal
        .model
        .json("model", format_args!(r#"{{"type": "mlp", "hidden": {hidden}, "dropout": {dropout}}}"#));
    proposal.optimize(0.003, batch_size).json("train_epochs", epochs);
}

/// The mean of each text's word vectors, beside any other columns.
fn train_on_words(proposal: &mut Proposal, rows: usize, prose: &[&str], has_features: bool) {
    let features = engine_data::Input::name_of_features(prose.iter().copied());
    let (mut layers, mut joined) = (Vec::new(), Vec::from_iter(has_features.then(|| features.to_owned())));
    for (number, column) in (1..).zip(prose) {
        layers.push(format!(r#"{{"type": "embedding", "from": {}, "width": 64}}"#, quoted(column)));
        layers.push(format!(r#"{{"type": "mean", "name": "words_{number}"}}"#));
        joined.push(format!("words_{number}"));
    }
    layers
        .extend((joined.len() > 1).then(|| format!(r#"{{"type": "concat", "from": {}}}"#, listed(&joined))));
    layers.push(
        r#"{"type": "linear", "width": 64}, "relu", {"type": "dropout", "rate": 0.3}, "linear""#.to_owned(),
    );
    let layers = layers.join(",\n        ");
    proposal.model.note("For one column of text, a `pretrained` BERT is slower and more accurate.");
    proposal
        .model
        .json("model", format_args!("{{\"type\": \"graph\", \"layers\": [\n        {layers}\n      ]}}"));
    let batch_size = if rows < 20_000 { 32 } else { 128 };
    proposal.optimize(0.01, batch_size).json("train_epochs", (60_000 / rows).clamp(3, 30));
}
