//! `engine run`: its flags and output, and several processes at once.

use std::process::Command;

use serde_json::json;

use crate::sandbox::{Call, Sandbox, wait_until};
use crate::scripts::{copy_of, gated, scored, sh};

#[test]
fn the_closing_table_has_status_and_metrics_and_progress_goes_to_stderr() {
    let sandbox = Sandbox::new();
    sandbox.pipeline(json!({"score": scored(json!({"params": {"accuracy": 0.976744, "count": 86}}))}));
    assert_eq!(sandbox.engine(&["run", "pipeline.json"]).succeeds().stderr, "score: running\n");
    let call = sandbox.engine(&["run", "pipeline.json", "-n", "again"]).succeeds();
    let expected = "step   status  time  metrics\nscore  cached  -     accuracy=0.9767 count=86\nrun again: 1 cached in ";
    assert!(call.stdout.starts_with(expected) && call.stderr.is_empty(), "{call:?}");
}

#[test]
fn a_failure_skips_its_followers_and_no_other_branch() {
    let sandbox = Sandbox::new();
    let (bad, good) =
        (sh("echo half > out; echo out of cheese >&2; exit 3", json!({})), sh("echo 1 > out", json!({})));
    sandbox.pipeline(json!({"bad": bad, "after": copy_of("bad"), "good": good, "last": copy_of("good")}));
    let call =
        sandbox.run(&["-j", "1"]).fails(1, &["step `bad` failed", "exited with status 3: out of cheese"]);
    assert_eq!(call.statuses(), "bad:failed after:skipped good:ran last:ran");
    assert!(call.step("bad")["path"].is_null());
    assert_eq!(sandbox.run(&[]).statuses(), "bad:failed after:skipped good:cached last:cached");
}

#[test]
fn flags_choose_steps_force_them_and_foresee() {
    let sandbox = Sandbox::new();
    sandbox.pipeline(json!({"a": sh("echo 1 > out", json!({})), "b": copy_of("a"), "c": sh(":", json!({"inputs": {"x": "absent"}}))}));
    assert_eq!(sandbox.run(&["-s", "b", "--dry-run"]).succeeds().statuses(), "a:pending b:pending");
    assert!(!sandbox.path(".engine").exists());
    assert_eq!(sandbox.run(&["-s", "a"]).statuses(), "a:ran");
    assert_eq!(sandbox.run(&["-s", "b", "--dry-run"]).statuses(), "a:cached b:pending");
    assert_eq!(sandbox.run(&["-s", "b"]).statuses(), "a:cached b:ran");
    assert_eq!(sandbox.run(&["-s", "b", "--force", "a"]).statuses(), "a:ran b:cached");
}

#[test]
fn the_workspace_is_the_flag_else_the_variable() {
    let sandbox = Sandbox::new();
    sandbox.pipeline(json!({"a": scored(json!({}))}));
    for (flags, expected) in [(&["-w", "flag"][..], "flag"), (&[], "variable")] {
        let call = Call::of(
            sandbox
                .command(&["run", "pipeline.json", "--json"])
                .args(flags)
                .env("ENGINE_WORKSPACE", "variable"),
        );
        assert!(
            call.result("a")
                .canonicalize()
                .unwrap()
                .starts_with(sandbox.path(expected).canonicalize().unwrap())
        );
    }
}

#[test]
fn overrides_are_json_or_else_text() {
    let sandbox = Sandbox::new();
    sandbox
        .pipeline(json!({"a": scored(json!({"params": {"list": [1, 2]}, "sweep": {"params.n": [1, 2]}}))}));
    let object = r#"{"steps.a.params.list.1": {"x": null}}"#;
    let call = sandbox
        .run(&["-o", "steps.a.params.n=7", "-o", "steps.a.params.deep.text=a=007", "-o", object])
        .succeeds();
    assert_eq!(call.metrics("a"), json!({"n": 7, "deep": {"text": "a=007"}, "list": [1, {"x": null}]}));
}

