//! Scoring the validation sets, apart and together.

use std::collections::BTreeMap;

use engine_backend::{ArrayRef, Backend};
use engine_core::machine::MemoryUse;
use engine_core::{Ranks, Result};
use engine_data::Loader;

use super::setup::{Scorers, Setup};
use crate::callback::Report;
use crate::footprint::Footprint;
use crate::gathering;
use crate::inference::{Event, Runner};
use crate::metric::Direction;
use crate::scorer::{Scorer, Sums};

pub struct Validator<'a> {
    /// A runner for each dataset that has validation sets, with those sets.
    datasets: Vec<(Runner<'a>, Vec<Set<'a>>)>,
    has_several_sets: bool,
}

struct Set<'a> {
    /// The split, the dataset or `DATASET/SPLIT`: as much as it takes to tell the sets apart.
    name: String,
    loader: &'a dyn Loader,
}

impl<'a> Validator<'a> {
    pub fn new(setup: &'a Setup, tasks: &'a [Scorers]) -> Self {
        let validated = setup.sources.iter().zip(tasks).filter(|(source, _)| !source.validation.is_empty());
        let datasets = validated.map(|(source, tasks)| {
            let splits = source.entry.validation_splits;
            let sets = splits.iter().zip(&source.validation).map(|(split, loader)| {
                let name = match source.entry.name {
                    Some(dataset) if splits.len() > 1 => format!("{dataset}/{split}"),
                    dataset => dataset.unwrap_or(split).to_owned(),
                };
                Set { name, loader: &**loader }
            });
            (
                Runner::new(&setup.network, &tasks.validation, engine_nn::Precision::F32),
                sets.collect::<Vec<_>>(),
            )
        });
        let datasets: Vec<_> = datasets.collect();
        Self {
            has_several_sets: setup.sources.len() > 1
                || datasets.iter().map(|(_, sets)| sets.len()).sum::<usize>() > 1,
            datasets,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.datasets.is_empty()
    }

    /// The single numbers that a report will have.
    pub fn scores(&self) -> BTreeMap<String, Direction> {
        let mut scores = BTreeMap::new();
        for (runner, sets) in &self.datasets {
            for (name, direction) in runner.scorer.scores() {
                let apart =
                    sets.iter().filter(|_| self.has_several_sets).map(|set| format!("{}/{name}", set.name));
                scores.extend(apart.chain([name.to_owned()]).map(|name| (name, direction)));
            }
        }
        scores
    }

    /// What a replica needs for the largest batch of any set, and what the metrics gather over all of them.
    pub fn footprint(&self) -> Result<Footprint> {
        let (mut replica, mut metrics) = (MemoryUse::new("validation", 0, ""), Vec::new());
        for (runner, sets) in &self.datasets {
            for set in sets {
                let own = runner.footprint(set.loader, true)?;
                replica = std::cmp::max_by_key(replica, own.replica, |it| it.bytes);
                // The union of the sets has a copy.
                metrics.extend(
                    own.metrics.into_iter().map(|it| MemoryUse { bytes: it.bytes.saturating_mul(2), ..it }),
                );
            }
        }
        replica.cure = "use a smaller `batch_size` in `validation_dataloader`".into();
        Ok(Footprint { replica, metrics })
    }

    /// Has the largest batches compiled. With `repeats`, the back end may keep the examples.
    pub fn prepare(&mut self, backend: &mut dyn Backend, repeats: bool) -> Result<()> {
        for (runner, sets) in &mut self.datasets {
            runner.repeats = repeats;
            sets.iter().try_for_each(|set| runner.prepare(backend, set.loader))?;
        }
        Ok(())
    }

    /// Scores `weights`. Together, one dataset's sets count as their union, and datasets are averaged.
    pub fn run(
        &mut self,
        (backend, ranks): (&mut dyn Backend, &Ranks),
        weights: ArrayRef,
        interrupted: &dyn Fn() -> bool,
        mut tell: impl FnMut(&str, &Scorer, Event),
    ) -> Result<Report> {
        let (mut apart, mut unions) = (Report::new(), Vec::new());
        for (runner, sets) in &mut self.datasets {
            let (task, mut union) = (runner.scorer, Sums::default());
            task.reset(&mut union);
            for Set { name: set, loader } in sets {
                let sums = gathering::score(
                    runner,
                    (&mut *backend, ranks),
                    weights,
                    *loader,
                    interrupted,
                    |event| {
                        tell(set, task, event);
                        Ok(())
                    },
                )?;
                if self.has_several_sets {
                    apart.extend(
                        task.report(&sums).into_iter().map(|(name, value)| (format!("{set}/{name}"), value)),
                    );
                }
                union.absorb(&sums);
            }
            unions.push((task, task.report(&union)));
        }
        let mut report =
            if let [(_, only)] = &mut unions[..] { std::mem::take(only) } else { average(&unions) };
        report.append(&mut apart);
        Ok(report)
    }
}

/// The total count, and each score's mean over the tasks that have it.
fn average(reports: &[(&Scorer, Report)]) -> Report {
    let count: u64 = reports.iter().filter_map(|(_, report)| report["count"].as_u64()).sum();
    let mut together = Report::from_iter([("count".to_owned(), count.into())]);
    for (name, _) in reports.iter().flat_map(|(task, _)| task.scores()) {
        let values: Vec<f64> = reports
            .iter()
            .filter_map(|(_, report)| Some(report.get(name)?.as_f64().unwrap_or(f64::NAN)))
            .collect();
        together.insert(name.to_owned(), (values.iter().sum::<f64>() / values.len() as f64).into());
    }
    together
}
