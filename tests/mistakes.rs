//! Pipelines and calls that are wrong: exit status 2, the place, the near miss, and nothing stored.

use serde_json::json;

use crate::sandbox::Sandbox;

const PIPELINE: &str = r#"{
  "steps": {
    "first": {"type": "print", "input": "must not run"},
    "second": {"type": "shell_step", "shell_command": "true"}
  }
}"#;

#[track_caller]
fn refused(text: impl AsRef<[u8]>, arguments: &[&str], words: &[&str]) -> String {
    let sandbox = Sandbox::new();
    let call = sandbox.write("pipeline.json", text).run(arguments).fails(2, words);
    assert!(call.json()["error"].is_string() && !sandbox.path(".engine").exists());
    call.stderr
}

#[test]
fn an_error_shows_the_line_and_the_near_miss() {
    let expected = r#"error: unknown field `shell_comand`
 --> pipeline.json:4:38
  |
4 |     "second": {"type": "shell_step", "shell_comand": "true"}
  |                                      ^^^^^^^^^^^^^^ did you mean `shell_command`?
"#;
    assert_eq!(refused(PIPELINE.replace("command", "comand"), &[], &[]), expected);
}

#[test]
fn malformed_json_is_pointed_at() {
    for (from, to, words) in [
        ("run\"},", "run\"}", ["malformed JSON", "pipeline.json:3:"]),
        ("\"true\"", "'true'", ["malformed JSON", "pipeline.json:4:55"]),
        ("\"true\"", "1e999", ["too large", "pipeline.json:4:55"]),
        ("second", "first", ["`first` is given twice", "pipeline.json:4:5"]),
        ("\"steps\"", "\"step\"", ["did you mean `steps`?", "pipeline.json:2:3"]),
        (", \"shell_command\": \"true\"", "", ["missing field `shell_command`", "pipeline.json:4:15"]),
        (PIPELINE, "", ["the pipeline is empty", "error"]),
        (PIPELINE, "[]", ["an object of `steps`", "error"]),
    ] {
        refused(PIPELINE.replace(from, to), &[], &words);
    }
    refused([b'{', b'"', 0xe9, b'"'], &[], &["is not UTF-8"]);
}

#[test]
fn a_wrong_call_is_refused() {
    for (arguments, words) in [
        (["-o", "steps.secnd.env={}"], ["unknown step `secnd`", "did you mean `second`?"]),
        (["-o", "second.env={}"], ["does not name a step", "did you mean `steps.second.env`?"]),
        (["-o", "steps.second.evn.A=1"], ["-o steps.second.evn.A=1", "did you mean `env`?"]),
        (["-o", "steps.second.env=3"], ["-o steps.second.env=3", "expected an object, found 3"]),
        (["-o", "steps.second"], ["it has no value", "FIELD=VALUE"]),
        (["-s", "frist"], ["unknown step `frist`", "did you mean `first`?"]),
        (["--force", "frist"], ["unknown step `frist`", "did you mean `first`?"]),
        (["-n", "../outside"], ["`../outside`", "cannot be a name"]),
        (["-D", "a=1"], ["has no effect", ".jsonnet"]),
        (["-w", "gs://bucket"], ["is an address", "--remote"]),
        (["-j", "0"], ["invalid value", "--jobs"]),
    ] {
        refused(PIPELINE, &arguments, &words);
    }
    Sandbox::new().engine(&["run", "absent.json"]).fails(2, &["cannot read the pipeline `absent.json`"]);
}

#[test]
fn a_pipeline_as_an_editor_saves_it_has_the_same_ids() {
    let sandbox = Sandbox::new();
    let id = |text: &str| {
        sandbox.write("pipeline.json", text).run(&["--dry-run"]).succeeds().step("second")["id"].clone()
    };
    let saved = format!("\u{feff}// Notes\n{}\n\n", PIPELINE.replace("\"true\"}", "\"true\", /* last */},"))
        .replace('\n', "\r\n");
    assert_eq!(id(&saved), id(PIPELINE));
}

#[test]
fn a_foreign_or_newer_workspace_is_left_alone() {
    let sandbox = Sandbox::new();
    sandbox.pipeline(json!({})).write("mine/tmp/notes", "").write("newer/format", "2\n");
    sandbox.run(&["-w", "mine"]).fails(2, &["is not a workspace"]);
    sandbox.engine(&["gc", "-w", "mine"]).fails(2, &["is not a workspace"]);
    sandbox.run(&["-w", "newer"]).fails(2, &["has format 2"]);
    assert_eq!(["mine", "newer"].map(|name| std::fs::read_dir(sandbox.path(name)).unwrap().count()), [1, 1]);
}
