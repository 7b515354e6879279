//! Updates that two runs have in common are computed once.

use super::plugins::run_on_table;
use super::resuming::Dice;
use super::*;

#[test]
fn a_longer_run_computes_only_its_own_updates() {
    let sandbox = with_table();
    sandbox
        .pipeline(json!({"data": table("kind"), "model": train(json!({"train_steps": 1000}))}))
        .run(&[])
        .succeeds();
    let longer = sandbox
        .run(&["-o", "steps.model.train_steps=1500"])
        .fails(0, &["an earlier run kept after update 1000"]);
    assert_eq!(longer.step("model")["updates_run"], 500);
    let forced = sandbox.run(&["-o", "steps.model.train_steps=1500", "--force", "model"]).succeeds();
    assert_eq!(forced.step("model")["updates_run"], 1500);
}

#[test]
fn a_run_that_was_interrupted_is_continued_by_one_of_another_length() {
    let sandbox = with_table();
    let breaker = json!({"type": "breaker", "after": 7, "interrupt": sandbox.path("")});
    run_on_table(&sandbox, train(json!({"train_steps": 1000, "callbacks": breaker})));
    assert_eq!(run_on_table(&sandbox, train(json!({"train_steps": 10}))).updates_run, 3);
}

#[test]
fn an_interruption_replaces_the_state_of_the_steps_last_one_and_no_other() {
    let sandbox = with_table();
    let interrupted = |length: u64, after: u64| {
        let breaker = json!({"type": "breaker", "after": after, "interrupt": sandbox.path("")});
        run_on_table(&sandbox, train(json!({"train_steps": length, "callbacks": breaker}))).updates_run
    };
    let kept = || {
        let shelf =
            std::fs::read_dir(sandbox.path(".engine/states")).unwrap().next().unwrap().unwrap().path();
        let names = engine_core::Shelf::new(shelf).names().unwrap();
        Vec::from_iter(names.iter().map(|name| name[..12].parse::<u64>().unwrap()))
    };
    run_on_table(&sandbox, train(json!({"train_steps": 2})));
    assert_eq!(
        [interrupted(50, 4), interrupted(20, 7), interrupted(20, 9), interrupted(20, 12)],
        [2, 3, 2, 3]
    );
    assert_eq!(kept(), [2, 4, 12]);
    let [resumed, unbroken] =
        [&sandbox, &with_table()].map(|it| run_on_table(it, train(json!({"train_steps": 20}))).digest());
    assert_eq!((resumed, kept()), (unbroken, vec![2, 4, 20]));
}

#[test]
fn a_run_that_crashed_is_continued_by_one_of_another_length() {
    let (sandbox, empty, breaker) = (with_table(), with_table(), json!({"type": "breaker", "after": 8}));
    let crashing = train(json!({"train_steps": 1000, "checkpoint_every": 3}));
    run_on_table(&sandbox, with(crashing.clone(), json!({"callbacks": breaker})));
    let [continued, alone] = [&sandbox, &empty].map(|it| run_on_table(it, train(json!({"train_steps": 10}))));
    assert_eq!((continued.updates_run, continued.digest()), (4, alone.digest()));
    run_on_table(&sandbox, with(crashing, json!({"checkpoint_every": 400})));
    let states = engine_workspace::Listing::of(&sandbox.path(".engine/states"), None).unwrap();
    assert_eq!(states.files.len(), 2, "only the last state of each finished run stays");
}

#[test]
fn four_wsd_runs_in_one_pipeline_share_their_trunk() {
    let (sandbox, example) = (Sandbox::new(), repository().join("examples/lengths.json"));
    let shuffled = r#"steps.model.sweep={"train_steps": [2000, 500, 1500, 1000]}"#;
    let steps = sandbox
        .engine(&["run", example.to_str().unwrap(), "-o", shuffled, "--json"])
        .succeeds()
        .json()["steps"]
        .take();
    let mut updates: Vec<u64> =
        steps.as_object().unwrap().values().filter_map(|step| step["updates_run"].as_u64()).collect();
    updates.sort_unstable();
    assert_eq!((&updates[..], updates.iter().sum()), (&[500, 550, 600, 650][..], 2300));
}

#[test]
fn a_run_that_continues_another_equals_one_from_scratch() {
    let (plateau, wsd) = (
        json!({"type": "plateau", "patience": 0, "threshold": 0.05}),
        json!({"type": "wsd", "decay_steps": 4}),
    );
    // The settings of the shorter run, those of the longer, and the updates of the 14 that they share.
    let cases = json!([
        [{}, {}, 14],
        [{"lr_scheduler": plateau}, {"lr_scheduler": plateau}, 14],
        [{"lr_scheduler": wsd}, {"lr_scheduler": {"type": "wsd", "decay": "cosine", "final_ratio": 0.3}}, 10],
        [{}, {"lr_scheduler": wsd}, 14],
        [{}, {"lr_scheduler": {"type": "step", "milestones": [14]}}, 14],
        [
            {"lr_scheduler": {"type": "step", "every": 6}},
            {"lr_scheduler": {"type": "step", "every": 6, "gamma": 0.5}},
            6,
        ],
        [{}, {"lr_scheduler": {"type": "step", "milestones": [13]}}, 0],
        [{"lr_scheduler": "cosine"}, {"lr_scheduler": "cosine"}, 0],
        [{}, {"lr_scheduler": {"type": "constant", "warmup_steps": 2}}, 0],
        [{}, {"lr_scheduler": plateau}, 0],
        [{}, {"seed": 100}, 0],
        [{}, {"validate_every": 5}, 0],
        [{}, {"metrics": "mean_iou", "dataset": {"ref": "data"}}, 0],
    ]);
    for (seed, case) in (0..39).zip(cases.as_array().unwrap().iter().cycle()) {
        let step = Dice(Key::new(seed).named("reuse"), 0).step();
        let [shorter, longer] = [(0, 14), (1, 23)]
            .map(|(run, length)| with(with(step.clone(), case[run].clone()), json!({"train_steps": length})));
        let (sandbox, empty) = (with_table(), with_table());
        let first = run_on_table(&sandbox, shorter);
        let (continued, from_scratch) = (
            run_on_table(&sandbox, with(longer.clone(), json!({"device_count": 2}))),
            run_on_table(&empty, longer),
        );
        assert_eq!(continued.digest(), from_scratch.digest(), "{case} of {step}");
        // A run that stops early has fewer updates to share.
        if first.updates_run == 14 || case[2] == 14 {
            let shared = case[2].as_u64().unwrap().min(first.updates_run);
            assert_eq!(continued.updates_run, from_scratch.updates_run - shared, "{case} of {step}");
        }
    }
}
