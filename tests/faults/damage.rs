//! Stored files that are deleted, cut short, or have a bit flipped.

use std::fs;

use engine_workspace::durable::{trailer, without_trailer};
use engine_workspace::{Area, Workspace};
use serde_json::Value;

use super::*;
use crate::sandbox::wait_until;
use crate::scripts::{copy_of, overwrite, scored};
use crate::training::plugins::{registry, run_with};
use crate::web::{response, serve};

/// What a file in a workspace is, such as `results/manifest.json`.
fn kind(name: &str) -> String {
    match name.split('/').collect::<Vec<_>>()[..] {
        [area @ ("results" | "runs" | "downloads"), _, part, ..] => format!("{area}/{part}"),
        ref parts => parts[0].to_owned(),
    }
}

/// Damages each file of a workspace that has every kind, or one of each kind. Returns the trials by kind.
pub fn survives_damage(every_file: bool) -> BTreeMap<String, usize> {
    let (sandbox, address) = (with_table(), serve(|_| response("200 OK", "x".repeat(20_000))));
    let cosine =
        json!({"train_steps": 20, "checkpoint_every": 4, "keep_checkpoints": 2, "lr_scheduler": "cosine"});
    let files = sh(
        r#"seq 5 | split -l 1; cp "$ENGINE_INPUT_X" x"#,
        json!({"inputs": {"x": format!("http://{address}/x")}}),
    );
    let mut steps = json!({"data": table("kind"), "short": train(json!({"train_steps": 8})), "files": files, "model": train(cosine)});
    steps["model"]["callbacks"] = json!({"type": "breaker", "after": 18});
    run_with(registry(), &sandbox, steps.clone());
    steps["model"]["callbacks"] = json!([]);
    steps["longer"] = train(json!({"train_steps": 12}));
    sandbox.pipeline(steps).run(&["-n", "kept", "-s", "short", "--force", "short"]).succeeds();
    let unbroken = digests(&sandbox.run(&["-w", "unbroken"]).succeeds());
    wait_until("the download is old enough to be remembered", || {
        sandbox.engine(&["status"]).succeeds();
        fs::read_dir(sandbox.path(".engine/digests")).unwrap().count() > 0
    });
    copy(&sandbox.path(".engine"), &sandbox.path("before"));

    let mut trials = BTreeMap::new();
    let files = Listing::of(&sandbox.path("before"), None).unwrap().files;
    for file in files.iter().filter(|file| kind(&file.name) != "runs/results") {
        let (kind, good) = (kind(&file.name), fs::read(&file.path).unwrap());
        if !every_file && trials.contains_key(&kind) {
            continue;
        }
        let mut flipped = good.clone();
        flipped.iter_mut().skip(good.len() / 3).take(1).for_each(|byte| *byte ^= 4);
        for bad in [None, Some(&good[..good.len() / 3]), Some(&flipped)]
            .into_iter()
            .filter(|bad| *bad != Some(&good))
        {
            println!("{}: {:?}", file.name, bad.map(<[u8]>::len));
            copy(&sandbox.path("before"), &sandbox.path(".engine"));
            let path = sandbox.path(".engine").join(&file.name);
            bad.map_or_else(|| fs::remove_file(&path).unwrap(), |bad| overwrite(&path, bad));
            recover(&sandbox, &kind, &path, &unbroken);
            *trials.entry(kind.clone()).or_default() += 1;
        }
    }
    trials
}

fn recover(sandbox: &Sandbox, kind: &str, damaged: &Path, unbroken: &Digests) {
    let names_it = |call: &Call| {
        (call.stdout.clone() + &call.stderr).contains(damaged.file_name().unwrap().to_str().unwrap())
    };
    if kind == "format" {
        sandbox.run(&[]).fails(2, &["format"]);
        sandbox.write(".engine/format", "1\n");
    }
    let cleaned = sandbox.engine(&["gc"]);
    assert!(cleaned.code == Some(0) || kind == "names" && names_it(&cleaned), "{cleaned:?}");
    let run = sandbox.run(&[]).succeeds();
    assert_eq!(&digests(&run), unbroken);
    // Two steps had no result yet. Only damage to a result or its key may cost a third.
    let may_cost = ["depfiles", "keys", "objects", "results/files"].contains(&kind);
    assert!(run.statuses().matches(":ran").count() <= 2 + usize::from(may_cost), "{run:?}");
    // Records cannot be made again, so their damage stays for `verify` to name.
    let verified = sandbox.engine(&["verify"]);
    let is_record = ["names", "runs/run.json", "runs/steps.json"].contains(&kind);
    assert!(verified.code == Some(0) || is_record && names_it(&verified), "{verified:?}");
}

#[test]
fn damage_to_any_kind_of_file_costs_at_most_one_step() {
    let kinds = survives_damage(false).into_keys().collect::<Vec<_>>().join(" ");
    let expected = ".gitignore checkpoints cleaning.lock depfiles digests downloads/content downloads/digest earlier-logs format keys \
        locks logs names objects results/files results/manifest.json results/stamps runs/run.json runs/steps.json runs/uses state-lists states";
    assert_eq!(kinds, expected);
}

/// Changes a result's file `out` as a failing disk does, so that its size and times tell nothing.
fn rot(sandbox: &Sandbox, folder: &Path, bad: &[u8]) {
    let good = Digest::of_file(&folder.join("out")).unwrap();
    overwrite(&folder.join("out"), bad);
    fs::set_permissions(folder.join("out"), std::os::unix::fs::PermissionsExt::from_mode(0o444)).unwrap();
    // No program can set a change time. So the remembered stamps are made to fit, from those of an input.
    let spare = Workspace::open(&sandbox.path("spare")).unwrap();
    let memos = || spare.snapshot(folder).and_then(|_| spare.entries(Area::Digests)).unwrap();
    let memo = || without_trailer(fs::read(spare.path(Area::Digests, *memos().first()?)).unwrap());
    let place = |memo: &[u8]| memo.chunks(32).position(|digest| digest == Digest::of(bad).as_bytes());
    wait_until("the file is remembered", || memo().is_some_and(|memo| place(&memo).is_some()));
    let mut stamps = memo().unwrap();
    let start = 32 * place(&stamps).unwrap();
    stamps[start..start + 32].copy_from_slice(good.as_bytes());
    fs::write(folder.with_file_name("stamps"), [&stamps[..], trailer(&stamps).as_bytes()].concat()).unwrap();
}

#[test]
fn a_result_is_read_whole_before_a_step_consumes_it() {
    let source = sh("echo 1 > out; seq 9999 > large", json!({}));
    let value = scored(json!({"params": {"n": {"ref": "source", "key": "out"}}}));
    let earlier = sh(":", json!({"inputs": {"from": {"ref": "source", "run": "first"}}}));
    let trial = |consumer: Value| {
        let sandbox = Sandbox::new();
        let folder = sandbox.pipeline(json!({"source": source})).run(&["-n", "first"]).result("source");
        rot(&sandbox, &folder, b"3\n");
        assert_eq!(sandbox.run(&[]).statuses(), "source:cached", "the damage is to be silent");
        (sandbox.pipeline(json!({"source": source, "consumer": consumer})).run(&[]), sandbox)
    };
    let (run, _sandbox) = trial(copy_of("source"));
    assert_eq!(
        run.fails(0, &["source: its stored result is damaged (`out` differs)"]).text("consumer", "out"),
        "1\n"
    );
    let (run, _sandbox) = trial(value);
    assert_eq!(run.succeeds().metrics("consumer"), json!({"n": "1"}));
    trial(earlier).0.fails(1, &["the earlier result of `source` cannot be used"]);
}
