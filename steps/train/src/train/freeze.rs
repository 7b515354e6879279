//! Parameters that are held still.

use std::collections::BTreeSet;

use engine_core::{OneOrMany, Result, ResultExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Network, Span};

/// Some parameters that are not trained. Batch norm and dropout among them behave as in evaluation.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Freeze {
    /// Names of parameters or layers, in which `*` stands for any text, or `backbone` or `head`.
    parameters: OneOrMany<String>,
    /// When they start to train. By default, never.
    #[serde(default)]
    until: Option<Span>,
}

/// The stretches of a run in which the same parameters are frozen: the updates before each, and the names.
pub fn phases(
    rules: &[Freeze],
    network: &Network,
    per_epoch: Option<u64>,
) -> Result<Vec<(u64, BTreeSet<String>)>> {
    let mut held = Vec::new();
    for (index, rule) in rules.iter().enumerate() {
        let parameters = network.select(&rule.parameters).at(format!("freeze.{index}.parameters"))?;
        let until = rule
            .until
            .map(|until| until.updates(per_epoch))
            .transpose()
            .at(format!("freeze.{index}.until"))?;
        held.push((until, parameters));
    }
    let starts: BTreeSet<u64> = held.iter().filter_map(|(until, _)| *until).chain([0]).collect();
    let frozen_from = |start| {
        let still_held = held.iter().filter(|(until, _)| until.is_none_or(|until| start < until));
        still_held
            .flat_map(|(_, parameters)| parameters)
            .map(|&index| network.parameters[index].name.clone())
            .collect()
    };
    Ok(starts.into_iter().map(|start| (start, frozen_from(start))).collect())
}
