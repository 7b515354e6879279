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

#[test]
fn deep_nesting_in_an_imported_file_is_stopped() {
    let sandbox = Sandbox::new();
    sandbox.write("deep.libsonnet", "{a:".repeat(1_000_000)).write("p.jsonnet", "import 'deep.libsonnet'");
    Call::of(sandbox.command(&["run", "p.jsonnet"]).env("ENGINE_MEMORY", "256MiB"))
        .fails(2, &["within 128.0 MiB of memory"]);
}

#[test]
#[cfg(target_os = "linux")]
fn memory_that_the_system_refuses_to_jsonnet_is_an_error() {
    let sandbox = Sandbox::new();
    sandbox.write("p.jsonnet", "std.range(1, 1e9)");
    let capped = ["-c", r#"ulimit -d 4000000 && exec "$0" run p.jsonnet"#, env!("CARGO_BIN_EXE_engine")];
    Call::of(&mut sandbox.program("sh", &capped)).fails(2, &["p.jsonnet", "refused it the memory"]);
}
