//! A run that is broken off goes on to the same result as an unbroken one.

use super::plugins::run_on_table;
use super::*;
use crate::sandbox::{Call, wait_until};

/// A seeded source of choices.
pub struct Dice(pub Key, pub u64);

impl Dice {
    pub fn below(&mut self, bound: u64) -> u64 {
        self.1 += 1;
        self.0.below(self.1, bound)
    }

    pub fn pick(&mut self, choices: Value) -> Value {
        let choices = choices.as_array().unwrap();
        choices[self.below(choices.len() as u64) as usize].clone()
    }

    /// A training step with some of each kind of feature that has state. It has no length or schedule.
    pub fn step(&mut self) -> Value {
        let choices = json!([
            [{"model": "small"}, {"model": {"type": "small", "batch_norm": true}}],
            [
                {},
                {"optimizer": {"type": "sgd", "learning_rate": 0.05, "momentum": 0.9}},
                {"optimizer": {"type": "rmsprop_tf", "learning_rate": 0.01, "momentum": 0.5, "centered": true}},
                {"optimizer": "lamb", "parameter_groups": [{"parameters": "head", "optimizer": "rmsprop"}]},
            ],
            [
                {},
                {"train_dataloader": {"batch_size": 70}},
                {"train_dataloader": {"batch_size": 9}, "grad_accum": 5},
            ],
            [{"shards": 1}, {"shards": 2}, {"shards": 5}],
            [{}, {"clip_grad_norm": 0.5}, {"clip_grad_value": 0.1}],
            [
                {},
                {},
                {"precision": "bf16"},
                {"precision": "fp16", "loss_scale": {"initial": 1e6, "every": 4}},
            ],
            [{}, {"freeze": {"parameters": "first"}}, {"freeze": {"parameters": "backbone", "until": 9}}],
            [{"validation_split": "test"}, {"validation_split": ["test", "validation"], "validate_every": 3}],
            [{}, {"select": "best"}],
            [
                {},
                {"dataset": {"kind": {"ref": "data"}, "price": {"ref": "prices"}}},
                {"dataset": {"kind": {"ref": "data"}, "price": {"ref": "prices"}}, "mix": "weight"},
            ],
        ]);
        let step = choices
            .as_array()
            .unwrap()
            .iter()
            .fold(train(json!({"seed": self.below(99)})), |step, choice| {
                with(step, self.pick(choice.clone()))
            });
        let callbacks = [
            json!({"type": "snapshots", "every": 4, "keep": 2}),
            json!({"type": "early_stopping", "patience": 2, "min_delta": 0.02}),
            json!({"type": "ema", "decay": 0.8}),
        ];
        with(step, json!({"callbacks": Vec::from_iter(callbacks.into_iter().filter(|_| self.below(2) == 0))}))
    }
}

#[test]
fn any_run_resumes_to_the_same_folder_on_other_replicas() {
    let mut resumed = 0;
    for seed in 0..30 {
        let mut dice = Dice(Key::new(seed), 0);
        let schedule = dice.pick(json!([
            "constant",
            {"type": "cosine", "warmup_steps": 3},
            "wsd",
            {"type": "plateau", "patience": 0, "threshold": 0.05},
        ]));
        let step = with(dice.step(), json!({"lr_scheduler": schedule, "train_steps": 25}));
        let (unbroken_sandbox, sandbox) = (with_table(), with_table());
        let unbroken = run_on_table(&unbroken_sandbox, step.clone());

        let (after, is_abrupt) = (1 + dice.below(unbroken.updates_run - 1), dice.below(2) == 0);
        let mut broken = with(
            step.clone(),
            json!({"device_count": 1 + dice.below(3), "checkpoint_every": if is_abrupt { 3 } else { 1000 }}),
        );
        let breaker =
            json!({"type": "breaker", "after": after, "interrupt": (!is_abrupt).then(|| sandbox.path(""))});
        broken["callbacks"].as_array_mut().unwrap().insert(0, breaker);
        assert!(run_on_table(&sandbox, broken).result.is_none());

        let finished = run_on_table(&sandbox, with(step.clone(), json!({"device_count": 1 + dice.below(4)})));
        assert_eq!(finished.digest(), unbroken.digest(), "after update {after} of {step}");
        let saved = if is_abrupt { (after - 1) / 3 * 3 } else { after };
        assert!(
            finished.updates_run <= unbroken.updates_run - saved,
            "{finished:?} after update {after} of {step}"
        );
        resumed += u32::from(saved > 0);
    }
    assert!(resumed > 20);
}

