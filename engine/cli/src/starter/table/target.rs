//! Which columns are predicted, and as what.

use engine_core::{Error, Result};
use engine_data::survey::{self, Tables};
use engine_formats::table::{Kind, NameIndex, Table};
use serde_json::json;

use super::Look;
use crate::starter::proposal::Fields;
use crate::starter::{Request, Task};

/// Names that leave no doubt about which column is the target.
const TARGET_NAMES: [&str; 4] = ["target", "label", "labels", "class"];
/// Words in the name of a column whose whole numbers stand for classes.
const CLASS_WORDS: [&str; 5] = ["label", "labels", "class", "category", "intent"];
/// Whole numbers with more values than this are classes only if their name says so too.
const MOST_CLASSES: usize = 20;

/// The one column that has a target's usual name.
pub(super) fn by_name(columns: &[String]) -> Option<String> {
    let index = NameIndex::new(columns);
    let usual = Vec::from_iter(TARGET_NAMES.iter().filter_map(|name| index.find(name)));
    if let [only] = usual[..] { Some(columns[only].clone()) } else { None }
}

/// The targets that were given, as the table spells them, or else the one that its name makes plain.
pub(super) fn columns(request: &Request, table: &Table) -> Result<Vec<String>> {
    let (columns, index) = (table.names(), NameIndex::new(table.names()));
    if !request.targets.is_empty() {
        let find = |name: &String| index.find(name).ok_or_else(|| Error::unknown("column", name, columns));
        return request.targets.iter().map(|name| Ok(columns[find(name)?].clone())).collect();
    }
    if let Some(name) = by_name(columns) {
        return Ok(vec![name]);
    }
    let chat = survey::chat_columns(table);
    if !chat.is_empty() {
        return Err(survey::chat_error(request.data, &chat));
    }
    // The target is more often at an end than in the middle.
    let mut shown: Vec<String> = columns.iter().map(|name| format!("`{name}`")).collect();
    if shown.len() > 30 {
        shown.splice(15..shown.len() - 15, ["...".to_owned()]);
    }
    Err(Error::new("which column is to be predicted?")
        .hint(format!("add --target with one of {}", shown.join(", "))))
}

/// Reads the tables with the task that is given, or that the target suggests.
pub(super) fn look<'a>(
    request: &Request,
    tables: &'a Tables,
    table: &'a Table,
    targets: &[String],
) -> Result<Look<'a>> {
    let mut fields = request.reading.clone();
    fields.insert("target".into(), json!(targets));
    let speaks_of_labels = ["relabel", "label_separator"].iter().any(|field| fields.contains_key(*field));
    let typed = fields.get("types").and_then(|types| types.as_object()).into_iter().flatten();
    let is_typed = typed
        .into_iter()
        .any(|(name, kind)| engine_formats::table::same_name(name, &targets[0]) && kind != "number");
    let task = match (request.task, targets) {
        (Some(task @ (Task::Segmentation | Task::NextToken)), _) => {
            return Err(Error::new(format!("a table's column cannot be the target of {}", task.name())));
        }
        (Some(task), _) => Some(task.name()),
        (None, [name]) if table.has_lists(name)? => Some("multi_label"),
        (None, [name]) if table.infer(name)? == Kind::Number && !speaks_of_labels && !is_typed => {
            Some("regression")
        }
        (None, _) => None,
    };
    fields.extend(task.map(|task| ("task".into(), task.into())));
    // A file of prompts whose completions are a few labels is an ordinary table.
    let chat = survey::chat_columns(table);
    let is_chat =
        |error: &Error| error.message().contains(&format!("`{}`", targets[0])) && chat.contains(&targets[0]);
    let explain = |error: Error| match error.message() {
        _ if is_chat(&error) => survey::chat_error(request.data, &chat),
        cause if cause.contains("look like one class") => error.hint(
            r#"add --read 'relabel={"ONE": "OTHER"}' to merge them, or map one to itself to keep both"#,
        ),
        _ => error,
    };
    let mut look = Look::new(tables, table, fields).map_err(explain)?;
    let ([name], train) = (targets, &look.train) else { return Ok(look) };
    let is_same = match train.numbers(name) {
        Ok(numbers) => numbers.iter().all(|number| *number == numbers[0]),
        Err(_) => train.strings(name).is_ok_and(|labels| labels.iter().all(|label| *label == labels[0])),
    };
    if is_same {
        return Err(Error::new(format!("`{name}` is the same in every row")));
    }
    // Numbers are read as a quantity first, as that shows their values and cannot fail.
    let is_open = request.task.is_none() && task == Some("regression");
    if is_open && guess_task(name, train.numbers(name)?.to_vec())?.0 == Task::Classification {
        look.fields.insert("task".into(), Task::Classification.name().into());
        return Look::new(tables, table, look.fields);
    }
    Ok(look)
}

/// Writes `task` where the step needs it, with any doubt about a guess, and says which it is.
pub(super) fn write_task(
    look: &Look,
    given: Option<Task>,
    targets: &[String],
    data: &mut Fields,
) -> Result<engine_data::Task> {
    let (found, name) = (look.dataset.task().expect("the step has a target"), &targets[0]);
    let Some(task) = look.fields.get("task") else { return Ok(found) };
    if given.is_none() && found != engine_data::Task::MultiLabel {
        let values: Vec<f64> = match look.train.strings(name) {
            Ok(labels) => labels.into_iter().filter_map(|label| label?.parse().ok()).collect(),
            Err(_) => look.train.numbers(name)?.to_vec(),
        };
        guess_task(name, values)
            .ok()
            .and_then(|(_, doubt)| doubt)
            .iter()
            .for_each(|doubt| _ = data.note(doubt));
    }
    data.json("task", task);
    Ok(found)
}

/// What a target's numbers suggest. A small doubt goes into the pipeline as a comment, and a large one is asked.
fn guess_task(name: &str, mut values: Vec<f64>) -> Result<(Task, Option<String>)> {
    let rows = values.len();
    values.sort_unstable_by(f64::total_cmp);
    values.dedup();
    if values.len() <= 2 {
        return Ok((Task::Classification, None));
    }
    let (count, least, most) = (values.len(), values[0], values[values.len() - 1]);
    let are_whole = values.iter().all(|value| value.fract() == 0.0);
    let is_named_so =
        name.to_lowercase().split(|c: char| !c.is_alphabetic()).any(|word| CLASS_WORDS.contains(&word));
    let are_steps = are_whole && most - least < 2.0 * count as f64;
    let are_indices = are_whole && (0.0..=1.0).contains(&least) && most - least == (count - 1) as f64;
    if count <= MOST_CLASSES && (are_steps || are_whole && is_named_so) || are_indices && is_named_so {
        let doubt =
            format!("Its values are {least} to {most}. If they are a quantity, write \"regression\".");
        Ok((Task::Classification, Some(doubt)))
    } else if count > MOST_CLASSES && count * 2 <= rows && (are_indices || are_whole && is_named_so) {
        let question = format!(
            "`{name}` has {count} whole numbers from {least} to {most}: are they classes or a quantity?"
        );
        Err(Error::new(question).hint("add --task classification or --task regression"))
    } else {
        let doubt = format!("It has {count} values. If they are codes, write \"classification\".");
        Ok((Task::Regression, (count <= MOST_CLASSES).then_some(doubt)))
    }
}
