use std::cmp::Ordering;
use std::collections::BTreeSet;
use std::process::ExitCode;

use engine_api::address::split_point;
use engine_api::comparison::{self, Row};
use engine_core::{Engine, Error, brief, numbers};
use serde_json::{Value, json};

use crate::failure::Outcome;
use crate::output::Output;
use crate::table::Table;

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

impl Compare {
    pub fn execute(self, Engine { workspace, .. }: &Engine, output: Output) -> Outcome {
        let mut rows = comparison::rows(workspace, &self.results)?;
        let differing: BTreeSet<String> = rows.iter().flat_map(|row| row.settings.keys().cloned()).collect();
        let metrics: BTreeSet<String> = rows.iter().flat_map(|row| row.metrics.keys().cloned()).collect();
        if let Some(column) = &self.sort {
            if !metrics.contains(column) && !differing.contains(column) {
                return Err(Error::unknown("column", column, metrics.iter().chain(&differing)).into());
            }
            rows.sort_by(|a, b| order(cell(a, column), cell(b, column), self.descending));
        }
        output.print(|| json!({"rows": rows}), || self.text(&rows, &differing, &metrics));
        Ok(ExitCode::SUCCESS)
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

fn cell(row: &Row, column: &str) -> Option<Value> {
    row.metrics.get(column).map(|value| json!(value)).or_else(|| row.settings.get(column).cloned())
}

/// Numbers before text, and empty cells last in either direction.
fn order(a: Option<Value>, b: Option<Value>, descending: bool) -> Ordering {
    let (Some(a), Some(b)) = (&a, &b) else { return a.is_none().cmp(&b.is_none()) };
    let number = |value: &Value| value.as_f64().unwrap_or(f64::INFINITY);
    let ascending = number(a).total_cmp(&number(b)).then_with(|| brief(a).cmp(&brief(b)));
    if descending { ascending.reverse() } else { ascending }
}
