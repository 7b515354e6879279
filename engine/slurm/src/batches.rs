//! From steps to calls of `sbatch`: which share an array, and what each waits for.

use std::collections::{BTreeMap, BTreeSet};

use engine_core::Work;

use crate::folder::{JobName, Task};
use crate::options::options;

/// What all tasks of one call of `sbatch` have in common.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Batch {
    /// The name of its step in the pipeline.
    pub name: String,
    pub options: Vec<String>,
    pub ranks: usize,
    pub dependencies: BTreeSet<Dependency>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Dependency {
    /// That task must succeed.
    Success(Task),
    /// The task with the same index in that array must succeed.
    Counterpart(JobName),
    /// That task must end, in any way. Without an index, all of its job must.
    End(Task),
}

/// A job of an earlier submission that is at the same step.
pub struct Earlier {
    pub task: Task,
    pub is_forced: bool,
}

/// The jobs for some work.
pub struct Arrangement {
    /// In an order in which they can be submitted; their positions are their numbers.
    pub batches: Vec<Batch>,
    /// The task of each step, unless it is left to the submitting process.
    pub tasks: Vec<Option<Task>>,
}

/// Arranges `work` as `submission`, around the jobs that are under way, which are listed by their step's ID.
pub fn arrange(
    work: &[Work],
    under_way: &BTreeMap<String, Earlier>,
    submission: &str,
    array_limit: usize,
) -> Arrangement {
    let mut arrangement = Arrangement { batches: Vec::new(), tasks: vec![None; work.len()] };
    let turns = turns(work);
    for wave in waves(work, &turns) {
        let mut numbers = BTreeMap::new();
        for position in wave {
            let (step, Arrangement { batches, tasks }) = (&work[position], &mut arrangement);
            let earlier = under_way.get(&step.id);
            // The earlier job would not see what a new job makes for it.
            let is_new = |task: &Task| task.job.submission == submission;
            let has_new_need = step.needs.iter().any(|need| tasks[need.step].as_ref().is_some_and(is_new));
            if let Some(earlier) = earlier.filter(|it| !has_new_need && (it.is_forced || !step.is_forced)) {
                tasks[position] = Some(earlier.task.clone());
                continue;
            }

            let point = step.point.filter(|_| array_limit > 0);
            let index = point.map(|point| point % array_limit);
            let needs = step.needs.iter().map(|need| {
                let task = tasks[need.step].clone().expect("needs come in earlier waves");
                match need.is_required {
                    true if need.is_same_point && index.is_some() && task.index == index => {
                        Dependency::Counterpart(task.job)
                    }
                    true => Dependency::Success(task),
                    false => Dependency::End(Task { index: None, ..task }),
                }
            });
            let before = turns[position].and_then(|before| tasks[before].clone());
            let rivals = before.into_iter().chain(earlier.map(|earlier| earlier.task.clone()));
            let batch = Batch {
                name: step.step_name.clone(),
                options: options(&step.resources, step.resumes),
                ranks: step.resources.rank_count(),
                dependencies: needs.chain(rivals.map(Dependency::End)).collect(),
            };
            let array = point.map_or(position, |point| point / array_limit);
            let number = *numbers.entry((batch.clone(), array)).or_insert_with(|| {
                batches.push(batch);
                batches.len() - 1
            });
            tasks[position] =
                Some(Task { job: JobName { submission: submission.to_owned(), number }, index });
        }
    }
    arrangement
}

/// For each step, one that should end first because the two have all or some of their work in common.
fn turns(work: &[Work]) -> Vec<Option<usize>> {
    let mut turns = vec![None; work.len()];
    let mut sharing: Vec<_> = (0..work.len()).filter_map(|step| Some((work[step].shared?, step))).collect();
    sharing.sort_unstable();
    for pair in sharing.windows(2).filter(|pair| pair[0].0.is_with(&pair[1].0)) {
        turns[pair[1].1] = Some(pair[0].1);
    }
    let mut first_with_id = BTreeMap::new();
    for (step, turn) in turns.iter_mut().enumerate() {
        let first = *first_with_id.entry(&work[step].id).or_insert(step);
        *turn = turn.or((first != step).then_some(first));
    }
    turns
}

