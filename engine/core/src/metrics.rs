use std::collections::BTreeMap;
use std::path::Path;

use serde_json::{Map, Value};

/// The numbers at the top level of a result's `metrics.json`, if it has a readable one.
pub fn read_metrics(result: &Path) -> Option<BTreeMap<String, f64>> {
    let metrics: Map<String, Value> =
        serde_json::from_slice(&std::fs::read(result.join("metrics.json")).ok()?).ok()?;
    Some(metrics.into_iter().filter_map(|(name, value)| Some((name, value.as_f64()?))).collect())
}
