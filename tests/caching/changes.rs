//! Changes that mean nothing cost nothing, and those that leave little trace are noticed.

use std::fs;
use std::io::{Read, Write};
use std::process::Stdio;
use std::time::Duration;

use serde_json::json;

use super::{large, reading};
use crate::sandbox::{Call, Sandbox, python, wait_until};
use crate::scripts::{gated, sh};

#[test]
fn clutter_is_no_part_of_an_input_and_stays_in_a_result() {
    let sandbox = Sandbox::new();
    let list = |input| sh(r#"(cd "$ENGINE_INPUT_X"; find . | sort) > out"#, json!({"inputs": {"x": input}}));
    let steps = json!({"input": list(json!("src")), "litter": sh("touch .DS_Store", json!({})), "result": list(json!({"ref": "litter"}))});
    let first = sandbox.write("src/a.py", "").write("src/.DS_Store", "").pipeline(steps).run(&[]);
    assert_eq!(
        [first.text("input", "out"), first.text("result", "out")],
        [".\n./a.py\n", ".\n./.DS_Store\n"]
    );
    for name in [
        "__pycache__/a.cpython-312.pyc",
        ".DS_Store",
        "._a.py",
        ".a.py.swp",
        "a.py~",
        "~$a.xlsx",
        ".~lock.a.csv#",
    ] {
        sandbox.write(&format!("src/{name}"), "new");
    }
    std::os::unix::fs::symlink("me@host.123", sandbox.path("src/.#a.py")).unwrap();
    assert_eq!(sandbox.run(&[]).step("input")["status"], "cached");
    assert_eq!(sandbox.write("src/.env", "").run(&[]).step("input")["status"], "ran");
}

#[test]
fn a_new_mode_time_or_link_under_a_running_step_costs_nothing() {
    for change in ["chmod g+w data/a", "touch data/a", "ln data/a backup", "echo > data/.a.swp"] {
        let sandbox = Sandbox::new();
        let step = gated(&sandbox.path(""), "echo 1 > out", json!({"inputs": {"data": "data"}}));
        let run = sandbox.write("data/a", large("1")).pipeline(json!({"read": step})).start(&[]);
        wait_until("the step starts", || sandbox.path("started").exists());
        Call::of(&mut sandbox.program("sh", &["-ec", &format!("sleep 0.02; {change}; touch go")])).succeeds();
        Call::wait(run).succeeds();
        assert_eq!(sandbox.run(&[]).statuses(), "read:cached", "{change}");
    }
}

#[test]
#[ignore = "needs Python"]
fn a_write_through_a_memory_map_is_noticed() {
    let code = "import mmap, sys\nfile = open(sys.argv[1], 'r+b'); map = mmap.mmap(file.fileno(), 0)\nfor line in sys.stdin: map[:1] = line[0].encode(); print(flush=True)";
    let folders = [tempfile::tempdir().ok(), tempfile::tempdir_in("/dev/shm").ok()];
    for folder in folders.iter().flatten() {
        let (sandbox, file) = (Sandbox::new(), folder.path().join("x"));
        fs::write(&file, large("0")).unwrap();
        sandbox.pipeline(json!({"read": reading(file.to_str().unwrap())}));
        let mut writer = python().args(["-c", code]).arg(&file).stdin(Stdio::piped()).spawn().unwrap();
        for line in ["1\n", "2\n", "3\n"] {
            writer.stdin.as_mut().unwrap().write_all(line.as_bytes()).unwrap();
            writer.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
            // Only then is its digest remembered.
            std::thread::sleep(Duration::from_millis(100));
            assert_eq!(sandbox.run(&[]).text("read", "out"), line, "{}", file.display());
        }
        writer.wait().unwrap();
    }
}
