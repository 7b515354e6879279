//! A pipeline for a table.

mod columns;
mod images;
mod models;
mod sources;
mod target;

use engine_core::{Error, Result};
use engine_data::survey::{self, Tables};
use engine_data::{Dataset, Split};
use engine_formats::table::{Kind, Table};
use serde_json::{Map, Value, json};

use super::folder::Folder;
use super::proposal::{Fields, listed, quoted};
use super::{Proposal, Request, Task};
use columns::Inputs;
pub(super) use models::train_on_words;
use sources::Sources;

const FEWEST_ROWS: usize = 10;
/// The fields of the dataset step that follow from the call and the data, and so cannot come from `--read`.
const OWN_FIELDS: [&str; 8] = ["type", "path", "target", "task", "splits", "folds", "fold", "size"];

/// Tables, as the dataset step reads them with some of its fields.
struct Look<'a> {
    tables: &'a Tables,
    table: &'a Table,
    fields: Map<String, Value>,
    dataset: Dataset,
    train: Split,
}

impl<'a> Look<'a> {
    /// Reads every row, so that a fault anywhere in the files shows now.
    fn new(tables: &'a Tables, table: &'a Table, fields: Map<String, Value>) -> Result<Self> {
        let dataset = tables.read(&fields)?;
        Ok(Look { tables, table, fields, train: dataset.split("train")?, dataset })
    }
}

/// Whether the tables in a folder are its data, and not notes on its images or its texts.
pub(super) fn is_data_of_folder(request: &Request) -> bool {
    let folder = request.data;
    if !survey::has_tables(folder) || matches!(request.task, Some(Task::Segmentation | Task::NextToken)) {
        return false;
    }
    let (has_images, has_texts) = (images::are_in(folder), || survey::has_texts(folder));
    if !request.targets.is_empty() || !has_images && !has_texts() {
        return true;
    }
    let holds_labels = || {
        let tables = Sources::of(request)?.tables;
        let table = tables.open(&request.reading)?;
        let (mut fields, target) = (request.reading.clone(), target::by_name(table.names()));
        if !has_images {
            return Ok(tables.splits.len() > 1 || target.is_some());
        }
        // A column that only `train` has may be the target.
        let is_partial = |name: &&String| table.infer(name).is_err();
        fields.entry("drop").or_insert(json!(Vec::from_iter(table.names().iter().filter(is_partial))));
        images::are_labelled_by(&Look::new(&tables, &table, fields)?, request)
    };
    // Images that have no other labels need these tables, so what is wrong with them is the error.
    holds_labels().unwrap_or_else(|_| has_images && !survey::has_classes(folder, survey::IMAGES))
}

pub(super) fn propose(request: &Request) -> Result<Proposal> {
    if let Some(field) = OWN_FIELDS.iter().find(|field| request.reading.contains_key(**field)) {
        return Err(
            Error::new(format!("`--read` cannot set `{field}`")).hint("change it in the pipeline afterwards")
        );
    }
    let Sources { tables, mut data } = Sources::of(request)?;
    let mut table = tables.open(&request.reading)?;
    if request.targets.is_empty() && request.task.is_none() && is_running_text(request, &table) {
        return super::text::propose(request);
    }
    let targets = target::columns(request, &table)?;
    table.allow_absent(&targets);
    let look = target::look(request, &tables, &table, &targets)?;
    let rows = look.train.len();
    if rows < FEWEST_ROWS {
        return Err(Error::new(format!(
            "the table has {rows} row(s) with a target, too few to train and score on"
        )));
    }
    let inputs = Inputs::of(&look, request, &targets)?;

    let is_proposed = |name: &str| name == "skip_unreadable" || inputs.fields().any(|field| field == name);
    request
        .reading
        .iter()
        .filter(|(name, _)| !is_proposed(name))
        .for_each(|(name, value)| _ = data.json(name, value));
    let written = if let [target] = &targets[..] { quoted(target) } else { listed(&targets) };
    data.json("target", &written);
    let kind = target::write_task(&look, request.task, &targets, &mut data)?;
    inputs.write(&mut data);
    note_dates(&look, &mut data);

    let (mut labelled, mut unlabelled) = (Vec::new(), Vec::new());
    for split in tables.splits.iter().map(|split| look.dataset.split(&split.name)) {
        let split = split?;
        match split.has_targets() {
            true => labelled.push((split.name().to_owned(), split.len())),
            false => unlabelled.push(split.name().to_owned()),
        }
    }
    let what = match kind {
        engine_data::Task::MultiLabel => "the labels ",
        engine_data::Task::Classification => "the class ",
        _ if targets.len() > 1 => "the quantities ",
        _ => "the quantity ",
    };
    let (all, columns) = (labelled.iter().map(|(_, rows)| rows).sum::<usize>(), table.names().len());
    let mut summary = format!("Predicts {what}{written} in a table of {all} rows and {columns} columns.");
    summary.extend(inputs.remarks());
    summary.extend(
        unlabelled
            .iter()
            .map(|name| format!(" The split {} has no labels, so it is not scored.", quoted(name))),
    );

    let mut proposal = Proposal::new(summary, data);
    proposal.picks_by_f1 = kind == engine_data::Task::Classification;
    if !inputs.images.is_empty() {
        let files = Vec::from_iter(inputs.images.iter().flat_map(|images| &images.files).cloned());
        Folder(request).allow_for_faults(&mut proposal, &files, survey::IMAGES)?;
    }
    models::train(&mut proposal, &inputs, rows)?;
    proposal.use_own_splits(&labelled, &Vec::from_iter(unlabelled.iter().map(String::as_str)))?;
    unlabelled.first().iter().for_each(|split| _ = proposal.predict("split", split));
    Ok(proposal)
}

/// Whether a file has nothing to predict but its documents' own words.
fn is_running_text(request: &Request, table: &Table) -> bool {
    table.names() == ["text"] && request.data.is_file() && survey::is_text_in_rows(request.data, None)
}

fn note_dates(look: &Look, data: &mut Fields) {
    let is_random =
        look.tables.splits.len() == 1 && ["time", "group"].iter().all(|it| !look.fields.contains_key(*it));
    let is_date = |name: &&str| look.table.infer(name).is_ok_and(|kind| kind == Kind::Date);
    if let Some(date) = look.dataset.column_names().find(is_date).filter(|_| is_random) {
        data.note(format_args!(
            "Rows are divided at random. For a forecast, add \"time\": {}.",
            quoted(date)
        ));
    }
}
