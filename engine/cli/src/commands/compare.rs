use std::cmp::Ordering;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::process::ExitCode;

use engine_core::{Engine, Error, Result, brief, numbers};
use engine_workspace::{Status, Workspace};
use serde::Serialize;
use serde_json::{Value, json};

use crate::address::{self, Record, Selection, split_point};
use crate::failure::Outcome;
use crate::output::Output;
use crate::table::Table;
use crate::{settings, steps};

/// Tabulate the settings that differ between results, beside their metrics
#[derive(clap::Args)]
pub(crate) struct Compare {
    /// Results, swept steps, or runs, which stand for their final metrics [default: the latest run]
    results: Vec<String>,
    /// Sort by this metric or setting, lowest first
    #[arg(long, value_name = "COLUMN")]
    sort: Option<String>,
    /// Sort highest first
    #[arg(short, long, requires = "sort")]
    descending: bool,
    /// Print CSV, with all digits
    #[arg(long, conflicts_with = "json")]
    csv: bool,
}

#[derive(Serialize)]
struct Row {
    run: String,
    step: String,
    id: String,
    status: Status,
    settings: BTreeMap<String, Value>,
    metrics: BTreeMap<String, f64>,
}

impl Compare {
    pub fn execute(self, Engine { workspace, .. }: &Engine, output: Output) -> Outcome {
        let mut rows = Vec::new();
        for Selection { record, chosen } in self.selections(workspace)? {
            let by_id: HashMap<_, _> = record.steps.iter().map(|step| (step.id.as_str(), step)).collect();
            rows.extend(chosen.iter().map(|index| &record.steps[*index]).map(|step| Row {
                run: record.run.label().to_owned(),
                step: step.name.clone(),
                id: step.id.clone(),
                status: step.status,
                settings: settings::inherited(step, &by_id),
                metrics: steps::metrics(workspace, step).unwrap_or_default(),
            }));
        }
        let mut differing: BTreeSet<String> =
            rows.iter().flat_map(|row| row.settings.keys().cloned()).collect();
        let setting = |row: &Row, name: &String| row.settings.get(name).cloned().unwrap_or_default();
        differing.retain(|name| rows.iter().any(|row| setting(row, name) != setting(&rows[0], name)));
        rows.iter_mut().for_each(|row| row.settings.retain(|name, _| differing.contains(name)));
        let metrics: BTreeSet<String> = rows.iter().flat_map(|row| row.metrics.keys().cloned()).collect();
        if let Some(column) = &self.sort {
            if !metrics.contains(column) && !differing.contains(column) {
                return Err(Error::unknown("column", column, metrics.iter().chain(&differing)).into());
            }
            rows.sort_by(|a, b| order(a.cell(column), b.cell(column), self.descending));
        }
        output.print(|| json!({"rows": rows}), || self.text(&rows, &differing, &metrics));
        Ok(ExitCode::SUCCESS)
    }

    fn selections(&self, workspace: &Workspace) -> Result<Vec<Selection>> {
        if self.results.is_empty() {
            return Ok(vec![final_steps(workspace, Record::find(workspace, None)?)]);
        }
        let select = |name: &String| match Record::named(workspace, name)? {
            Some(record) => Ok(final_steps(workspace, record)),
            None => address::select(workspace, name),
        };
        self.results.iter().map(select).collect()
    }

    fn text(&self, rows: &[Row], settings: &BTreeSet<String>, metrics: &BTreeSet<String>) -> String {
        let columns = settings.iter().chain(metrics).map(String::as_str);
        let mut table = Table::new(["run", "step", "status"].into_iter().chain(columns));
        let number = |value: &f64| if self.csv { numbers::exact(*value) } else { numbers::rounded(*value) };
        for row in rows {
            // The settings say what the point in the name would.
            let step = if self.csv || settings.is_empty() { &row.step } else { split_point(&row.step).0 };
            let settings = settings.iter().map(|name| row.settings.get(name).map(brief));
            let metrics = metrics.iter().map(|name| row.metrics.get(name).map(number));
            let cells = settings.chain(metrics).map(Option::unwrap_or_default);
            table.row([row.run.clone(), step.to_owned(), row.status.to_string()].into_iter().chain(cells));
        }
        if self.csv { table.to_csv() } else { table.to_string() }
    }
}

impl Row {
    fn cell(&self, column: &str) -> Option<Value> {
        self.metrics.get(column).map(|value| json!(value)).or_else(|| self.settings.get(column).cloned())
    }
}

/// Numbers before text, and empty cells last in either direction.
fn order(a: Option<Value>, b: Option<Value>, descending: bool) -> Ordering {
    let (Some(a), Some(b)) = (&a, &b) else { return a.is_none().cmp(&b.is_none()) };
    let number = |value: &Value| value.as_f64().unwrap_or(f64::INFINITY);
    let ascending = number(a).total_cmp(&number(b)).then_with(|| brief(a).cmp(&brief(b)));
    if descending { ascending.reverse() } else { ascending }
}

/// The steps with metrics that no other such step follows. Of a sweep it is the points, not their summary.
fn final_steps(workspace: &Workspace, record: Record) -> Selection {
    let steps = &record.steps;
    let scored: BTreeSet<&str> = steps
        .iter()
        .filter(|step| steps::metrics(workspace, step).is_some())
        .map(|step| split_point(&step.name).0)
        .collect();
    let is_swept = steps.iter().any(
        |step| matches!(split_point(&step.name), (name, point) if scored.contains(name) && !point.is_empty()),
    );
    let is_candidate = |index: &usize| {
        let (name, point) = split_point(&steps[*index].name);
        (scored.is_empty() || scored.contains(name)) && (!is_swept || !point.is_empty())
    };
    let mut chosen: Vec<usize> = (0..steps.len()).filter(is_candidate).collect();
    let followed: BTreeSet<&String> = chosen.iter().flat_map(|index| &steps[*index].needs).collect();
    chosen.retain(|index| !followed.contains(&steps[*index].name));
    Selection { record, chosen }
}
