use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Barrier};
use std::time::Duration;

use engine_core::{Context, Error, Result, RunOptions, Shelf};
use serde_json::{Map, Value, json};

use crate::lab::{Lab, statuses};
use crate::toys::Task;

fn jobs(count: usize) -> RunOptions {
    RunOptions { jobs: count.try_into().ok(), ..RunOptions::default() }
}

fn forcing(step: &str) -> RunOptions {
    RunOptions { force: vec![step.to_owned()], ..RunOptions::default() }
}

/// Goes on from the most work saved on `shelf`, up to the task's size.
fn continue_on(shelf: &Shelf, task: &Task, context: &Context) -> Result<()> {
    let done =
        shelf.names()?.iter().map(|name| name.parse().unwrap()).filter(|done| *done <= task.size).max();
    context.count("work", task.size - done.unwrap_or(0));
    Ok(shelf.put(&task.size.to_string(), b"state")?)
}

#[test]
fn independent_steps_run_side_by_side() {
    let barrier = Barrier::new(3);
    let lab = Lab::with_tasks(move |_, _| {
        barrier.wait();
        Ok(())
    });
    assert_eq!(statuses(&lab.run(json!({"a": {"sweep": {"size": [1, 2, 3]}}}), &jobs(3))), "ran ran ran");
}

#[test]
fn a_lone_step_gets_every_core_and_a_sweep_one_each() {
    let cores = std::thread::available_parallelism().unwrap().get();
    let barrier = Barrier::new(cores);
    let lab = Lab::with_tasks(move |task, context| {
        context.count("work", context.cores() as u64);
        if task.size > 0 {
            barrier.wait();
        }
        Ok(())
    });
    let sweep =
        json!({"parallel": true, "after": [{"ref": "lone"}], "sweep": {"size": Vec::from_iter(1..=cores)}});
    let steps = lab.run(json!({"lone": {"parallel": true}, "sweep": sweep}), &RunOptions::default());
    assert_eq!(
        Vec::from_iter(steps.iter().map(|step| step.counters["work"] as usize)),
        [vec![cores], vec![1; cores]].concat()
    );
}

#[test]
fn steps_that_do_not_fit_in_memory_together_take_turns() {
    let running = AtomicUsize::new(0);
    let lab = Lab::with_tasks(move |_, _| {
        let others = running.fetch_add(1, SeqCst);
        std::thread::sleep(Duration::from_millis(20));
        running.fetch_sub(1, SeqCst);
        if others == 0 { Ok(()) } else { Err(Error::new("not alone")) }
    });
    let step = json!({"sweep": {"size": [1, 2, 3]}, "step_resources": {"memory": "1000TB"}});
    assert_eq!(statuses(&lab.run(json!({"a": step}), &jobs(3))), "ran ran ran");
}

#[test]
fn steps_that_share_work_go_in_order_and_repeat_none() {
    let lab = Lab::with_tasks(|task, context| {
        continue_on(&context.states(context.hash(&task.test)?), task, context)
    });
    let pipeline = json!({"a": {"shares": true, "sweep": {"size": [30, 10, 40, 20]}}});
    let work = |options| {
        Vec::from_iter(lab.run(pipeline.clone(), &options).iter().map(|step| step.counters["work"]))
    };
    assert_eq!(work(jobs(4)), [10; 4]);
    assert_eq!(work(jobs(4)), [0; 4]);
    assert_eq!(work(forcing("a[size=40]")), [0, 0, 40, 0]);
}

#[test]
fn an_order_that_contradicts_the_references_gives_way() {
    let lab = Lab::with_tasks(|_, _| Ok(()));
    let pipeline = json!({"long": {"shares": true, "size": 9}, "short": {"shares": true, "size": 1, "after": [{"ref": "long"}]}});
    assert_eq!(statuses(&lab.run(pipeline, &jobs(2))), "ran ran");
}

#[test]
fn checkpoints_outlive_an_interrupt_and_not_the_result() {
    let options = RunOptions::default();
    let (interrupt, attempts) = (options.interrupt.clone(), AtomicUsize::new(0));
    let lab = Lab::with_tasks(move |task, context| {
        continue_on(&context.checkpoints(), task, context)?;
        interrupt.store(attempts.fetch_add(1, SeqCst) == 0, SeqCst);
        context.stop_if_interrupted()
    });
    let pipeline = json!({"a": {"size": 5}, "b": {"after": [{"ref": "a"}]}});
    assert_eq!(statuses(&lab.run(pipeline.clone(), &options)), "interrupted skipped");
    let steps = lab.run(pipeline, &RunOptions::default());
    assert_eq!((statuses(&steps).as_str(), steps[0].counters["work"]), ("ran ran", 0));
    assert_eq!(lab.workspace().entries(engine_workspace::Area::Checkpoints).unwrap(), []);
}

