//! Leaving steps to other processes, such as a cluster's jobs: what they need to know, and what they report.

use std::collections::BTreeMap;
use std::fmt::Display;

use engine_workspace::{Area, Depth, Digest, Health, Run, Status, StepRecord};
use serde::{Deserialize, Serialize};

use super::ending::Ending;
use crate::plan::{Binding, Node, Resources, select};
use crate::{Error, Plan, Result, SharedWork};

/// A step that has to run, or may have to.
#[derive(Default)]
pub struct Work {
    /// Its name, with its point if it is part of a sweep.
    pub name: String,
    /// Its name in the pipeline.
    pub step_name: String,
    /// Its ID.
    pub id: String,
    /// Its position in its sweep.
    pub point: Option<usize>,
    /// The other work that must end first.
    pub needs: Vec<Need>,
    /// Its `step_resources`.
    pub resources: Resources,
    /// What it may have in common with other steps.
    pub shared: Option<SharedWork>,
    /// Whether it is to run even if it is cached.
    pub is_forced: bool,
    /// Whether it [resumes](crate::Step::resumes).
    pub resumes: bool,
    /// Whether it is of a type that is never cached, such as `print`, and asks for no resources.
    pub only_shows: bool,
}

/// Work that other work waits for.
pub struct Need {
    /// Its position among all the work.
    pub step: usize,
    /// Whether it must succeed. The points that a step gathers need not.
    pub is_required: bool,
    /// Whether both are at the same point of a sweep.
    pub is_same_point: bool,
}

impl Plan {
    /// The steps that a run with these steps forced would not simply find, each after those that it needs.
    pub fn work(self, force: &[String]) -> Result<Vec<Work>> {
        let forced = select(&self.nodes, force)?;
        let mut first_points = BTreeMap::new();
        let points = self.nodes.iter().enumerate().map(|(index, node)| {
            (!node.point.is_empty()).then(|| index - *first_points.entry(&node.step_name).or_insert(index))
        });
        let points: Vec<_> = points.collect();
        let describe =
            |&index: &usize| (index, self.work_of(&self.nodes[index], points[index], forced[index]));
        let all: Vec<_> = self.wanted.iter().map(describe).collect();

        let (mut positions, mut pending) = (BTreeMap::new(), Vec::new());
        for ((index, mut work), forecast) in all.into_iter().zip(self.forecast(force, false)?) {
            if forecast.step.status == Status::Pending {
                work.needs.retain_mut(|need| {
                    positions.get(&need.step).map(|position| need.step = *position).is_some()
                });
                positions.insert(index, pending.len());
                pending.push(work);
            }
        }
        Ok(pending)
    }

    /// Its needs are still positions among the nodes.
    fn work_of(&self, node: &Node, point: Option<usize>, is_forced: bool) -> Work {
        let (step, resources) = (&node.instance.step, &node.instance.options.step_resources);
        let need = |&need: &usize| Need {
            step: need,
            is_required: node
                .bindings
                .iter()
                .any(|binding| matches!(binding, Binding::Node(it) if *it == need)),
            is_same_point: self.nodes[need].point == node.point,
        };
        Work {
            name: node.name.clone(),
            step_name: node.step_name.clone(),
            id: node.id.clone(),
            point,
            needs: node.needs.iter().map(need).collect(),
            resources: resources.clone(),
            shared: step.shared_work().ok().flatten(),
            is_forced,
            resumes: step.resumes(),
            only_shows: !step.cacheable() && node.instance.written.get("step_resources").is_none(),
        }
    }
}

/// What became of a step in another process.
#[derive(Serialize, Deserialize)]
pub struct Settled {
    status: Status,
    key: Option<Digest>,
    result: Option<Digest>,
    seconds: f64,
    error: Option<String>,
    counters: BTreeMap<String, u64>,
}

impl From<&StepRecord> for Settled {
    fn from(StepRecord { status, key, result, seconds, error, counters, .. }: &StepRecord) -> Self {
        let (error, counters) = (error.clone(), counters.clone());
        Self { status: *status, key: *key, result: *result, seconds: *seconds, error, counters }
    }
}

impl Settled {
    /// It did not start.
    pub fn skipped() -> Self {
        Self {
            status: Status::Skipped,
            key: None,
            result: None,
            seconds: 0.0,
            error: None,
            counters: BTreeMap::new(),
        }
    }

    /// It failed, and left nothing.
    pub fn failed(reason: impl Display) -> Self {
        Self { status: Status::Failed, error: Some(reason.to_string()), ..Self::skipped() }
    }

    /// The step's ending in `run`. It is `None` if the other process only found it cached, as this one will.
    ///
    /// That is not sure of a step that runs programs, since another host may have other ones.
    pub(super) fn ending(&self, node: &Node, run: &Run) -> Option<Ending> {
        (self.status != Status::Cached || node.instance.step.surroundings().is_some())
            .then(|| self.adopt(node, run).unwrap_or_else(|error| Ending::failed(self.key, error)))
    }

    fn adopt(&self, node: &Node, run: &Run) -> Result<Ending> {
        let mut ending = Ending::new(self.status, self.key);
        (ending.seconds, ending.error) = (self.seconds, self.error.as_ref().map(Error::new));
        let counted = |name: &&'static str| Some((*name, *self.counters.get(*name)?));
        ending.counters = node.instance.step.counters().iter().filter_map(counted).collect();
        let Some((key, result)) = self.key.zip(self.result) else { return Ok(ending) };
        run.use_entry(Area::Keys, key)?;
        run.use_entry(Area::Results, result)?;
        match run.workspace().check(result, Depth::Stamps)? {
            Health::Sound(stored) => ending.stored = Some(stored),
            Health::Damaged(why) => {
                return Err(Error::new(format!("its job's result cannot be used: {why}"))
                    .hint("run the pipeline again"));
            }
        }
        // A failure that left files is one that is remembered.
        if ending.error.is_some() {
            ending.lasting_cause = run.workspace().outcome(key)?.and_then(|outcome| outcome.failure);
        }
        Ok(ending)
    }
}
