//! Training on several ranks, which are threads here. The module `mpi` has the real thing.

use engine_core::{RunOptions, World};

use super::plugins::{Ending, lead, on_table, open, registry, run_on_table};
use super::resuming::{Dice, checkpoints};
use super::*;
use crate::sandbox::digest_of;

/// Trains on a rank for each of `models`, which is what that rank finds in the pipeline.
fn run_on_ranks(sandbox: &Sandbox, models: Vec<Value>) -> Ending {
    let read = |model: Value| open(registry(), sandbox.pipeline(on_table(model)));
    let worlds = engine_ranks::in_process(models.len()).into_iter().map(World::new);
    let mut ranks = Vec::from_iter(worlds.zip(models.into_iter().map(read))).into_iter();
    let (world, (engine, source)) = ranks.next().unwrap();
    std::thread::scope(|scope| {
        for (world, (engine, mut source)) in ranks {
            scope.spawn(move || {
                engine
                    .follow(&world, &Default::default(), |step| engine.plan(&mut source, &[step.to_owned()]));
            });
        }
        let ending =
            lead(&engine, source, sandbox, RunOptions { world: Some(world.clone()), ..Default::default() });
        world.dismiss();
        ending
    })
}

#[test]
fn any_run_gives_the_same_folder_on_ranks_and_resumes_on_others() {
    for seed in 0..14 {
        let mut dice = Dice(Key::new(seed).named("ranks"), 0);
        let mut changes = json!({
            "train_steps": 14,
            "shards": dice.pick(json!([3, 8])),
            "lr_scheduler": dice.pick(json!(["constant", "wsd", {"type": "plateau", "patience": 0}])),
            "validation_dataloader": {"batch_size": dice.pick(json!([7, 50]))},
            "save_optimizer": true,
        });
        let mut step = dice.step();
        if step["dataset"].get("ref").is_some() && step["freeze"].is_null() {
            // Large enough that its layers are cut between ranks.
            changes["model"] = json!({"type": "mlp", "hidden": [90, 60], "dropout": 0.1});
        }
        step = with(step, changes);
        let (alone, sandbox) = (with_table(), with_table());
        let alone = run_on_table(&alone, step.clone());

        let (after, is_abrupt) = (1 + dice.below(alone.updates_run - 1), dice.below(2) == 0);
        let mut broken = with(step.clone(), json!({"checkpoint_every": if is_abrupt { 3 } else { 1000 }}));
        let breaker =
            json!({"type": "breaker", "after": after, "interrupt": (!is_abrupt).then(|| sandbox.path(""))});
        broken["callbacks"].as_array_mut().unwrap().insert(0, breaker);
        let error = run_on_ranks(&sandbox, vec![broken; 2 + dice.below(3) as usize]).error.unwrap();
        assert_eq!(error, if is_abrupt { "the power is cut" } else { "interrupted" });

        let finished = run_on_ranks(&sandbox, vec![step.clone(); 2 + dice.below(4) as usize]);
        assert_eq!(finished.digest(), alone.digest(), "after update {after} of {step}");
        let saved = if is_abrupt { (after - 1) / 3 * 3 } else { after };
        assert!(finished.updates_run <= alone.updates_run - saved, "after update {after} of {step}");
    }
}

#[test]
fn ranks_give_up_a_long_validation_together() {
    let (sandbox, alone) = (with_table(), with_table());
    let scored = json!({"validation_split": "train", "validation_dataloader": {"batch_size": 1}});
    let step = with(train(scored), json!({"shards": 2}));
    let breaker =
        json!({"type": "breaker", "after": 4, "interrupt": sandbox.path(""), "slows_validation": true});
    let broken = run_on_ranks(&sandbox, vec![with(step.clone(), json!({"callbacks": breaker})); 2]);
    assert_eq!(broken.error.unwrap(), "interrupted");
    let resumed = run_on_ranks(&sandbox, vec![step.clone(); 2]);
    assert_eq!((resumed.updates_run, resumed.digest()), (0, run_on_table(&alone, step).digest()));
}

