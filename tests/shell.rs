//! `shell_step`.

mod dependencies;
mod python;

use serde_json::json;

use crate::sandbox::{Call, Sandbox};
use crate::scripts::sh;

#[test]
fn a_script_counts_by_content_and_sees_only_what_is_declared() {
    let sandbox = Sandbox::new();
    sandbox
        .write("code/job.sh", ". ./helper.sh; echo $WORD $1 > \"$ENGINE_OUTPUT/out\"")
        .write("code/helper.sh", "WORD=one");
    sandbox.pipeline(json!({"job": {"type": "shell_step", "shell_command": "sh code/job.sh 'two words'"}}));
    sandbox.run(&[]).fails(1, &["helper.sh"]);
    let declared = ["-o", "steps.job.inputs.helper=code/helper.sh"];
    assert_eq!(sandbox.run(&declared).succeeds().text("job", "out"), "one two words\n");
    assert_eq!(sandbox.run(&declared).statuses(), "job:cached");
    assert_eq!(
        sandbox.write("code/helper.sh", "WORD=uno").run(&declared).text("job", "out"),
        "uno two words\n"
    );
    sandbox.write("code/job.sh", "ls -A > \"$ENGINE_OUTPUT/out\"");
    assert_eq!(sandbox.run(&declared).text("job", "out"), "helper.sh\njob.sh\n");
}

#[test]
fn a_script_can_be_the_program() {
    let sandbox = Sandbox::new();
    sandbox.write("job", "#!/bin/sh\necho $1 > \"$ENGINE_OUTPUT/out\"");
    sandbox.pipeline(json!({"job": {"type": "shell_step", "shell_command": ["./job", 0], "sweep": {"shell_command.1": [1, 2, 3]}}}));
    assert_eq!(sandbox.run(&["-j3"]).succeeds().text("job[shell_command.1=3]", "out"), "3\n");
}

