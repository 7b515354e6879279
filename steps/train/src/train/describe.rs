//! What a run will be, for the log and for `--dry-run`.

use std::collections::BTreeSet;
use std::fmt::Write;

use bytesize::ByteSize;
use engine_core::Result;
use engine_nn::Role;
use indicatif::HumanCount;

use super::budget::Budget;
use super::plan::RunPlan;

/// The numbers of parameters, updates and shards, and the planned memory.
pub fn summary(run: &RunPlan, budget: &Budget) -> String {
    let parameters = &run.setup.network.parameters;
    let trained = run
        .updated()
        .into_iter()
        .map(|index| &parameters[index])
        .filter(|parameter| parameter.role == Role::Learned);
    let [all, trained] = [parameters.iter().collect::<Vec<_>>(), trained.collect()]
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
        let mut listed = BTreeSet::new();
        for (layer, shape) in stage.programs.forward(stage.largest)?.graph.layers() {
            let own = run.setup.network.parameters.iter().filter(|parameter| {
                let in_head = head.parameters.iter().find(|(_, name)| **name == parameter.name);
                in_head
                    .map_or(&parameter.name, |(name, _)| name)
                    .rsplit_once('.')
                    .is_some_and(|(owner, _)| owner == layer)
            });
            let count: usize = own
                .filter(|parameter| listed.insert(&parameter.name))
                .map(|parameter| parameter.count())
                .sum();
            rows.push([layer.into(), format!("{shape:?}"), HumanCount(count as u64).to_string()]);
        }
        let [first, second, third] =
            [0, 1, 2].map(|column| rows.iter().map(|row| row[column].len()).max().unwrap_or(0));
        for [layer, shape, count] in rows {
            write!(text, "\n{layer:first$}  {shape:second$}  {count:>third$}")?;
        }
    }
    Ok(text)
}