/// The steps that get a job, in groups that each depend only on the groups before.
fn waves(work: &[Work], turns: &[Option<usize>]) -> Vec<Vec<usize>> {
    // What only shows results is not worth a place in the queue, unless a job needs it.
    let mut is_left: Vec<bool> = work.iter().map(|step| !step.only_shows).collect();
    for (position, step) in work.iter().enumerate().rev() {
        if is_left[position] {
            step.needs.iter().for_each(|need| is_left[need.step] = true);
        }
    }
    let mut waves = Vec::new();
    while let Some(first) = is_left.iter().position(|is_left| *is_left) {
        let is_ready = |&step: &usize| {
            is_left[step]
                && work[step].needs.iter().map(|need| need.step).chain(turns[step]).all(|it| !is_left[it])
        };
        let ready: Vec<usize> = (first..work.len()).filter(is_ready).collect();
        // If all wait, a turn runs against the needs. The first step that is left has none left.
        let wave = if ready.is_empty() { vec![first] } else { ready };
        wave.iter().for_each(|&step| is_left[step] = false);
        waves.push(wave);
    }
    waves
}

#[cfg(test)]
mod tests {
    use engine_core::{Need, SharedWork};

    use super::*;

    fn step(name: &str, point: Option<usize>, needs: Vec<Need>) -> Work {
        let id = format!("{name}{}", point.unwrap_or(0));
        Work { name: id.clone(), step_name: name.into(), id, point, needs, ..Work::default() }
    }

    fn need(step: usize, is_required: bool, is_same_point: bool) -> Need {
        Need { step, is_required, is_same_point }
    }

    /// Data, three models with a score each, the best of those, and a step that prints it.
    fn sweep() -> Vec<Work> {
        let models = (0..3).map(|point| step("model", Some(point), vec![need(0, true, false)]));
        let scores = (0..3).map(|point| step("score", Some(point), vec![need(1 + point, true, true)]));
        let best = step("best", None, (4..7).map(|score| need(score, false, false)).collect());
        let print = Work { only_shows: true, ..step("print", None, vec![need(7, true, false)]) };
        [step("data", None, Vec::new())]
            .into_iter()
            .chain(models)
            .chain(scores)
            .chain([best, print])
            .collect()
    }

    /// Each step's task, and each batch with what it waits for.
    fn outline(work: &[Work], under_way: &[(&str, Option<usize>)], array_limit: usize) -> [String; 2] {
        let earlier = |(number, (id, index)): (usize, &(&str, Option<usize>))| {
            let task = Task { job: JobName { submission: "old".into(), number }, index: *index };
            (id.to_string(), Earlier { task, is_forced: false })
        };
        let Arrangement { batches, tasks } =
            arrange(work, &under_way.iter().enumerate().map(earlier).collect(), "", array_limit);
        let name = |task: &Task| task.within(format!("{}{}", task.job.submission, task.job.number));
        let dependency = |dependency: &Dependency| match dependency {
            Dependency::Success(task) => format!(" ok:{}", name(task)),
            Dependency::Counterpart(job) => format!(" each:{}{}", job.submission, job.number),
            Dependency::End(task) => format!(" any:{}", name(task)),
        };
        let batch = |batch: &Batch| {
            batch.name.clone() + &String::from_iter(batch.dependencies.iter().map(dependency))
        };
        let tasks = tasks.iter().map(|task| task.as_ref().map_or("here".into(), name));
        [Vec::from_iter(tasks).join(" "), Vec::from_iter(batches.iter().map(batch)).join(", ")]
    }

    #[test]
    fn a_sweep_becomes_arrays_within_the_limit() {
        assert_eq!(
            outline(&sweep(), &[], 1001),
            ["0 1_0 1_1 1_2 2_0 2_1 2_2 3 here", "data, model ok:0, score each:1, best any:2"]
        );
        assert_eq!(outline(&sweep(), &[], 2)[0], "0 1_0 1_1 2_0 3_0 3_1 4_0 5 here");
        assert_eq!(outline(&sweep(), &[], 0)[0], "0 1 2 3 4 5 6 7 here");
    }

    #[test]
    fn jobs_under_way_are_kept_unless_they_would_miss_a_new_result() {
        let under_way = [("data0", None), ("model1", Some(1)), ("best0", None)];
        assert_eq!(
            outline(&sweep(), &under_way, 1001),
            [
                "old0 0_0 old1_1 0_2 1_0 2_1 1_2 3 here",
                "model ok:old0, score each:0, score each:old1, best any:1 any:2 any:old2"
            ]
        );
    }

    #[test]
    fn steps_that_share_work_take_turns_unless_they_need_each_other() {
        let sharing =
            |name, order, needs| Work { shared: SharedWork::new(&1, order).ok(), ..step(name, None, needs) };
        let apart = [sharing("long", 9, Vec::new()), sharing("short", 3, Vec::new())];
        assert_eq!(outline(&apart, &[], 9)[1], "short, long any:0");
        let against = [sharing("long", 9, Vec::new()), sharing("short", 3, vec![need(0, true, false)])];
        assert_eq!(outline(&against, &[], 9)[1], "long, short ok:0");
    }
}