#[test]
fn any_run_that_gives_up_a_validation_resumes_to_the_same_folder() {
    let plateau = json!({"type": "plateau", "patience": 0, "threshold": 0.05});
    // A regular validation, and the closing one, each on one process and on several.
    let cases = [(6, &plateau, 1), (6, &plateau, 3), (7, &json!("cosine"), 1), (7, &json!("cosine"), 2)];
    for (seed, (after, schedule, ranks)) in (0..).zip(cases) {
        let changes = json!({"train_steps": 7, "lr_scheduler": schedule, "shards": 3, "select": "best"});
        let validation = json!({"validation_split": ["test", "validation"], "validate_every": 3});
        let step = with(with(Dice(Key::new(seed).named("validation"), 0).step(), changes), validation);
        let (sandbox, alone, mut broken) = (with_table(), with_table(), step.clone());
        let breaker = json!({"type": "breaker", "after": after, "interrupt": sandbox.path(""), "slows_validation": true});
        broken["callbacks"].as_array_mut().unwrap().push(breaker);
        assert_eq!(run_on_ranks(&sandbox, vec![broken; ranks]).error.unwrap(), "interrupted");
        assert_eq!(checkpoints(&sandbox.path(".engine/checkpoints")).len(), 1, "{step}");
        let resumed = run_on_ranks(&sandbox, vec![step.clone(); 4 - ranks]);
        assert!(resumed.updates_run <= 7 - after, "{step}");
        assert_eq!(resumed.digest(), run_on_table(&alone, step.clone()).digest(), "{step}");
    }
}

#[test]
fn ranks_score_and_diverge_as_one_process_does() {
    let scored = json!({
        "metrics": ["roc_auc", "confusion_matrix", "f1"],
        "validation_split": "train",
        "validation_dataloader": {"batch_size": 1},
    });
    let diverging = json!({"optimizer": {"type": "sgd", "learning_rate": 1e30}});
    for (changes, diverges) in [(scored, false), (diverging, true)] {
        let step = with(train(changes), json!({"shards": 4}));
        let (alone, spread) =
            (run_on_table(&with_table(), step.clone()), run_on_ranks(&with_table(), vec![step; 3]));
        assert_eq!(alone.error.is_some(), diverges, "{alone:?}");
        assert_eq!(spread.error, alone.error);
        assert_eq!(digest_of(&spread.result.unwrap()), digest_of(&alone.result.unwrap()));
    }
}

#[test]
fn a_rank_with_another_step_fails_it_before_any_update() {
    let models = [1, 1, 2].map(|seed| train(json!({"shards": 4, "seed": seed})));
    let Ending { result: None, updates_run: 0, error: Some(error) } =
        run_on_ranks(&with_table(), models.into())
    else {
        panic!("it must fail");
    };
    assert!(error.contains("rank 2 failed") && error.contains("and rank 0 holds train-"), "{error}");
}

#[cfg(not(feature = "mpi"))]
#[test]
fn a_binary_without_mpi_refuses_to_be_several_ranks() {
    let sandbox = with_table();
    sandbox.pipeline(on_table(train(json!({}))));
    let call = |variables: [(&str, &str); 2]| {
        crate::sandbox::Call::of(sandbox.command(&["run", "pipeline.json"]).envs(variables))
    };
    for [rank, count] in
        [["OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"], ["SLURM_PROCID", "SLURM_STEP_NUM_TASKS"]]
    {
        call([(rank, "0"), (count, "4")]).fails(2, &["4 ranks", "--features mpi"]);
        assert_eq!(call([(rank, "3"), (count, "4")]).stderr, "");
    }
    assert!(!sandbox.path(".engine").exists());
    // A batch script of several tasks runs once.
    call([("SLURM_PROCID", "0"), ("SLURM_NTASKS", "4")]).succeeds();
}
