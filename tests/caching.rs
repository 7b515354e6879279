//! A cached result is the result, and only what depends on a change runs.

mod changes;

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::time::Duration;

use serde_json::{Value, json};

use crate::sandbox::{Call, Sandbox, wait_until};
use crate::scripts::{copy_of, gated, overwrite, random, sh};
use crate::training::{table, train, with_table};

fn reading(path: &str) -> Value {
    sh(
        r#"find "$ENGINE_INPUT_DATA" -type f | sort | xargs -I{} head -n1 {} > out"#,
        json!({"inputs": {"data": path}}),
    )
}

/// Large enough for its digest to be remembered.
fn large(first_line: &str) -> String {
    format!("{first_line}\n{}", "x".repeat(50_000))
}

#[test]
fn content_decides_and_not_name_place_or_time() {
    let sandbox = Sandbox::new();
    sandbox.write("a.txt", large("1")).pipeline(json!({"read": reading("a.txt"), "copy": copy_of("read")}));
    std::thread::sleep(Duration::from_millis(60));
    assert_eq!(sandbox.run(&[]).statuses(), "read:ran copy:ran");
    overwrite(&sandbox.path("a.txt"), large("2").as_bytes());
    assert_eq!(sandbox.run(&[]).text("copy", "out"), "2\n");
    sandbox.write("a.txt", large("2"));
    assert_eq!(sandbox.run(&[]).statuses(), "read:cached copy:cached");
    sandbox
        .write("moved/b.txt", large("1"))
        .pipeline(json!({"renamed": reading("moved/b.txt"), "too": copy_of("renamed")}));
    assert_eq!(sandbox.run(&[]).statuses(), "renamed:cached too:cached");
}

#[test]
fn a_folder_counts_by_every_file_in_it_but_the_workspace() {
    let sandbox = Sandbox::new();
    sandbox.write("data/deep/a", "1\n").pipeline(json!({"read": reading(".")}));
    assert_eq!([(); 2].map(|()| sandbox.run(&[]).statuses()), ["read:ran", "read:cached"]);
    assert_eq!(sandbox.write("data/deep/b", "2\n").run(&[]).statuses(), "read:ran");
    fs::rename(sandbox.path("data/deep/b"), sandbox.path("data/b")).unwrap();
    assert_eq!(sandbox.run(&[]).statuses(), "read:ran");
}