#[test]
fn a_pipeline_reads_as_windows_saves_it() {
    let (sandbox, text) =
        (Sandbox::new(), "\u{feff}{\"steps\": {\r\n\"say\": {\"type\": \"print\", \"input\": \"é\"}}}\r\n");
    for bytes in [text.into(), Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes))] {
        assert!(sandbox.write("p.json", bytes).engine(&["run", "p.json"]).succeeds().stdout.contains('é'));
    }
}

#[test]
fn jsonnet_has_imports_and_variables() {
    let sandbox = Sandbox::new();
    sandbox.write("lib/steps.libsonnet", "{ say(text): { type: 'print', input: text } }");
    let steps = "{ ['s' + i]: steps.say(std.extVar('who') + i) for i in [1, 2] }";
    sandbox.write("p.jsonnet", format!("local steps = import 'lib/steps.libsonnet'; {{ steps: {steps} }}"));
    assert!(
        sandbox
            .engine(&["run", "p.jsonnet", "-D", "who=me", "-j1"])
            .succeeds()
            .stdout
            .starts_with("me1\nme2\n")
    );
    sandbox.engine(&["run", "p.jsonnet"]).fails(2, &["who", "p.jsonnet:1:"]);
    sandbox
        .write("p.jsonnet", "local f(n) = 1 + f(n + 1); f(0)")
        .engine(&["run", "p.jsonnet"])
        .fails(2, &["stack overflow"]);
}

#[test]
fn print_shows_values_and_keeps_json_output_clean() {
    let sandbox = Sandbox::new();
    let input =
        json!([{"ref": "a", "key": "f1.macro"}, {"type": "ref", "ref": "b", "key": "out"}, {"ref": "a"}]);
    let a = scored(json!({"params": {"f1": {"macro": 0.5}}}));
    sandbox.pipeline(
        json!({"a": a, "b": sh("echo text > out", json!({})), "say": {"type": "print", "input": input}}),
    );
    let printed = format!("{:#}\n", json!([0.5, "text", {"f1": {"macro": 0.5}}]));
    assert!(sandbox.engine(&["run", "pipeline.json"]).stdout.starts_with(&printed));
    assert_eq!(sandbox.run(&[]).fails(0, &[&printed]).statuses(), "a:cached b:cached say:ran");
    sandbox.run(&["-o", "steps.say.input.0.key=f2"]).fails(1, &["unknown key `f2`", "did you mean `f1`?"]);
}

#[test]
fn a_reference_can_reach_into_a_named_run() {
    let sandbox = Sandbox::new();
    sandbox.pipeline(json!({"model": sh("echo old > out", json!({}))})).run(&["-n", "baseline"]).succeeds();
    let mut copy = copy_of("model");
    copy["inputs"]["from"]["run"] = json!("baseline");
    sandbox.pipeline(json!({"model": sh("echo new > out", json!({})), "copy": copy}));
    assert_eq!(sandbox.run(&[]).succeeds().text("copy", "out"), "old\n");
    sandbox.run(&["-o", "steps.copy.inputs.from.run=baselin"]).fails(2, &["did you mean `baseline`?"]);
    sandbox.run(&["-o", "steps.copy.inputs.from.run=../runs"]).fails(2, &["cannot be a name"]);
}

#[test]
fn eight_processes_run_each_step_once_while_gc_runs() {
    let sandbox = Sandbox::new();
    let step = |index: usize| {
        let inputs = if index < 4 { json!({}) } else { json!({"from": {"ref": format!("s{}", index - 4)}}) };
        let script = format!("echo {index} >> \"$GATE/log\"; seq {index}0000 > out; seq 9999 > same");
        (format!("s{index}"), gated(&sandbox.path(""), &script, json!({"inputs": inputs})))
    };
    sandbox.pipeline((0..12).map(step).collect());
    let mut runs: Vec<_> = (0..8).map(|_| sandbox.start(&[])).collect();
    wait_until("all have begun", || sandbox.engine(&["runs", "--json"]).json()["total"] == 8);
    sandbox.write("go", "");
    while runs.iter_mut().any(|run| run.try_wait().unwrap().is_none()) {
        sandbox.engine(&["gc", "--max-size", "0"]).succeeds();
    }
    let ran = runs.into_iter().map(|run| Call::wait(run).succeeds().statuses().matches(":ran").count());
    assert_eq!(ran.sum::<usize>(), 12);
    assert_eq!(std::fs::read_to_string(sandbox.path("log")).unwrap().lines().count(), 12);
    sandbox.engine(&["verify"]).succeeds();
}

