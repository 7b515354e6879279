//! Pipelines past a limit are refused before they take the memory or the time.

use serde_json::json;

use crate::sandbox::{Call, Sandbox};

#[test]
fn a_sweep_over_a_large_step_is_refused_before_it_is_copied() {
    let (values, padding) = (Vec::from_iter(0..400), vec![0; 5000]);
    let step = json!({"type": "print", "input": {"padding": padding}, "sweep": {"input.x": values, "input.y": values}});
    Sandbox::new().pipeline(json!({"say": step})).run(&[]).fails(2, &["more than 20000000 values"]);
}

#[test]
fn jsonnet_that_grows_or_nests_without_end_is_stopped() {
    let sandbox = Sandbox::new();
    for text in ["local grow(text) = grow(text + text) tailstrict; grow('a')".into(), "{a:".repeat(1_000_000)]
    {
        Call::of(
            sandbox.write("p.jsonnet", text).command(&["run", "p.jsonnet"]).env("ENGINE_MEMORY", "64MiB"),
        )
        .fails(2, &["within 32.0 MiB of memory"]);
    }
}

#[test]
fn deep_nesting_and_a_huge_file_are_refused() {
    let sandbox = Sandbox::new();
    sandbox.write("pipeline.json", "[".repeat(100_000)).run(&[]).fails(2, &["nesting"]);
    std::fs::File::create(sandbox.path("pipeline.json")).unwrap().set_len((128 << 20) + 1).unwrap();
    sandbox.run(&[]).fails(2, &["over 128 MiB"]);
}
