//! What a `select_best` chose, and in which order it put the rest.

use std::collections::{BTreeMap, BTreeSet};
use std::io::BufReader;

use engine_core::brief;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::Redactor;
use crate::results::Files;

/// The type of the step that ranks.
pub const STEP: &str = "select_best";

#[derive(Deserialize)]
struct Ranking {
    ranked: Vec<Candidate>,
}

/// The points that differ only on axes that are averaged, which its `settings` lack.
#[derive(Deserialize)]
struct Candidate {
    settings: Value,
    metrics: BTreeMap<String, Option<f64>>,
}

/// The candidates from the best to the worst, each with its value and the IDs of its steps, and the winner's settings.
pub fn read(redacted_config: &Value, result: &Files, redactor: &Redactor) -> Option<Value> {
    let Ranking { ranked } =
        serde_json::from_reader(BufReader::new(result.open("ranking.json").ok()?)).ok()?;
    let metric = redacted_config["metric"].as_str()?;
    let settings = Vec::from_iter(ranked.iter().map(|it| redactor.json(it.settings.clone())));
    let axes: BTreeSet<&String> = settings.iter().filter_map(Value::as_object).flat_map(Map::keys).collect();
    let group = |point: &Value| Vec::from_iter(axes.iter().map(|axis| point[*axis].to_string()));

    let mut steps = BTreeMap::<_, Vec<&Value>>::new();
    for point in redacted_config["from"].as_array()? {
        steps.entry(group(&point["point"])).or_default().push(&point["$ref"]);
    }
    let candidate = |(Candidate { metrics, .. }, settings): (&Candidate, &Value)| {
        let value =
            metrics.iter().find(|(name, _)| redactor.text(name) == metric).and_then(|(_, value)| *value);
        json!({"value": value, "steps": steps.remove(&group(settings)).unwrap_or_default()})
    };
    let candidates: Value = ranked.iter().zip(&settings).map(candidate).collect();
    let winner =
        settings.first()?.as_object()?.iter().map(|(axis, value)| format!("{axis}={}", brief(value)));
    Some(json!({"metric": metric, "winner": Value::from_iter(winner), "candidates": candidates}))
}