#[test]
fn a_lock_dies_with_its_holder() {
    let sandbox = Sandbox::new();
    sandbox.pipeline(json!({"a": gated(&sandbox.path(""), "echo 1 > out", json!({}))}));
    let mut first = sandbox.start(&[]);
    wait_until("the step starts", || sandbox.path("started").exists());
    let second = sandbox.start(&[]);
    first.kill().unwrap();
    first.wait().unwrap();
    sandbox.write("go", "");
    assert_eq!(Call::wait(second).succeeds().statuses(), "a:ran");
    assert_eq!(sandbox.engine(&["runs", "--json"]).json()["runs"][1]["state"], "killed");
}

#[test]
fn an_interrupt_ends_children_and_stores_nothing_half_done() {
    let signal = |signal: &str, process: &str| {
        Command::new("sh").args(["-c", &format!("kill {signal} {process}")]).status()
    };
    for name in ["-INT", "-TERM"] {
        let sandbox = Sandbox::new();
        let script = r#"trap 'exit 0' TERM; (while :; do : > "$GATE/alive"; sleep 0.01; done) & wait"#;
        sandbox.pipeline(
            json!({"a": sh(script, json!({"env": {"GATE": sandbox.path("")}})), "b": copy_of("a")}),
        );
        let run = sandbox.start(&[]);
        wait_until("the grandchild runs", || sandbox.path("alive").exists());
        signal(name, &run.id().to_string()).unwrap();
        assert_eq!(Call::wait(run).fails(130, &["a: interrupted"]).statuses(), "a:interrupted b:skipped");
        std::fs::remove_file(sandbox.path("alive")).unwrap();
        assert_eq!(sandbox.run(&["--dry-run"]).statuses(), "a:pending b:pending");
        std::thread::sleep(std::time::Duration::from_millis(50));
        assert!(!sandbox.path("alive").exists());
    }
}

#[test]
fn jsonnet_as_windows_saves_it_is_the_same_pipeline() {
    let sandbox = Sandbox::new();
    let text = "{steps: {say: {type: import 'type.libsonnet', input: |||\n  two\n  lines\n|||}}}\n";
    sandbox.write("type.libsonnet", "'print'");
    let id = |text: String| {
        sandbox.write("p.jsonnet", text).engine(&["run", "p.jsonnet", "--json"]).succeeds().step("say")["id"]
            .as_str()
            .unwrap()
            .to_owned()
    };
    assert_eq!(id(text.into()), id(format!("\u{feff}{}", text.replace('\n', "\r\n"))));
}

#[test]
fn a_jsonnet_import_as_windows_saves_it_is_the_same_too() {
    let sandbox = Sandbox::new();
    let library = "std.trace('seen', |||\n  two\n||| + importstr 'word.txt')\n";
    sandbox.write("p.jsonnet", "{steps: {say: {type: 'print', input: import 'lib/text.libsonnet'}}}");
    sandbox.write("lib/text.libsonnet", format!("\u{feff}{}", library.replace('\n', "\r\n")));
    let call = sandbox
        .write("lib/word.txt", "\u{feff}lines")
        .engine(&["run", "p.jsonnet"])
        .fails(0, &["TRACE: seen"]);
    assert!(call.stdout.starts_with("two\nlines\n"), "{call:?}");
    sandbox
        .write("lib/text.libsonnet", "import 'p.jsonnet'")
        .engine(&["run", "p.jsonnet"])
        .fails(2, &["not found"]);
}
