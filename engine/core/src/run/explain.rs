//! Why a step has to run: how what its ID counts differs from the last time.

use std::collections::{BTreeSet, HashMap};

use engine_workspace::{Digest, Status, StepRecord};
use serde_json::Value;

use super::lookup::Finder;
use super::resolve::Resolved;
use crate::plan::Node;
use crate::{Plan, Result};

/// How far back to look for a step. One run may have asked for only some.
const RUNS_SEARCHED: usize = 10;

/// The last record of each step, read as far back as needed.
pub(super) struct History<'a> {
    plan: &'a Plan,
    finder: &'a Finder<'a>,
    /// The IDs of the runs not yet read, the newest last.
    unread: Option<Vec<String>>,
    steps: HashMap<String, StepRecord>,
}

impl<'a> History<'a> {
    pub fn new(plan: &'a Plan, finder: &'a Finder) -> Self {
        History { plan, finder, unread: None, steps: HashMap::new() }
    }

    /// The fields and dependencies that differ from the step's last run. References are left out until it is `resolved`.
    pub fn changes(&mut self, node: &Node, resolved: Option<&Resolved>) -> Result<Vec<String>> {
        let finder = self.finder;
        let Some(last) = self.last(&node.name)? else { return Ok(vec!["new step".to_owned()]) };
        let mut changes = Vec::new();
        let counted = last.counted.as_ref().unwrap_or(&last.config);
        compare("", counted, &serde_json::from_str(node.counted.get())?, resolved.is_some(), &mut changes);
        changes.extend(last.key.into_iter().flat_map(|key| finder.changes(node, resolved, key)));
        Ok(changes)
    }

    /// Why the workspace has nothing for the step.
    pub fn why_missing(&mut self, node: &Node, resolved: &Resolved) -> Result<Vec<String>> {
        let (mut reasons, finder) = (self.changes(node, Some(resolved))?, self.finder);
        let is_own = |key: &Digest| finder.keys(resolved).is_ok_and(|mut keys| keys.any(|own| own == *key));
        if let Some(last) = self.last(&node.name)?.filter(|_| reasons.is_empty()) {
            reasons.push(match &last.error {
                _ if last.status == Status::Interrupted => "it was interrupted last time".to_owned(),
                Some(error) => format!("it failed last time: {error}"),
                _ if last.status == Status::Pending => "its last run has not finished".to_owned(),
                _ if last.key == Some(resolved.key) && resolved.surroundings.is_some() => {
                    "its last result was not kept, as when something that it uses changed while it last ran"
                        .to_owned()
                }
                _ if node.needs.is_empty() || last.key.is_some_and(|key| is_own(&key)) => {
                    "its result was removed".to_owned()
                }
                _ => "a step that it needs gave other bytes".to_owned(),
            });
        }
        Ok(reasons)
    }

    fn last(&mut self, name: &str) -> Result<Option<&StepRecord>> {
        let workspace = &self.plan.engine.workspace;
        let unread = match &mut self.unread {
            Some(unread) => unread,
            unknown => {
                let tag = self.plan.invocation.pipeline_tag();
                let (own, others): (Vec<_>, Vec<_>) =
                    workspace.run_ids()?.into_iter().partition(|id| id.ends_with(&tag));
                // A pipeline that was moved or copied has no runs of its own.
                let ids = if own.is_empty() { others } else { own };
                unknown.insert(ids.into_iter().take(RUNS_SEARCHED).rev().collect())
            }
        };
        while !self.steps.contains_key(name) {
            let Some(id) = unread.pop() else { break };
            let Ok(Some(run)) = workspace.run(&id) else { continue };
            let steps = workspace.steps(&run).unwrap_or_default();
            for step in steps.into_iter().filter(|step| step.status != Status::Skipped) {
                self.steps.entry(step.name.clone()).or_insert(step);
            }
        }
        Ok(self.steps.get(name))
    }
}

fn compare(field: &str, old: &Value, new: &Value, with_references: bool, changes: &mut Vec<String>) {
    let both = |marker: &str| old.get(marker).is_some() && new.get(marker).is_some();
    let inner = |name: &str| match name {
        "$values" => field.to_owned(),
        _ => format!("{field}.{}", name.trim_start_matches('$')).trim_start_matches('.').to_owned(),
    };
    match (old, new) {
        _ if old == new => {}
        _ if both("$content") && old["$content"] != new["$content"] => {
            changes.push(format!("{field}: its content changed"))
        }
        _ if both("$content") && old["run_bits"] != new["run_bits"] => {
            changes.push(format!("{field}: a run bit changed"))
        }
        _ if both("$ref") && old["key"] == new["key"] => {
            changes.extend(with_references.then(|| format!("{field}: the step that it names changed")));
        }
        _ if both("$version") && old["type"] != new["type"] => {
            compare(&inner("type"), &old["type"], &new["type"], false, changes)
        }
        (Value::Object(old_fields), Value::Object(new_fields)) if is_plain(old) == is_plain(new) => {
            for name in old_fields.keys().chain(new_fields.keys()).collect::<BTreeSet<_>>() {
                compare(&inner(name), &old[name], &new[name], with_references, changes);
            }
        }
        (Value::Array(old), Value::Array(new))
            if old.len() == new.len() && new.iter().any(Value::is_object) =>
        {
            for (index, (old, new)) in old.iter().zip(new).enumerate() {
                compare(&inner(&index.to_string()), old, new, with_references, changes);
            }
        }
        _ => changes.push(format!("{field}: {} -> {}", brief(old), brief(new))),
    }
}

fn is_plain(value: &Value) -> bool {
    value.get("$content").is_none() && value.get("$ref").is_none()
}

/// A value that an ID counts, in few words: a part by its type, and an input by the start of its digest.
pub fn brief(value: &Value) -> String {
    let marked = |marker: &str| value.get(marker).and_then(Value::as_str);
    match value {
        Value::Null => "none".to_owned(),
        Value::String(text) => text.clone(),
        Value::Array(items) => format!("[{}]", items.iter().map(brief).collect::<Vec<_>>().join(", ")),
        Value::Object(fields) => match (marked("$content"), marked("$ref"), marked("type")) {
            (Some(digest), ..) => format!("content {digest:.8}"),
            (_, Some(id), _) => id[..id.floor_char_boundary(id.len().saturating_sub(24))].to_owned(),
            (.., Some(name)) if fields.contains_key("$version") => name.to_owned(),
            _ => format!(
                "{{{}}}",
                fields
                    .iter()
                    .map(|(name, value)| format!("{name}: {}", brief(value)))
                    .collect::<Vec<_>>()
                    .join(", ")
            ),
        },
        other => other.to_string(),
    }
}
