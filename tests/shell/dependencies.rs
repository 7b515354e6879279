//! The programs, paths and threads that a `shell_step` depends on without declaring them.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use serde_json::{Value, json};

use crate::sandbox::{Call, Sandbox, wait_until};
use crate::scripts::{copy_of, gated, sh};

pub fn set_mode(sandbox: &Sandbox, name: &str, mode: u32) {
    fs::set_permissions(sandbox.path(name), PermissionsExt::from_mode(mode)).unwrap();
}

pub fn script(sandbox: &Sandbox, name: &str, body: &str) {
    set_mode(sandbox.write(name, format!("#!/bin/sh\n{body}\n")), name, 0o755);
}

/// `engine ARGUMENTS --json` with a folder of the sandbox first on `PATH`.
pub fn call(sandbox: &Sandbox, folder: &str, arguments: &[&str]) -> Call {
    let path = format!("{}:{}", sandbox.path(folder).display(), std::env::var("PATH").unwrap());
    Call::of(sandbox.command(arguments).arg("--json").env("PATH", path))
}

fn tool(sandbox: &Sandbox, word: &str) {
    script(sandbox, "bin/tool", &format!(r#"echo {word} > "$ENGINE_OUTPUT/out""#));
}

fn run(sandbox: &Sandbox, arguments: &[&str]) -> Call {
    call(sandbox, "bin", &[&["run"], arguments].concat()).succeeds()
}

#[test]
fn a_program_on_the_path_counts_however_it_is_reached() {
    let commands = [
        json!("tool"),
        json!("nice tool"),
        json!(["sh", "-c", "true && tool"]),
        json!("sh job"),
        json!("wrapper"),
        json!(["sh", "-c", "$TOOL"]),
    ];
    for command in commands {
        let (sandbox, env) =
            (Sandbox::new(), if command[2] == "$TOOL" { json!({"TOOL": "tool"}) } else { json!({}) });
        script(sandbox.write("job", "cd .\ntool"), "bin/wrapper", "exec tool");
        sandbox.pipeline(
            json!({"a": {"type": "shell_step", "shell_command": command, "env": env}, "b": copy_of("a")}),
        );
        for (word, statuses) in [("1", "a:ran b:ran"), ("2", "a:ran b:ran"), ("1", "a:cached b:cached")] {
            tool(&sandbox, word);
            let call = run(&sandbox, &[]);
            assert_eq!(
                (call.statuses().as_str(), call.text("b", "out").trim()),
                (statuses, word),
                "{command}"
            );
        }
    }
}

#[test]
fn a_program_that_appears_or_hides_one_of_the_system_is_noticed() {
    let sandbox = Sandbox::new();
    sandbox.pipeline(json!({"a": sh("{ uname; if command -v extra; then extra; fi; } > out", json!({}))}));
    run(&sandbox, &[]);
    script(&sandbox, "bin/unrelated", "");
    assert_eq!(run(&sandbox, &[]).statuses(), "a:cached");
    for name in ["uname", "extra"] {
        script(&sandbox, &format!("bin/{name}"), &format!("echo own {name}"));
        assert!(run(&sandbox, &[]).text("a", "out").contains(&format!("own {name}")));
    }
}

#[test]
fn an_absolute_path_counts_wherever_the_config_names_it() {
    let sandbox = Sandbox::new();
    let (folder, file) = (sandbox.path("data"), sandbox.path("data/x").display().to_string());
    let with_argument = |script: &str, argument: Value| json!({"shell_command": ["sh", "-c", format!(r#"{script} > "$ENGINE_OUTPUT/out""#), argument]});
    sandbox.write("job.sh", format!(r#"cat '{file}' > "$ENGINE_OUTPUT/out""#)).pipeline(json!({
        "line": sh(&format!("cat '{file}' > out"), json!({})),
        "pattern": sh(&format!("cat '{}'/* > out", folder.display()), json!({})),
        "home": sh("cat ~/data/x > out", json!({})),
        "option": sh("", with_argument(r#"cat "${0#*=}""#, format!("--in={file}").into())),
        "folder": sh("", with_argument(r#"cat "$0/x""#, json!(folder))),
        "params": sh(r#"cat "$(echo "$ENGINE_PARAMS" | cut -d'"' -f4)" > out"#, json!({"params": {"a": [file]}})),
        "env": sh(r#"cat "$(printenv DATA)/x" > out"#, json!({"env": {"DATA": folder}})),
        "script": sh("", json!({"shell_command": "sh job.sh"})),
    }));
    for (text, status) in [("1", "ran"), ("2", "ran"), ("2", "cached"), ("1", "cached")] {
        let call = sandbox.write("data/x", text).run(&[]).succeeds();
        for (name, step) in call.json()["steps"].as_object().unwrap() {
            assert_eq!(
                (step["status"].as_str().unwrap(), call.text(name, "out").as_str()),
                (status, text),
                "{name}"
            );
        }
    }
}

#[test]
fn outputs_and_untracked_places_do_not_count() {
    let sandbox = Sandbox::new();
    let script = r#"echo ran >> "$COUNT"; mktemp "$(printenv DATA)/logs/XXXXXX"; cat "$DATA/x" > out"#;
    let env = json!({"COUNT": sandbox.path("count"), "DATA": sandbox.path("data")});
    sandbox
        .write("data/x", "1")
        .write("data/logs/old", "")
        .pipeline(json!({"a": sh(script, json!({"env": env}))}));
    for _ in 0..2 {
        assert_eq!(
            sandbox.run(&[]).fails(0, &["data` changed while the step ran", "untracked"]).statuses(),
            "a:ran"
        );
    }
    let untracked = ["-o", r#"steps.a.untracked=["data/logs"]"#];
    assert_eq!([(); 2].map(|()| sandbox.run(&untracked).statuses()), ["a:ran", "a:cached"]);
    assert_eq!(sandbox.write("data/x", "2").run(&untracked).text("a", "out"), "2");
}

#[test]
fn a_named_folder_may_hold_anything() {
    let sandbox = Sandbox::new();
    sandbox
        .write("data/x", "1")
        .pipeline(json!({"a": sh(":", json!({"env": {"DATA": sandbox.path("data")}}))}));
    for (name, target) in [("loop", "."), ("up", ".."), ("dead", "absent"), ("null", "/dev/null")] {
        symlink(target, sandbox.path("data").join(name)).unwrap();
    }
    assert_eq!([(); 2].map(|()| sandbox.run(&[]).statuses()), ["a:ran", "a:cached"]);
    assert_eq!(sandbox.write("data/x", "2").run(&[]).statuses(), "a:ran");
}

#[test]
fn a_result_whose_dependency_was_edited_meanwhile_is_used_and_not_kept() {
    for edits in [&["2"][..], &["2", "1"]] {
        let sandbox = Sandbox::new();
        let step =
            gated(&sandbox.path(""), &format!("cat '{}' > out", sandbox.path("x").display()), json!({}));
        let running = sandbox.write("x", "1").pipeline(json!({"a": step, "b": copy_of("a")})).start(&[]);
        wait_until("the step starts", || sandbox.path("started").exists());
        std::thread::sleep(std::time::Duration::from_millis(20));
        edits.iter().for_each(|text| _ = sandbox.write("x", text));
        sandbox.write("go", "");
        assert_eq!(
            Call::wait(running).fails(0, &["x` changed while the step ran"]).statuses(),
            "a:ran b:ran"
        );
        assert!(sandbox.engine(&["status"]).stdout.contains("changed while it last ran"));
        assert_eq!(sandbox.write("x", "1").run(&[]).step("a")["status"], "ran");
    }
}

#[test]
fn status_logs_verify_and_clean_up_follow_the_dependencies() {
    let sandbox = Sandbox::new();
    let engine = |arguments: &[&str]| call(&sandbox, "bin", arguments);
    let version = |word: &str| script(&sandbox, "bin/tool", &format!("echo {word} | tee out"));
    sandbox.pipeline(json!({"a": sh("tool", json!({})), "b": copy_of("a")}));
    version("1");
    run(&sandbox, &["-n", "first"]);
    engine(&["verify", "--rerun", "a"]).succeeds();
    version("2");
    for arguments in [&["status"][..], &["run", "--dry-run"]] {
        let foreseen = engine(arguments);
        assert_eq!(foreseen.statuses(), "a:pending b:pending");
        assert_eq!(foreseen.step("a")["reasons"], json!(["the program `tool`: its content changed"]));
    }
    engine(&["verify", "--rerun", "a"]).fails(2, &["the program `tool`"]);
    run(&sandbox, &[]);
    assert_eq!(["first/a", "a"].map(|name| sandbox.engine(&["logs", name]).stdout), ["1\n", "2\n"]);

    sandbox.engine(&["gc", "--older-than", "0s"]).succeeds();
    assert_eq!(engine(&["status"]).statuses(), "a:pending b:pending");
    version("1");
    assert_eq!(run(&sandbox, &[]).statuses(), "a:cached b:cached");
    sandbox.engine(&["rm", "first"]).succeeds();
    sandbox.engine(&["gc", "--older-than", "0s"]).succeeds();
    assert_eq!(fs::read_dir(sandbox.path(".engine/depfiles")).unwrap().count(), 0);
}

#[test]
fn a_colleague_gets_the_result_of_the_same_program_and_no_secret() {
    let (shared, mine, theirs) = (Sandbox::new(), Sandbox::new(), Sandbox::new());
    let remote = shared.path("cache").display().to_string();
    let step =
        json!({"type": "shell_step", "shell_command": "tool --key hunter2", "env": {"KEY": "swordfish"}});
    for word in ["1", "2"] {
        tool(mine.pipeline(json!({"a": step})), word);
        run(&mine, &["--remote", &remote]);
    }
    for (word, status) in [("2", "a:cached"), ("1", "a:cached"), ("3", "a:ran")] {
        tool(theirs.pipeline(json!({"a": step})), word);
        let call = run(&theirs, &["--remote", &remote]);
        assert_eq!((call.statuses().as_str(), call.text("a", "out").trim()), (status, word));
    }
    tool(&theirs, "1");
    assert_eq!(run(&theirs, &[]).statuses(), "a:cached");
    for file in engine_workspace::Listing::of(&shared.path("cache"), None).unwrap().files {
        let text = fs::read_to_string(file.path).unwrap();
        assert!(!text.contains("hunter2") && !text.contains("swordfish"), "{text}");
    }
}

#[test]
fn of_a_files_mode_the_run_bit_counts_and_no_more_shows() {
    let sandbox = Sandbox::new();
    let step =
        |path| sh(r#"ls -lR "$ENGINE_INPUT_X" | grep ^- | cut -c1-10 > out"#, json!({"inputs": {"x": path}}));
    sandbox.write("hooks/one", "").pipeline(json!({"file": step("hooks/one"), "folder": step("hooks")}));
    for (mode, status, seen) in
        [(0o600, "ran", "-rw-r--r--"), (0o700, "ran", "-rwxr-xr-x"), (0o464, "cached", "-rw-r--r--")]
    {
        set_mode(&sandbox, "hooks/one", mode);
        if mode == 0o700 {
            assert!(sandbox.engine(&["status"]).stdout.contains("inputs.x: a run bit changed"));
        }
        let call = sandbox.run(&[]);
        assert_eq!(call.statuses(), format!("file:{status} folder:{status}"));
        assert_eq!([call.text("file", "out").trim(), call.text("folder", "out").trim()], [seen; 2]);
    }
}

#[test]
fn a_deterministic_programs_threads_come_from_its_config_alone() {
    let sandbox = Sandbox::new();
    sandbox.pipeline(json!({"a": sh("echo $OMP_NUM_THREADS $ENGINE_CORES > out", json!({}))}));
    let threads = |arguments: &[&str]| {
        let call = sandbox.run(arguments);
        format!("{} {}", call.statuses(), call.text("a", "out").trim())
    };
    let (many, free) = ("steps.a.step_resources.cpu_count=999", "steps.a.deterministic=false");
    assert_eq!(threads(&[]), "a:ran 1 1");
    assert!(sandbox.engine(&["status", "-o", many]).stdout.contains("its threads: 1 -> 999"));
    assert_eq!(threads(&["-o", many]), "a:ran 999 999");
    assert_eq!(threads(&[]), "a:cached 1 1");
    assert!(threads(&["-o", free]).starts_with("a:cached"));
    let cores = engine_core::machine::cores();
    assert_eq!(threads(&["-o", free, "--force", "a"]), format!("a:ran {cores} {cores}"));
    assert_eq!(threads(&[]), "a:cached 1 1");
}

#[test]
fn what_a_program_on_the_path_sources_and_reads_counts_and_its_installation_does_not() {
    let sandbox = Sandbox::new();
    let body =
        r#"ROOT=~/kit; . "$(dirname "$0")/../lib.sh"; echo $WORD $(cat ~/data/*.csv) > "$ENGINE_OUTPUT/out""#;
    script(&sandbox, "kit/bin/tool", body);
    sandbox.write("kit/lib.sh", "WORD=1").write("data/a.csv", "1");
    sandbox.pipeline(json!({"a": {"type": "shell_step", "shell_command": "tool"}}));
    let edits = [
        ("kit/notes", "", "a:ran 1 1"),
        ("kit/notes", "new", "a:cached 1 1"),
        ("kit/lib.sh", "WORD=2", "a:ran 2 1"),
        ("data/a.csv", "2", "a:ran 2 2"),
    ];
    for (file, text, expected) in edits {
        let call = call(sandbox.write(file, text), "kit/bin", &["run"]);
        assert_eq!(format!("{} {}", call.statuses(), call.text("a", "out").trim()), expected);
    }
}

#[test]
fn a_scripts_own_files_and_a_repositorys_history_cost_no_rerun() {
    let sandbox = Sandbox::new();
    let line =
        "echo $$ > ~/t; wc -l ~/t; LOG=~/log; echo $$ >> \"$LOG\"; ls ~/project; cat <<END\nhunter2 x\nEND";
    sandbox.write("project/a", "").pipeline(json!({"a": sh(line, json!({}))})).run(&[]).succeeds();
    assert_eq!(sandbox.write("project/.git/index", "").write("t", "").run(&[]).statuses(), "a:cached");
    let depfile = fs::read_dir(sandbox.path(".engine/depfiles")).unwrap().next().unwrap().unwrap();
    assert!(!fs::read_to_string(depfile.path()).unwrap().contains("hunter2"));
}
