//! Workspaces that belong to others too. `long` has two real users.

use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;

use super::*;
use crate::web::{response, serve};

pub const TEAM: u32 = 54_321;

/// Runs a script as `user`, if we are root. `./engine` is then within that user's reach.
pub fn as_user(sandbox: &Sandbox, user: u32, script: &str) -> Call {
    let prepare =
        r#"chmod a+rx . && chmod a+r *.* && { [ -e engine ] || ln "$0" engine || cp "$0" engine; }"#;
    Call::of(&mut in_shell(sandbox, prepare)).succeeds();
    let mut shell = in_shell(sandbox, &format!("umask 022; {script}"));
    if sandbox.path("").metadata().unwrap().uid() == 0 {
        shell.uid(user).gid(TEAM);
    }
    Call::of(&mut shell)
}

#[test]
fn a_read_only_workspace_can_be_read_and_says_why_it_takes_no_run() {
    let sandbox = project();
    Call::of(&mut in_shell(&sandbox, r#"umask 022; "$0" run && "$0" run -n kept && chmod -R a-w .engine"#))
        .succeeds();
    for call in [
        "status",
        "runs",
        "info kept",
        "show model",
        "path score",
        "logs model",
        "compare",
        "verify",
        "predict model table.csv",
    ] {
        as_user(&sandbox, 54_322, &format!("./engine {call}")).succeeds();
    }
    for call in ["run", "gc --older-than 0s", "rm kept"] {
        as_user(&sandbox, 54_322, &format!("./engine {call}")).fails(1, &[".engine", "Permission denied"]);
    }
    Call::of(&mut in_shell(&sandbox, "chmod -R u+w .engine")).succeeds();
    assert!(!sandbox.run(&[]).succeeds().statuses().contains(":ran"));
}

#[test]
fn only_a_workspace_that_its_group_may_write_to_is_kept_so() {
    for (mode, unwanted) in [("2775", "-type d ! -perm -020"), ("755", "! -type l -perm -020")] {
        let script =
            format!(r#"umask 022; mkdir -m {mode} .engine; "$0" run >&2 && find .engine {unwanted}"#);
        assert_eq!(Call::of(&mut in_shell(&project(), &script)).succeeds().stdout, "", "{mode}");
    }
}

#[test]
fn a_shared_folder_is_open_to_its_group_and_the_workspace_stays_private() {
    let script = r#"umask 077; mkdir -m 2770 team; "$0" run --remote team/cache >&2 && ls team/cache/v1 &&
        find team ! -perm -060 && find .engine ! -type l -perm -040"#;
    let listing = Call::of(&mut in_shell(&project(), script)).succeeds().stdout;
    assert_eq!(listing.replace("states\n", ""), "depfiles\nkeys\nmanifests\nobjects\n");
}

#[test]
fn the_modes_that_a_program_chooses_keep_out_neither_the_group_nor_gc() {
    let sandbox = Sandbox::new();
    let script = r#"mkdir -p in "$TMPDIR/in"; echo 1 | tee in/out > "$TMPDIR/in/out"; chmod 600 in/out; chmod 500 in "$TMPDIR/in""#;
    sandbox.pipeline(json!({"a": sh(script, json!({}))}));
    Call::of(&mut in_shell(&sandbox, &format!("mkdir -m 2777 .engine; chgrp {TEAM} .engine || :")))
        .succeeds();
    as_user(&sandbox, 54_322, "./engine run && rmdir .engine/tmp").succeeds();
    assert_eq!(as_user(&sandbox, 54_323, "./engine run --json").succeeds().statuses(), "a:cached");
    assert_eq!(
        as_user(&sandbox, 54_323, "./engine gc --older-than 0s --json").succeeds().json()["results"],
        1
    );
}

#[test]
fn a_pipeline_in_another_users_folder_has_its_pins_kept_in_the_workspace() {
    let (sandbox, address) = (Sandbox::new(), serve(|_| response("200 OK", "hello")));
    sandbox.pipeline(json!({"a": sh(":", json!({"inputs": {"x": format!("http://{address}/x")}}))}));
    Call::of(&mut in_shell(&sandbox, "mkdir -m 777 .engine")).succeeds();
    assert_eq!(as_user(&sandbox, 54_322, "./engine run --json").succeeds().statuses(), "a:ran");
}
