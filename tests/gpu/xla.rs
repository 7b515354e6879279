//! What only XLA has: plugins, programs of many updates, their cache, and replicas over devices and ranks.

use std::path::Path;
use std::process::Command;

use engine_core::{RunOptions, World};
use serde_json::{Value, json};

use crate::faults::{engine_in, model_record};
use crate::fixtures::{self, assert_close, prose, small, tensors, with};
use crate::sandbox::{Call, Sandbox, in_pytorch, wait_until};
use crate::training::agrees;
use crate::{RUN, command, engine, mlp, run};

fn counter(call: &Call, name: &str) -> u64 {
    call.step("model")[name].as_u64().unwrap()
}

/// An epoch has two full batches and a short one, which three shards cut unevenly.
#[test]
fn the_bytes_depend_neither_on_a_pause_nor_on_how_updates_share_calls() {
    for fields in
        [json!({}), json!({"device_count": 2, "grad_accum": 2}), json!({"device_count": 2, "shards": 3})]
    {
        let sandbox = Sandbox::new();
        let usual =
            json!({"train_steps": 40, "callbacks": "ema", "clip_grad_norm": 0.1, "save_optimizer": true});
        let steps = mlp(&sandbox, with(usual, fields));
        run(&sandbox, &steps, &["-o", "steps.model.train_steps=1"]).succeeds();
        let continued = run(&sandbox, &steps, &[]).succeeds();
        assert_eq!(counter(&continued, "updates_run"), 39);
        for setting in ["log_every=1", "checkpoint_every=1"] {
            let whole = run(&sandbox, &steps, &["--force", "model", "-o", &format!("steps.model.{setting}")])
                .succeeds();
            assert_eq!(
                (counter(&whole, "updates_run"), whole.digest("model")),
                (40, continued.digest("model"))
            );
        }
    }
}

#[test]
fn a_killed_run_resumes_to_the_same_bytes() {
    for devices in [1, 2] {
        let sandbox = Sandbox::new();
        let fields = json!({"train_steps": 3000, "device_count": devices, "checkpoint_every": 70, "lr_scheduler": "cosine"});
        let steps = mlp(&sandbox, fields);
        let mut child = command(sandbox.pipeline(steps.clone()), RUN, &[]).spawn().unwrap();
        let files =
            |folder: &Path| std::fs::read_dir(folder).into_iter().flatten().flatten().map(|it| it.path());
        wait_until("there is a checkpoint", || {
            files(&sandbox.path(".engine/checkpoints"))
                .flat_map(|shelf| files(&shelf))
                .any(|it| it.ends_with("000000000070"))
        });
        child.kill().and_then(|()| child.wait()).unwrap();
        let resumed = run(&sandbox, &steps, &[]).succeeds();
        assert!((1..3000).contains(&counter(&resumed, "updates_run")));
        assert_eq!(
            run(&sandbox, &steps, &["--force", "model"]).succeeds().digest("model"),
            resumed.digest("model")
        );
    }
}

#[test]
fn an_interrupted_run_continues_on_other_hardware() {
    let sandbox = Sandbox::new();
    let steps = mlp(&sandbox, json!({"train_steps": 20_000, "log_every": 100}));
    let child = command(sandbox.pipeline(steps), RUN, &[]).spawn().unwrap();
    wait_until("it has made updates", || {
        engine(&sandbox, &["logs", "model"], &[]).stdout.contains("update 100:")
    });
    assert!(Command::new("kill").args(["-INT", &child.id().to_string()]).status().unwrap().success());
    Call::wait(child).fails(130, &["saved after update"]);
    let resumed = engine(&sandbox, RUN, &[("XLA_FLAGS", "--xla_cpu_enable_fast_min_max=false")]);
    assert!(counter(&resumed.fails(0, &["the updates so far ran on"]), "updates_run") < 20_000);
}

#[test]
fn updates_share_calls_and_only_the_last_weights_reach_the_host() {
    let sandbox = Sandbox::new();
    let fields = json!({
        "model": {"type": "mlp", "hidden": [200, 200]},
        "optimizer": {"type": "sgd", "learning_rate": 0.01},
        "train_dataloader": {"batch_size": 4},
        "train_steps": 200,
        "validation_split": "test",
        "validate_every": 50,
    });
    let call = run(&sandbox, &mlp(&sandbox, fields), &[]).succeeds();
    let weights = 4 * tensors(&call.result("model")).values().map(Vec::len).sum::<usize>() as u64;
    assert!((weights..2 * weights).contains(&counter(&call, "bytes_from_device")), "{}", call.stdout);
    assert!(counter(&call, "device_calls") < 40, "{}", call.stdout);
    let log = engine(&sandbox, &["logs", "model"], &[]).succeeds().stdout;
    let updates =
        log.lines().filter_map(|line| line.split_once("update ")?.1.split(':').next()?.parse().ok());
    let wanted = (1..=20).flat_map(|line| vec![10 * line; 1 + usize::from(line % 5 == 0)]);
    assert_eq!(Vec::<u64>::from_iter(updates), Vec::from_iter(wanted), "{log}");
}

