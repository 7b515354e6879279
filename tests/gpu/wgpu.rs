//! What only wgpu has: adapters, small buffers, a device that can be lost, and the same bytes on any replicas.

use engine_backend::gpus::Driver;
use engine_gpu::Limits;
use engine_nn::{Attention, Linear, Precision, Qkv};
use serde_json::json;

use crate::check::{assert_close, check, prepare};
use crate::faults::{assert_fails, run_here};
use crate::fixtures::with;
use crate::sandbox::Sandbox;
use crate::{DRIVER, RUN, adapter_name, adapter_position, engine, mlp, open_within, run};

#[test]
fn nothing_stands_in_for_a_missing_gpu() {
    let sandbox = Sandbox::new();
    sandbox.pipeline(mlp(&sandbox, json!({})));
    engine(&sandbox, RUN, &[("ENGINE_GPU", "voodoo")]).fails(1, &["no GPU has `voodoo`", "\"device\""]);
    if DRIVER.adapters().iter().all(|adapter| adapter.is_software) {
        engine(&sandbox, RUN, &[("ENGINE_GPU", "")])
            .fails(1, &["no GPU was found, only software", "llvmpipe"]);
        let no_drivers =
            [("ENGINE_GPU", ""), ("VK_ICD_FILENAMES", "none.json"), ("VK_DRIVER_FILES", "none.json")];
        engine(&sandbox, RUN, &no_drivers).fails(1, &["no GPU was found", "install"]);
    }
}

#[test]
fn a_loop_that_software_cuts_short_gives_an_error_and_no_wrong_gradient() {
    let prepared = prepare(|case| {
        let (table, ids) = (case.operand(&[2, 1]), case.integers(&[80_000], |_| 0));
        let rows = case.graph.rows_of(table, ids)?;
        case.keep(rows);
        Ok(())
    });
    match prepared.results(&mut open_within(Limits::NONE)) {
        Ok(results) => assert_close(&results, &prepared.on_cpu(), 1e-3),
        Err(error) => {
            assert!(error.to_string().contains("cut a long loop short"), "{error}");
            assert!(DRIVER.adapters()[adapter_position()].is_software);
        }
    }
}

#[test]
fn after_a_lost_device_the_last_checkpoint_gives_the_bytes_of_an_unbroken_run() {
    let (broken, unbroken) = (Sandbox::new(), Sandbox::new());
    let lost = run_here(&broken, json!({"checkpoint_every": 5, "callbacks": ["ema", "own"]}));
    assert_fails(lost, &["was lost", "last checkpoint"]);
    let [resumed, whole] = [&broken, &unbroken].map(|sandbox| run_here(sandbox, json!({"callbacks": "ema"})));
    assert_eq!([&resumed, &whole].map(|step| step.counters["updates_run"]), [5, 10]);
    assert!(resumed.result.is_some() && resumed.result == whole.result);
}

#[test]
fn weights_beyond_one_buffer_train_to_the_same_bytes() {
    let (paged, whole) = (Sandbox::new(), Sandbox::new());
    let fields = json!({"model": {"type": "mlp", "hidden": [700]}, "clip_grad_norm": 0.1, "train_steps": 2});
    let digest = run_here(&paged, fields.clone()).result.unwrap().to_string();
    let folder = run(&whole, &mlp(&whole, fields), &[]).succeeds().result("model");
    assert!(folder.parent().unwrap().ends_with(&digest), "{digest} against {folder:?}");
}

#[test]
fn small_buffers_and_short_dispatches_change_no_bit() {
    let prepared = prepare(|case| {
        let x = case.operand(&[2, 70, 48]);
        let x = case.graph.layer_norm("norm", x, 1e-5, true)?;
        let x = case.graph.linear("dense", x, Linear::new(96))?;
        let output = case.graph.attention(Qkv::Joined(x), Attention::new(4))?;
        case.keep(output);
        Ok(())
    });
    let paged = prepared
        .results(&mut open_within(Limits { buffer_bytes: 16 << 10, workgroups: 9, ..Limits::NONE }))
        .unwrap();
    assert_close(&paged, &prepared.on_cpu(), 1e-4);
    assert!(paged == prepared.on_gpu(Precision::F32));
}

/// It is past 128 MiB, Mesa's largest binding, and needs twice the 65,535 workgroups of one dimension.
#[test]
fn an_array_beyond_one_binding_and_one_dimension() {
    check(|case| {
        let (table, ids) = (case.operand(&[3, 4100]), case.integers(&[8200], |token| token as u32 % 3));
        let rows = case.graph.rows_of(table, ids)?;
        let output = case.graph.slice(rows, 1, 4090..4100)?;
        case.keep(output);
        Ok(())
    });
}

#[test]
fn the_bytes_depend_on_neither_the_run_nor_the_replicas() {
    for shards in [2, 5] {
        let sandbox = Sandbox::new();
        let fields = json!({"shards": shards, "grad_accum": 2, "clip_grad_norm": 0.1, "callbacks": ["ema", "snapshots"]});
        let steps = mlp(&sandbox, with(fields, json!({"validation_split": "test", "save_optimizer": true})));
        let first = run(&sandbox, &steps, &[]).fails(0, &["using 1 GPU"]);
        for (setting, words) in [
            ("log_every=1", "using 1 GPU"),
            ("device_count=2", "using 2 GPU"),
            ("device_count=3", "using 2 GPU"),
        ] {
            let again = run(&sandbox, &steps, &["--force", "model", "-o", &format!("steps.model.{setting}")]);
            assert_eq!(again.fails(0, &[words]).digest("model"), first.digest("model"), "{setting}");
        }
    }
}

#[test]
fn devices_are_listed() {
    let sandbox = Sandbox::new();
    let listed = engine(&sandbox, &["devices", "--json"], &[]).succeeds().json();
    assert!(listed["cpu"]["cores"].as_u64() > Some(0) && listed["gpu_problem"].is_null(), "{listed}");
    let used = listed["gpus"].as_array().unwrap().iter().find(|gpu| gpu["is_used"] == true).unwrap();
    let name = used["name"].as_str().unwrap();
    assert!(name.to_lowercase().contains(&adapter_name().to_lowercase()));
    assert!(engine(&sandbox, &["devices"], &[]).succeeds().stdout.contains(name));
}