#[test]
fn the_environment_is_minimal_and_params_are_canonical() {
    let sandbox = Sandbox::new();
    let script =
        r#"echo "${SECRET-unset} $TOKEN $GIVEN $ENGINE_PARAMS" > out; cat "$ENGINE_INPUT_MY_DATA" >> out"#;
    let fields = json!({"inherit_env": ["TOKEN"], "env": {"GIVEN": "$(a b)"}, "params": {"z": 1.0, "a": [0.5]}, "inputs": {"my-data": "d.txt"}});
    sandbox.write("d.txt", "data").pipeline(json!({"job": sh(script, fields)}));
    let call = Call::of(
        sandbox.command(&["run", "pipeline.json", "--json"]).envs([("SECRET", "1"), ("TOKEN", "2")]),
    )
    .succeeds();
    assert_eq!(call.text("job", "out"), "unset 2 $(a b) {\"a\":[0.5],\"z\":1}\ndata");
    assert_eq!(sandbox.run(&["-o", r#"steps.job.params={"a": [0.5]}"#]).statuses(), "job:ran");
}

#[test]
fn altering_a_result_fails_the_step_and_leaves_the_result() {
    for script in [r#"chmod +w out; echo 2 > out"#, "rm -f out", "echo > new"] {
        let sandbox = Sandbox::new();
        let vandal =
            sh(&format!(r#"cd "$ENGINE_INPUT_A"; {script}"#), json!({"inputs": {"a": {"ref": "a"}}}));
        sandbox.pipeline(json!({"a": sh("echo 1 > out", json!({})), "vandal": vandal}));
        assert_eq!(sandbox.run(&[]).fails(1, &["altered the result of `a`"]).text("a", "out"), "1\n");
        assert_eq!(sandbox.run(&[]).statuses(), "a:cached vandal:failed");
    }
}

#[test]
fn a_background_process_does_not_outlive_the_step() {
    let sandbox = Sandbox::new();
    sandbox.pipeline(json!({"job": sh("sleep 600 & printf 'a\\rb\\n\\377'", json!({}))})).run(&[]).succeeds();
    assert_eq!(sandbox.engine(&["logs", "job"]).stdout, "b\n\u{fffd}\n");
}

#[test]
fn a_command_that_cannot_work_says_why() {
    for (fields, code, words) in [
        (json!({"shell_command": "no-such-program x"}), 1, "cannot find the program `no-such-program`"),
        (json!({"shell_command": "echo 1 > out"}), 2, "`>` needs a shell"),
        (json!({"shell_command": "echo 'open"}), 2, "a quote in the command is not closed"),
        (json!({"shell_command": []}), 2, "the command is empty"),
        (json!({"inputs": {"../up": "pipeline.json"}}), 2, "not a path inside the scratch folder"),
        (json!({"env": {"ENGINE_OUTPUT": "/"}}), 2, "cannot be set"),
        (json!({"shell_command": ["sh", "-c", "kill -9 $$"]}), 1, "SIGKILL"),
        (
            json!({"shell_command": ["sh", "-c", "mkfifo \"$ENGINE_OUTPUT/pipe\""]}),
            1,
            "the output `pipe` is not a file",
        ),
    ] {
        let sandbox = Sandbox::new();
        sandbox.pipeline(json!({"job": sh(":", fields)})).run(&[]).fails(code, &[words]);
        assert_eq!(sandbox.engine(&["verify", "--json"]).succeeds().json()["checked"], 0);
    }
}

#[test]
fn a_program_cannot_harm_a_large_input() {
    let sandbox = Sandbox::new();
    std::fs::File::create(sandbox.path("big.bin")).unwrap().set_len(65 << 20).unwrap();
    sandbox
        .pipeline(json!({"job": sh(r#"echo x > "$ENGINE_INPUT_D""#, json!({"inputs": {"d": "big.bin"}}))}))
        .run(&[])
        .succeeds();
    assert_eq!(sandbox.path("big.bin").metadata().unwrap().len(), 65 << 20);
}

#[cfg(unix)]
#[test]
fn the_same_binary_in_another_place_is_another_program() {
    let sandbox = Sandbox::new();
    for environment in ["old", "new"] {
        std::fs::create_dir(sandbox.path(environment)).unwrap();
        std::os::unix::fs::symlink("/bin/sh", sandbox.path(environment).join("sh")).unwrap();
        sandbox.pipeline(
            json!({"job": {"type": "shell_step", "shell_command": format!("{environment}/sh -c :")}}),
        );
        assert_eq!(sandbox.run(&[]).statuses(), "job:ran");
    }
}

#[test]
fn a_script_in_a_declared_folder_runs_beside_its_siblings() {
    let sandbox = Sandbox::new();
    sandbox
        .write("src/job.sh", r#"cat "$(dirname "$0")/word" > "$ENGINE_OUTPUT/out""#)
        .write("src/word", "found");
    sandbox.pipeline(
        json!({"job": {"type": "shell_step", "shell_command": "sh src/job.sh", "inputs": {"code": "src"}}}),
    );
    assert_eq!(sandbox.run(&[]).succeeds().text("job", "out"), "found");

    // The same script among other siblings is another step.
    sandbox
        .write("src/twin/job.sh", std::fs::read(sandbox.path("src/job.sh")).unwrap())
        .write("src/twin/word", "other");
    assert_eq!(sandbox.run(&[]).text("job", "out"), "found");
    assert_eq!(
        sandbox.run(&["-o", "steps.job.shell_command=sh src/twin/job.sh"]).text("job", "out"),
        "other"
    );
}

#[test]
fn a_program_that_is_not_there_is_refused_before_anything_runs() {
    let sandbox = Sandbox::new();
    sandbox.pipeline(json!({"job": {"type": "shell_step", "shell_command": "./absent.sh"}}));
    sandbox.run(&["--dry-run"]).fails(2, &["cannot find the program `./absent.sh`"]);
}

#[test]
fn a_failed_run_leaves_a_name_with_its_results() {
    let sandbox = Sandbox::new();
    sandbox.pipeline(json!({"job": sh("echo 1 > out", json!({}))})).run(&["-n", "base"]).succeeds();
    sandbox.run(&["-n", "base", "-o", "steps.job.shell_command=false now"]).fails(1, &["false"]);
    sandbox.engine(&["gc", "--older-than", "0s"]).succeeds();
    sandbox.engine(&["path", "base/job"]).succeeds();
}

#[test]
fn linking_to_a_result_does_not_alter_it() {
    let linking = sh(r#"ln "$ENGINE_INPUT_FROM/out" out"#, json!({"inputs": {"from": {"ref": "a"}}}));
    let sandbox = Sandbox::new();
    sandbox.pipeline(json!({"a": sh("echo 1 > out", json!({})), "b": linking}));
    assert_eq!(sandbox.run(&[]).succeeds().text("b", "out"), "1\n");
}

#[test]
fn the_logs_of_earlier_attempts_are_kept() {
    let (sandbox, script) = (Sandbox::new(), r#"cat "$NOTE"; grep -q second "$NOTE""#);
    sandbox.pipeline(json!({"a": sh(script, json!({"env": {"NOTE": sandbox.path("note")}}))}));
    sandbox.write("note", "first\n").run(&[]).fails(1, &[]);
    sandbox.write("note", "second\n").run(&[]).succeeds();
    assert_eq!(sandbox.engine(&["logs", "a"]).stdout, "second\n");
    let all = sandbox.engine(&["logs", "a", "--all"]).stdout;
    assert!(all.starts_with("first\nerror: ") && all.ends_with("UTC ---\nsecond\n"), "{all}");
}

#[test]
fn a_program_keeps_to_the_users_gpus_and_python_hashes_alike() {
    let sandbox = Sandbox::new();
    sandbox.pipeline(json!({"job": sh("echo $CUDA_VISIBLE_DEVICES $PYTHONHASHSEED > out", json!({}))}));
    let call = Call::of(sandbox.command(&["run", "--json"]).env("CUDA_VISIBLE_DEVICES", "2,3"));
    assert_eq!(call.text("job", "out"), "2,3 0\n");
}

#[test]
fn an_inherited_secret_stays_out_of_the_error() {
    let sandbox = Sandbox::new();
    sandbox.pipeline(json!({"job": sh("echo refused $TOKEN; false", json!({"inherit_env": ["TOKEN"]}))}));
    let call = Call::of(sandbox.command(&["run", "--json"]).env("TOKEN", "hf_0123456789abcdef"));
    let error = call.step("job")["error"].to_string();
    assert!(error.contains("refused hidden-") && !error.contains("0123456789"), "{error}");
}