#[test]
fn programs_are_compiled_once_and_again_if_damaged() {
    let sandbox = Sandbox::new();
    let steps = mlp(&sandbox, json!({}));
    let again =
        |arguments: &[&str]| run(&sandbox, &steps, &[&["--force", "model"], arguments].concat()).succeeds();
    let first = again(&[]);
    let other = again(&["-o", "steps.model.optimizer.learning_rate=0.3", "-o", "steps.model.seed=5"]);
    assert!(counter(&first, "programs_compiled") > 0 && counter(&other, "programs_compiled") == 0);
    for note in
        std::fs::read_dir(sandbox.path(".engine/tmp")).unwrap().flatten().filter(|it| it.path().is_file())
    {
        let bytes = std::fs::read(note.path()).unwrap();
        std::fs::write(note.path(), &bytes[..bytes.len() / 2]).unwrap();
    }
    let mended = again(&[]);
    assert_eq!(counter(&mended, "programs_compiled"), counter(&first, "programs_compiled"));
    assert_eq!(mended.digest("model"), first.digest("model"));
}

#[test]
fn texts_come_in_few_lengths_with_the_same_dropout() {
    let sandbox = Sandbox::new();
    let row =
        |index: usize| format!("{}film,{}\n", "very ".repeat(index * 3 / 2), ["glad", "sad"][index % 2]);
    sandbox.write("reviews.csv", "review,mood\n".to_owned() + &String::from_iter((0..40).map(row)));
    let data = json!({"type": "data::table", "path": "reviews.csv", "text": ["review"], "target": "mood"});
    let fields = json!({
        "device": "xla",
        "train_steps": 10,
        "shards": 1,
        "optimizer": {"type": "sgd", "learning_rate": 0.02},
        "train_dataloader": {"batch_size": 2},
    });
    let call = agrees(&sandbox, fixtures::steps(&data, small("bert", json!({"dropout": 0.1})), fields));
    assert_eq!(counter(&call, "programs_compiled"), 2);
}

#[test]
#[ignore = "needs PyTorch"]
fn an_imported_model_generates_what_it_does_on_the_cpu() {
    let sandbox = Sandbox::new();
    let wild = json!({"train_steps": 1, "optimizer": {"type": "adamw", "learning_rate": 0.5}});
    let mut steps =
        fixtures::steps(&prose(&sandbox), json!({"type": "torch", "module": in_pytorch("Writer")}), wild);
    for device in ["cpu", "xla"] {
        steps[device] = json!({"type": "generate", "model": {"ref": "model"}, "prompt": "a bad", "tokens": 12, "device": device});
    }
    let call = run(&sandbox, &steps, &[]).succeeds();
    assert_eq!(call.text("xla", "generated.txt"), call.text("cpu", "generated.txt"));
}

fn on_ranks(sandbox: &Sandbox, count: usize, fields: Value) -> std::path::PathBuf {
    sandbox.pipeline(mlp(sandbox, fields));
    let mut worlds = engine_ranks::in_process(count).into_iter().map(World::new);
    let leader = worlds.next().unwrap();
    let record = std::thread::scope(|scope| {
        for (world, (engine, mut source)) in worlds.map(|world| (world, engine_in(sandbox))) {
            scope.spawn(move || {
                engine.follow(&world, &Default::default(), |step| engine.plan(&mut source, &[step.into()]))
            });
        }
        let record = model_record(sandbox, &RunOptions { world: Some(leader.clone()), ..Default::default() });
        leader.dismiss();
        record
    });
    assert!(record.error.is_none() && record.counters["bytes_sent"] > 0, "{:?}", record.error);
    sandbox.path(&format!(".engine/results/{}/files", record.result.unwrap()))
}

