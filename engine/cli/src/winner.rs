//! The point of a sweep that `select_best` chose.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use engine_workspace::StepRecord;
use serde::Serialize;
use serde_json::Value;

use crate::address::Found;

/// What won, and by which measure.
#[derive(Serialize)]
pub(crate) struct Winner<'a> {
    /// Its value on each axis that is not averaged over.
    pub settings: BTreeMap<String, Value>,
    /// The name of the metric.
    pub metric: &'a str,
    /// The names of the steps that were scored at these settings: several if they are averaged.
    pub scored: Vec<&'a str>,
    /// The name of the step whose files were kept.
    pub kept: Option<&'a str>,
    #[serde(skip)]
    pub scorer: &'a StepRecord,
}

impl<'a> Winner<'a> {
    /// The winner of a `select_best` step whose result is in `folder`. Other steps have none.
    pub fn of(found: &'a Found, folder: &Path) -> Option<Self> {
        let config = Some(&*found.step().config).filter(|config| config["type"] == "select_best")?;
        let settings: BTreeMap<String, Value> =
            serde_json::from_slice(&std::fs::read(folder.join("best.json")).ok()?).ok()?;
        let needs = BTreeSet::from_iter(&found.step().needs);
        // Several points may have one ID, and the record has them in the order of the config.
        let at_best = |field: &str| {
            let mut steps = found.record.steps.iter().filter(|step| needs.contains(&step.name));
            let points = config[field].as_array().into_iter().flatten();
            let points =
                points.filter_map(|point| Some((point, steps.find(|step| point["$ref"] == step.id)?)));
            let is_best = |point: &Value| {
                settings
                    .iter()
                    .all(|(axis, best)| point["point"].get(axis).is_none_or(|value| is_same(value, best)))
            };
            Vec::from_iter(points.filter(|(point, _)| is_best(point)).map(|(_, step)| step))
        };
        let (scored, kept) = (at_best("from"), at_best("keep"));
        Some(Winner {
            metric: config["metric"].as_str()?,
            scorer: scored.first()?,
            scored: scored.iter().map(|step| &*step.name).collect(),
            kept: kept.first().map(|step| &*step.name),
            settings,
        })
    }

    /// As in "`model[seed=2]`, by the `loss` of `trial[seed=2]`".
    pub fn in_words(&self) -> String {
        self.in_words_with(str::to_owned)
    }

    /// The same, with each step's name as it is `shown`.
    pub fn in_words_with(&self, shown: impl Fn(&str) -> String) -> String {
        let scored = engine_core::first_names(self.scored.iter().map(|name| shown(name)), 3);
        match (self.kept.map(shown), self.scored.len()) {
            (Some(kept), 1) => format!("`{kept}`, by the {} of {scored}", self.metric),
            (Some(kept), _) => format!("`{kept}`, by the mean {} of {scored}", self.metric),
            (None, 1) => format!("{scored}, by its {}", self.metric),
            (None, _) => format!("{scored}, by their mean {}", self.metric),
        }
    }
}

/// A record has whole numbers as integers, however they were written.
fn is_same(a: &Value, b: &Value) -> bool {
    match (a, b) {
        (Value::Array(a), Value::Array(b)) => {
            a.len() == b.len() && a.iter().zip(b).all(|(a, b)| is_same(a, b))
        }
        (Value::Object(a), Value::Object(b)) => {
            a.len() == b.len() && a.iter().all(|(name, a)| b.get(name).is_some_and(|b| is_same(a, b)))
        }
        _ if a.is_f64() || b.is_f64() => a.as_f64() == b.as_f64(),
        _ => a == b,
    }
}