#[test]
fn the_same_bytes_cut_a_rerun_short() {
    let sandbox = Sandbox::new();
    let one_file =
        sh(r#"cp "$ENGINE_INPUT_X" out"#, json!({"inputs": {"x": {"ref": "two", "key": "steady"}}}));
    let two = sh(r#"echo 1 > steady; cp "$ENGINE_INPUT_X" moving"#, json!({"inputs": {"x": "a.txt"}}));
    sandbox.pipeline(json!({"read": reading("a.txt"), "copy": copy_of("read"), "two": two, "one": one_file}));
    let before = sandbox.write("a.txt", "head\n1").run(&[]).succeeds();
    let after = sandbox.write("a.txt", "head\n2").run(&[]);
    assert_eq!(after.statuses(), "read:ran copy:cached two:ran one:cached");
    assert_ne!(before.step("copy")["id"], after.step("copy")["id"]);
}

#[test]
fn what_follows_an_unrepeatable_step_is_keyed_by_its_bytes() {
    let sandbox = Sandbox::new();
    sandbox.pipeline(json!({"dice": random(json!({"deterministic": false})), "copy": copy_of("dice")}));
    let first = sandbox.run(&["-n", "first"]).text("copy", "out");
    assert_eq!(sandbox.run(&[]).statuses(), "dice:cached copy:cached");
    assert!(sandbox.engine(&["status", "pipeline.json"]).stdout.contains("what `dice` really produces"));
    for arguments in [["--force", "dice"], ["-o", "steps.dice.cache_results=false"]] {
        let call = sandbox.run(&arguments);
        assert_eq!(call.statuses(), "dice:ran copy:ran");
        assert!(call.text("copy", "out") == call.text("dice", "out") && call.text("copy", "out") != first);
    }
    let kept = sandbox.engine(&["path", "first/dice"]).succeeds().stdout;
    assert_eq!(fs::read_to_string(format!("{}/out", kept.trim_end())).unwrap(), first);
}

#[test]
fn an_input_that_changes_under_a_step_fails_it() {
    let sandbox = Sandbox::new();
    let step = gated(&sandbox.path(""), "echo 1 > out", json!({"inputs": {"data": "a.txt"}}));
    let run = sandbox.write("a.txt", "1").pipeline(json!({"read": step})).start(&[]);
    wait_until("the step starts", || sandbox.path("started").exists());
    sandbox.write("a.txt", "2").write("go", "");
    Call::wait(run).fails(1, &["a.txt` changed while the step ran"]);
    assert_eq!(sandbox.write("a.txt", "1").run(&[]).statuses(), "read:ran");
}

#[test]
fn a_damaged_result_is_noticed_said_and_recomputed() {
    let sandbox = Sandbox::new();
    sandbox.pipeline(json!({"a": sh("seq 9999 > out; echo 1 > small", json!({})), "b": copy_of("a")}));
    let first = sandbox.run(&[]).succeeds();
    let (folder, good) = (first.result("a"), first.text("a", "out"));
    let damages: [&dyn Fn(); 4] = [
        &|| overwrite(&folder.join("small"), b"2\n"),
        &|| overwrite(&folder.join("small"), b""),
        &|| fs::remove_file(folder.join("out")).unwrap(),
        &|| fs::remove_dir_all(folder.parent().unwrap()).unwrap(),
    ];
    for damage in damages {
        damage();
        assert_eq!(
            sandbox.run(&[]).fails(0, &["a: its stored result is damaged"]).statuses(),
            "a:ran b:cached"
        );
    }
    // Both results hold this very file.
    overwrite(&folder.join("out"), good.replace('7', "8").as_bytes());
    let call = sandbox.run(&[]);
    assert_eq!((call.statuses().as_str(), call.text("b", "out")), ("a:ran b:ran", good));
    for key in fs::read_dir(sandbox.path(".engine/keys")).unwrap() {
        overwrite(&key.unwrap().path(), b"[");
    }
    assert_eq!(sandbox.run(&[]).statuses(), "a:ran b:ran");
    sandbox.engine(&["verify"]).succeeds();
}

#[test]
fn a_file_saved_into_a_result_is_set_aside_and_not_lost() {
    let sandbox = Sandbox::new();
    let folder = sandbox.pipeline(json!({"a": sh("echo 1 > out", json!({}))})).run(&[]).result("a");
    fs::write(folder.join("plot.png"), "mine").unwrap();
    assert_eq!(sandbox.run(&[]).statuses(), "a:cached");
    assert!(!folder.join("plot.png").exists() && folder.with_file_name("strays").join("plot.png").exists());
}

#[test]
fn a_link_that_lands_in_a_result_is_set_aside_and_not_followed() {
    let sandbox = Sandbox::new();
    let folder = sandbox.pipeline(json!({"a": sh("echo 1 > out", json!({}))})).run(&[]).result("a");
    sandbox.write("mine/thesis", "mine");
    // `ln -sf RESULT latest` makes the second if `latest` is there already.
    for (name, target) in
        [("mine", sandbox.path("mine")), ("files", folder.clone()), ("dead", "absent".into())]
    {
        symlink(target, folder.join(name)).unwrap();
        assert_eq!(sandbox.run(&[]).statuses(), "a:cached");
        assert!(!folder.join(name).is_symlink() && folder.with_file_name("strays").join(name).is_symlink());
    }
    overwrite(&folder.join("out"), b"2\n");
    fs::write(folder.join("plot.png"), "mine").unwrap();
    assert_eq!(sandbox.run(&[]).statuses(), "a:ran");
    assert!(folder.with_file_name("strays").join("plot.png").exists());
    sandbox.engine(&["gc", "--older-than", "0s"]).succeeds();
    assert!(!folder.exists() && sandbox.path("mine/thesis").exists());
}

#[test]
fn changed_modes_and_empty_folders_are_put_back_and_cost_no_step() {
    let sandbox = Sandbox::new();
    let script = "echo 1 > out; echo : > tool; chmod +x tool; mkdir empty";
    let folder = sandbox.pipeline(json!({"a": sh(script, json!({}))})).run(&[]).result("a");
    let set_mode =
        |name, mode| fs::set_permissions(folder.join(name), PermissionsExt::from_mode(mode)).unwrap();
    set_mode("out", 0o775);
    set_mode("tool", 0o664);
    fs::remove_dir(folder.join("empty")).and_then(|()| fs::create_dir_all(folder.join("plots/new"))).unwrap();
    assert_eq!(sandbox.run(&[]).statuses(), "a:cached");
    assert_eq!(
        ["out", "tool"].map(|name| folder.join(name).metadata().unwrap().mode() & 0o777),
        [0o444, 0o555]
    );
    assert!(folder.join("empty").is_dir() && !folder.join("plots").exists());

    // A new result must not take the changed mode over from its twin.
    set_mode("out", 0o775);
    sandbox.pipeline(json!({"b": sh("echo 1 > out", json!({}))})).run(&[]).succeeds();
    let twin = sandbox.run(&[]).result("b").join("out").metadata().unwrap();
    assert_ne!(twin.ino(), folder.join("out").metadata().unwrap().ino());
}

#[test]
fn identical_files_are_stored_once_and_never_linked_to_the_users() {
    let sandbox = Sandbox::new();
    let linking =
        sh(r#"ln "$FILE" hard; ln -s "$FILE" soft"#, json!({"env": {"FILE": sandbox.path("mine")}}));
    sandbox.write("mine", "1\n").pipeline(json!({"a": sh("echo 1 > out", json!({})), "b": linking}));
    let call = sandbox.run(&["-j1"]).succeeds();
    let inode = |step: &str, file: &str| call.result(step).join(file).symlink_metadata().unwrap().ino();
    assert_eq!([inode("b", "hard"), inode("b", "soft")], [inode("a", "out"); 2]);
    let mine = sandbox.path("mine").metadata().unwrap();
    assert!(mine.nlink() == 1 && !mine.permissions().readonly());
}

#[test]
fn a_changed_extra_dependency_trains_from_the_start() {
    let sandbox = with_table();
    let model = train(json!({"train_steps": 10, "step_extra_dependencies": ["notes.txt"]}));
    sandbox.pipeline(json!({"data": table("kind"), "model": model}));
    for text in ["old", "new"] {
        assert_eq!(sandbox.write("notes.txt", text).run(&[]).step("model")["updates_run"], 10);
    }
    assert_eq!(sandbox.run(&["-o", "steps.model.train_steps=12"]).step("model")["updates_run"], 2);
}

#[test]
fn an_added_file_never_replaces_an_earlier_one_that_was_set_aside() {
    let sandbox = Sandbox::new();
    let result = sandbox.pipeline(json!({"job": sh("echo 1 > out", json!({}))})).run(&[]).result("job");
    for (name, text) in [("note", "first"), ("note", "second"), ("note/more", "third")] {
        sandbox.write(result.join(name).to_str().unwrap(), text);
        assert_eq!(sandbox.run(&[]).statuses(), "job:cached");
    }
    let strays = engine_workspace::Listing::of(&result.with_file_name("strays"), None).unwrap().files;
    let mut texts = Vec::from_iter(strays.iter().map(|file| std::fs::read_to_string(&file.path).unwrap()));
    texts.sort();
    assert_eq!(texts, ["first", "second", "third"]);
}
