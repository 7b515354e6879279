//! Workspaces that belong to others too. `long` has two real users.

use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;

use super::*;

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
    assert_eq!(listing.replace("states\n", ""), "keys\nmanifests\nobjects\n");
}