/// The ranks are threads of this process, so each needs a device of its own.
#[test]
fn several_ranks_agree_with_the_cpu_and_continue_to_the_same_bytes() {
    let available = engine_train::accelerators::xla().unwrap().devices.len();
    assert!(available >= 4, "set ENGINE_XLA_CPU_DEVICES to 4, or skip this test");
    for (ranks, devices) in [(3, 1), (2, 2)] {
        let (whole, paused) = (Sandbox::new(), Sandbox::new());
        let fields =
            json!({"shards": 5, "device_count": devices, "callbacks": "ema", "validation_split": "test"});
        let found = on_ranks(&whole, ranks, fields.clone());
        let cpu = run(&whole, &mlp(&whole, with(fields.clone(), json!({"device": "cpu"}))), &[]).succeeds();
        tensors(&cpu.result("model"))
            .iter()
            .for_each(|(name, wanted)| assert_close(name, &tensors(&found)[name], wanted, 1e-4));
        on_ranks(&paused, ranks, with(fields.clone(), json!({"train_steps": 4})));
        assert_eq!(tensors(&on_ranks(&paused, ranks, fields)), tensors(&found));
    }
}

/// Each ends with its cause, and the stored state still serves.
#[test]
fn nothing_stands_in_for_a_plugin_that_does_not_work() {
    let sandbox = Sandbox::new();
    let steps = mlp(&sandbox, json!({}));
    run(&sandbox, &steps, &["-o", "steps.model.train_steps=4"]).succeeds();
    let library = |name: &str, source: &str| {
        let source = sandbox.write("plugin.c", source).path("plugin.c");
        let built =
            Command::new("cc").args(["-shared", "-fPIC", "-o"]).args([sandbox.path(name), source]).status();
        assert!(built.unwrap().success());
    };
    let of_version = |major, minor| {
        format!(
            "struct {{ long sizes[4]; int version[2]; }} api = {{{{40}}, {{{major}, {minor}}}}}; void *GetPjrtApi(void) {{ return &api; }}"
        )
    };
    library("other.so", "int other;");
    library("old.so", &of_version(0, 40));
    library("new.so", &of_version(1, 90));
    library("hollow.so", &of_version(0, 90));
    sandbox.write("cut.so", &std::fs::read(sandbox.path("new.so")).unwrap()[..5000]);
    sandbox.write("text.so", "no library");
    for (plugin, words) in [
        ("", &["no XLA plugin is installed", "[cuda]"][..]),
        ("missing.so", &["cannot load the XLA plugin", "missing.so", "No such file"]),
        ("text.so", &["cannot load the XLA plugin", "text.so"]),
        ("cut.so", &["cut short"]),
        ("other.so", &["not a PJRT plugin"]),
        ("old.so", &["version 0.40 of the PJRT interface"]),
        ("new.so", &["version 1.90 of the PJRT interface"]),
        ("hollow.so", &["lacks function"]),
    ] {
        let variables = [("ENGINE_XLA_PLUGIN", plugin), ("ENGINE_PYTHON", "no-python")];
        engine(&sandbox, RUN, &variables).fails(1, words).fails(1, &["\"device\""]);
        let listed = engine(&sandbox, &["devices", "--json"], &variables).succeeds().json();
        assert!(listed["xla"]["problem"].as_str().unwrap().contains(words[0]), "{listed}");
    }
    assert_eq!(counter(&run(&sandbox, &steps, &[]).succeeds(), "updates_run"), 6);
}

#[test]
#[ignore = "needs the plugin among Python's packages"]
fn the_installed_plugin_is_found() {
    let listed =
        engine(&Sandbox::new(), &["devices", "--json"], &[("ENGINE_XLA_PLUGIN", "")]).succeeds().json();
    assert_eq!(listed["xla"]["plugin"]["path"], std::env::var("ENGINE_XLA_PLUGIN").unwrap());
    assert_eq!(listed["xla"]["devices"][0]["is_used"], true);
}

#[test]
#[ignore = "needs jax-cuda13-pjrt in the folder ENGINE_TEST_CUDA_PACKAGES"]
fn the_cuda_plugin_loads_and_says_that_there_is_no_card() {
    let (sandbox, packages) = (Sandbox::new(), std::env::var("ENGINE_TEST_CUDA_PACKAGES").unwrap());
    let hidden =
        [("CUDA_VISIBLE_DEVICES", "-1"), ("VK_ICD_FILENAMES", "none.json"), ("VK_DRIVER_FILES", "none.json")];
    let variables =
        [&[("PYTHONPATH", &*packages), ("ENGINE_XLA_PLUGIN", ""), ("ENGINE_GPU", "")], &hidden[..]].concat();
    for device in ["xla", "gpu"] {
        sandbox.pipeline(mlp(&sandbox, json!({"device": device})));
        engine(&sandbox, RUN, &variables).fails(1, &["xla_cuda_plugin.so` found no device", "nvidia-smi"]);
    }
}
