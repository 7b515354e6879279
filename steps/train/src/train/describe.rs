//! What a run will be, for the log and for `--dry-run`.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;

use bytesize::ByteSize;
use engine_core::Result;
use engine_nn::Role;
use indicatif::HumanCount;

use super::budget::Budget;
use super::plan::RunPlan;
use crate::Network;

/// The numbers of parameters, updates and shards, and the planned memory.
pub fn summary(run: &RunPlan, budget: &Budget) -> String {
    let parameters = &run.setup.network.parameters;
    let trained = run
        .updated()
        .into_iter()
        .map(|index| &parameters[index])
        .filter(|parameter| parameter.role == Role::Learned);
    let [all, trained] = [run.setup.network.own_parameters().collect::<Vec<_>>(), trained.collect()]
        .map(|parameters| HumanCount(parameters.iter().map(|parameter| parameter.count() as u64).sum()));
    let (updates, shards, memory) = (HumanCount(run.length.updates), run.shards(), ByteSize(budget.total(1)));
    let mut text = format!(
        "{all} parameters, {trained} of them trained; {updates} updates on {shards} shard(s); {memory} of memory"
    );
    if shards > 1 {
        text += &format!(" on one replica and {} on {shards}", ByteSize(budget.total(shards)));
    }
    text
}

/// The summary, and each layer's output and parameters.
pub fn in_full(run: &RunPlan, budget: &Budget) -> Result<String> {
    let mut text = summary(run, budget);
    for (source, stage) in run.setup.sources.iter().zip(&run.stages) {
        let mut rows = vec![[
            source.entry.name.map_or("layer".into(), |task| format!("layer ({task})")),
            "output".into(),
            "parameters".into(),
        ]];
        let head = &run.setup.network.heads[source.head];
        let pass = stage.programs.forward(stage.largest)?;
        // A layer of PyTorch's may compute between its inner ones, and is listed where it ends.
        let (mut layers, mut listed) = (pass.graph.layers(), BTreeSet::new());
        layers.reverse();
        layers.retain(|(layer, _)| listed.insert(*layer) && !layer.starts_with(Network::TEACHER_PREFIX));
        let mut counts = BTreeMap::<&str, usize>::new();
        for parameter in run.setup.network.own_parameters() {
            let in_head = head.parameters.iter().find(|(_, name)| **name == parameter.name);
            let name = in_head.map_or(&parameter.name, |(name, _)| name);
            let owner = name.rmatch_indices('.').map(|(end, _)| &name[..end]).find(|it| listed.contains(it));
            *counts.entry(owner.unwrap_or_default()).or_default() += parameter.count();
        }
        for (layer, shape) in layers.into_iter().rev() {
            let count = HumanCount(counts.get(layer).copied().unwrap_or(0) as u64);
            rows.push([layer.into(), format!("{shape:?}"), count.to_string()]);
        }
        let [first, second, third] =
            [0, 1, 2].map(|column| rows.iter().map(|row| row[column].len()).max().unwrap_or(0));
        for [layer, shape, count] in rows {
            write!(text, "\n{layer:first$}  {shape:second$}  {count:>third$}")?;
        }
    }
    Ok(text)
}