#[test]
fn only_a_failure_that_would_repeat_is_remembered() {
    let lab = Lab::with_tasks(|task, context| {
        context.count("work", 1);
        context.write("history.jsonl", "{}")?;
        match task.size {
            0 => Err(Error::new("diverged").remembered()),
            1 => Err(Error::new("the disk is full")),
            _ => panic!("oops"),
        }
    });
    let pipeline = json!({"a": {"sweep": {"size": [0, 1, 2]}}});
    for (options, work) in [(jobs(1), [1, 1, 1]), (jobs(1), [0, 1, 1]), (forcing("a"), [1, 1, 1])] {
        let steps = lab.run(pipeline.clone(), &options);
        assert_eq!(statuses(&steps), "failed failed failed");
        assert_eq!(Vec::from_iter(steps.iter().map(|step| step.counters["work"])), work);
        assert!(lab.workspace().result_path(steps[0].result.unwrap()).join("history.jsonl").exists());
        assert!(steps[1].result.is_none() && steps[2].error.as_ref().unwrap().ends_with("oops"));
    }
}

#[test]
fn what_a_step_saved_from_an_input_that_changed_is_withdrawn() {
    let is_first = Arc::new(AtomicUsize::new(0));
    let lab = Lab::with_tasks(move |task, context| {
        if is_first.fetch_add(1, SeqCst) == 0 {
            // The edit is undone, and only the stamp tells.
            std::thread::sleep(Duration::from_millis(20));
            ["other", "same"]
                .iter()
                .try_for_each(|text| std::fs::write(task.after[0].path()?, text).map_err(Error::from))?;
        }
        continue_on(&context.checkpoints(), task, context)?;
        continue_on(&context.states(context.hash(&task.after)?), task, context)
    });
    lab.write("project/input", "same");
    let pipeline = json!({"a": {"size": 5, "after": ["input"]}});
    assert!(
        lab.run(pipeline.clone(), &jobs(1))[0].error.as_ref().unwrap().contains("changed while the step ran")
    );
    assert_eq!(lab.run(pipeline, &jobs(1))[0].counters["work"], 10);
}

#[test]
fn no_state_is_saved_once_a_result_that_the_step_reads_is_damaged() {
    let attempts = AtomicUsize::new(0);
    let lab = Lab::with_tasks(move |task, context| {
        let Some(data) = task.after.first() else { return context.write("out", "good") };
        let (file, shelves) =
            (data.path()?.join("out"), [context.checkpoints(), context.states(context.hash(&1)?)]);
        if attempts.fetch_add(1, SeqCst) > 0 {
            shelves.iter().for_each(|shelf| assert_eq!(shelf.names().unwrap(), ["before"]));
            return Ok(());
        }
        shelves.iter().try_for_each(|shelf| shelf.put("before", b""))?;
        for text in ["evil", "good"] {
            std::fs::remove_file(&file).and_then(|()| std::fs::write(&file, text))?;
            // A kill may come at any time, so it must not even be there for a moment.
            shelves.iter().for_each(|shelf| {
                assert!(shelf.put("after", b"").is_err() && shelf.get("after").unwrap().is_none())
            });
        }
        Ok(())
    });
    let pipeline = json!({"data": {}, "model": {"after": [{"ref": "data"}]}});
    assert!(
        lab.run(pipeline.clone(), &jobs(1))[1].error.as_ref().unwrap().contains("damaged while the step ran")
    );
    assert_eq!(statuses(&lab.run(pipeline, &jobs(1))), "cached ran");
}

#[test]
fn a_result_from_elsewhere_counts_only_if_it_was_made_from_the_same_results() {
    let attempts = AtomicUsize::new(0);
    let lab =
        Lab::with_tasks(move |_, context| context.write("out", attempts.fetch_add(1, SeqCst).to_string()));
    let pipeline = json!({"a": {}, "b": {"after": [{"ref": "a"}]}});
    let first = lab.run(pipeline.clone(), &jobs(1));
    for (options, expected) in [(jobs(1), "cached ran"), (forcing("a"), "ran failed")] {
        let options = RunOptions { settled: [("b".to_owned(), (&first[1]).into())].into(), ..options };
        assert_eq!(statuses(&lab.run(pipeline.clone(), &options)), expected);
    }
}

#[test]
fn a_long_ladder_written_backwards_needs_no_deep_stack() {
    let rung = |level: usize| match level {
        0 => json!({"type": "task"}),
        _ => {
            json!({"type": "task", "after": [{"ref": format!("left{}", level - 1)}, {"ref": format!("right{}", level - 1)}]})
        }
    };
    let sides = |level| ["left", "right"].map(|side| (format!("{side}{level}"), rung(level)));
    let steps: Map<_, _> = (0..2000).rev().flat_map(sides).collect();
    let plan = move || Lab::new().plan(Value::from(steps)).unwrap().forecast(&[], false).unwrap().len();
    assert_eq!(std::thread::Builder::new().stack_size(256 << 10).spawn(plan).unwrap().join().unwrap(), 4000);
}
