//! The whole campaign: `cargo test --test end_to_end faults::long -- --ignored`, as root on Linux.

use super::disks::assert_right_or_refused;
use super::kills::Work;
use super::users::{TEAM, as_user};
use super::*;

#[test]
#[ignore = "takes minutes"]
fn five_hundred_kills() {
    Work::ALL.into_iter().for_each(|work| work.survives(100));
}

#[test]
#[ignore = "takes a minute"]
fn damage_to_every_file() {
    let trials = damage::survives_damage(true);
    println!("{trials:#?}");
    assert!(trials.values().sum::<usize>() > 150);
}

#[test]
#[ignore = "needs root on Linux"]
fn disks_of_every_size_fill_up() {
    let sandbox = project();
    let unbroken = digests(&sandbox.run(&["-w", "unbroken"]).succeeds());
    let limits = (1..=40)
        .map(|pages| format!("size={}k", 4 * pages))
        .chain((1..=40).map(|n| format!("nr_inodes={}", 3 * n)));
    let mut finished = 0;
    for limit in limits {
        // The disk exists only for this script. What it holds is copied to its mount point for the checks.
        // Once a run has begun there, clean-up must work on it.
        let script = format!(
            r#"mount -t tmpfs -o {limit} none .engine || exit 9
            "$0" run --json; status=$?
            [ ! -e .engine/cleaning.lock ] || "$0" gc >&2 || exit 8
            cp -a .engine left && umount .engine && rmdir .engine && mv left .engine && exit $status"#
        );
        sandbox.write("script", script);
        let mut shell =
            in_shell(&sandbox, r#"rm -rf .engine; mkdir .engine; unshare -m sh -c "$(cat script)" "$0""#);
        finished +=
            usize::from(assert_right_or_refused(Call::of(&mut shell), "No space left on device", &unbroken));
        sandbox.engine(&["verify"]).succeeds();
        assert_eq!(digests(&sandbox.run(&[]).succeeds()), unbroken, "{limit}");
    }
    println!("{finished} of 80 runs had room");
    assert!((1..40).contains(&finished));
}

#[test]
#[ignore = "needs root"]
fn two_users_share_a_workspace_and_a_folder_under_the_usual_umask() {
    let (sandbox, [one, other]) = (project(), [54_322, 54_323]);
    let folders = format!("mkdir -m 2775 .engine cache && chown 0:{TEAM} .engine cache && [ $(id -u) = 0 ]");
    Call::of(&mut in_shell(&sandbox, &folders)).succeeds();
    let call = |user, call: &str| {
        as_user(&sandbox, user, &format!("./engine {call} --json --remote cache")).succeeds()
    };
    let first = digests(&call(one, "run -n ours"));
    assert!(!call(other, "run -n ours").statuses().contains(":ran"));
    let longer = call(other, "run -o steps.model.train_steps=70");
    assert_eq!(
        (&longer.step("model")["updates_run"], longer.stderr.contains("warning")),
        (&json!(10), false)
    );
    assert_eq!(digests(&call(other, "run --force model --force files")), first);
    call(one, "gc --older-than 0s");
    call(other, "verify");
    call(other, "rm ours");
    assert_eq!(std::fs::read_dir(sandbox.path(".engine/results")).unwrap().count(), 0);
}