/// The files under `folder` that are named like checkpoints, oldest first.
pub fn checkpoints(folder: &Path) -> Vec<PathBuf> {
    let paths = std::fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    let is_checkpoint = |path: &Path| {
        path.file_name().unwrap().to_str().is_some_and(|name| name.len() == 12 && name.parse::<u64>().is_ok())
    };
    let mut found: Vec<_> =
        paths.flat_map(|path| if is_checkpoint(&path) { vec![path] } else { checkpoints(&path) }).collect();
    found.sort();
    found
}

#[test]
fn a_damaged_checkpoint_is_reported_and_the_one_before_it_is_used() {
    let step = train(json!({"train_steps": 20, "checkpoint_every": {"epochs": 1}, "keep_checkpoints": 2}));
    let (unbroken, sandbox) = (with_table(), with_table());
    run_on_table(&sandbox, with(step.clone(), json!({"callbacks": {"type": "breaker", "after": 18}})));
    let [_, newest] = &checkpoints(&sandbox.path(".engine"))[..] else {
        panic!("two checkpoints are to be kept")
    };
    let mut bytes = std::fs::read(newest).unwrap();
    bytes[700] ^= 1;
    std::fs::write(newest, bytes).unwrap();

    let call = sandbox.pipeline(json!({"data": table("kind"), "model": step})).run(&[]);
    let call = call
        .fails(0, &["damaged checkpoint after update 16", "continuing from the checkpoint after update 12"]);
    assert_eq!(call.step("model")["updates_run"], 8);
    assert_eq!(call.digest("model"), run_on_table(&unbroken, step).digest());
    assert!(checkpoints(&sandbox.path(".engine")).is_empty());
}

#[cfg(unix)]
#[test]
fn a_process_that_is_terminated_and_then_killed_ends_with_the_same_folder() {
    const UPDATES: u64 = 6000;
    let model = json!({"type": "mlp", "hidden": [64, 64], "dropout": 0.1});
    let steps = json!({
        "data": table("kind"),
        "model": train(json!({"model": model, "train_steps": UPDATES, "lr_scheduler": "cosine", "callbacks": "ema"})),
    });
    let (unbroken, sandbox) = (with_table(), with_table());
    sandbox.pipeline(steps.clone());
    for signal in ["-TERM", "-KILL"] {
        let newest = || checkpoints(&sandbox.path(".engine/checkpoints")).pop();
        let (before, child) = (newest(), sandbox.start(&["-o", "steps.model.checkpoint_every=5"]));
        wait_until("a checkpoint is written", || newest() > before);
        std::process::Command::new("sh")
            .args(["-c", &format!("kill {signal} {}", child.id())])
            .status()
            .unwrap();
        match (signal, Call::wait(child)) {
            ("-TERM", call) => drop(call.fails(130, &["saved after update"])),
            (_, call) => assert_eq!(call.code, None),
        }
    }
    let finished = sandbox.run(&[]).fails(0, &["continuing from the checkpoint"]);
    assert!(finished.step("model")["updates_run"].as_u64().unwrap() < UPDATES);
    assert_eq!(finished.digest("model"), unbroken.pipeline(steps).run(&[]).succeeds().digest("model"));
}

#[test]
fn a_checkpoint_that_cannot_be_read_stays_and_a_save_that_fails_is_no_mere_interruption() {
    let step = train(
        json!({"train_steps": 20, "lr_scheduler": "cosine", "checkpoint_every": 3, "keep_checkpoints": 1}),
    );
    let sandbox = with_table();
    let broken = |after: u64, interrupt: Option<PathBuf>| {
        let breaker = json!({"type": "breaker", "after": after, "interrupt": interrupt});
        run_on_table(&sandbox, with(step.clone(), json!({"callbacks": breaker})))
    };
    broken(4, None);
    // A folder can be neither read nor replaced, whoever runs the test.
    let blocked = checkpoints(&sandbox.path(".engine"))[0].with_file_name("000000000007");
    std::fs::create_dir_all(blocked.join("inside")).unwrap();

    let error = broken(7, Some(sandbox.path(""))).error.unwrap();
    assert!(error.contains("the state after update 7 was not saved"), "{error}");
    assert_eq!(checkpoints(&sandbox.path(".engine")), [blocked.with_file_name("000000000006"), blocked]);
    assert_eq!(run_on_table(&sandbox, step).updates_run, 14);
}
