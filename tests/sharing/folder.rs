//! A shared cache in a folder.

use std::fs;

use engine_core::{Config, Console, Context, Engine, Error, Files, Registry, RunOptions, Source, Step};
use engine_workspace::durable::{list, trailer, without_trailer};
use engine_workspace::{Digest, Entry, Invocation, Manifest, Workspace};

use super::*;
use crate::scripts::{random, scored};

struct Folder(Sandbox);

fn folder() -> Folder {
    let sandbox = Sandbox::new();
    fs::create_dir(sandbox.path("cache")).unwrap();
    Folder(sandbox)
}

impl Remote for Folder {
    fn environment(&self) -> Vec<(&'static str, String)> {
        vec![("ENGINE_REMOTE", self.0.path("cache").display().to_string())]
    }

    fn list(&self, folder: &str) -> Vec<String> {
        list(&self.0.path("cache/v1").join(folder)).unwrap()
    }

    fn get(&self, name: &str) -> Vec<u8> {
        fs::read(self.0.path("cache/v1").join(name)).unwrap()
    }

    fn set(&self, name: &str, bytes: Option<&[u8]>) {
        let path = self.0.path("cache/v1").join(name);
        bytes.map_or_else(|| fs::remove_file(&path), |bytes| fs::write(&path, bytes)).unwrap();
    }
}

#[test]
fn an_empty_workspace_computes_nothing_and_fetches_only_what_it_needs() {
    scenarios::an_empty_workspace_computes_nothing_and_fetches_only_what_it_needs(&folder());
}

#[test]
fn a_longer_run_continues_from_a_state_that_another_machine_kept() {
    scenarios::a_longer_run_continues_from_a_state_that_another_machine_kept(&folder());
}

#[test]
fn writers_at_once_leave_a_cache_that_agrees_with_itself() {
    scenarios::writers_at_once_leave_a_cache_that_agrees_with_itself(&folder());
}

#[test]
fn damage_is_noticed_and_repaired() {
    assert_eq!(scenarios::damage_is_noticed_and_repaired(&folder()), 21);
}

#[test]
fn push_and_pull_move_results_and_read_only_writes_nothing() {
    scenarios::push_and_pull_move_results_and_read_only_writes_nothing(&folder());
}

#[test]
fn a_result_arrives_with_its_folders_programs_and_empty_files() {
    let script = "mkdir -p 'a b/é' empty; : > nothing; echo 'echo hi' > 'a b/é/run'; chmod +x 'a b/é/run'";
    let (remote, steps) = (folder(), json!({"tree": sh(script, json!({}))}));
    remote.run(&colleague(&steps), &[]).succeeds();
    let reader = colleague(&steps);
    let run = remote.run(&reader, &[]).succeeds();
    assert_eq!((run.statuses(), run.text("tree", "nothing")), ("tree:cached".into(), String::new()));
    assert!(run.result("tree").join("empty").is_dir());
    reader.engine(&["verify"]).succeeds();
}

#[test]
fn twin_files_are_sent_once() {
    let (remote, steps) = (folder(), json!({"twins": sh("echo one | tee a > b", json!({}))}));
    remote.run(&colleague(&steps), &[]).fails(0, &["uploaded 1 result (4 B)"]);
    let reader = colleague(&steps);
    let run = remote.run(&reader, &[]).succeeds();
    assert_eq!((run.statuses(), run.text("twins", "b")), ("twins:cached".into(), "one\n".into()));
}

/// Parts that results share are older than the records that name them, so they expire first.
#[test]
fn what_has_expired_is_computed_again_or_pushed_by_whoever_has_it() {
    let remote = folder();
    let expire =
        || remote.list("objects").iter().for_each(|name| remote.set(&format!("objects/{name}"), None));
    let longer = ["-o", "steps.model.train_steps=55"];
    let [owner, second, third, fourth] = [(); 4].map(|()| scenarios::trainer());
    remote.run(&owner, &[]).succeeds();
    expire();
    let afresh = remote.run(&second, &longer).succeeds();
    assert_eq!(afresh.step("model")["updates_run"], 55);
    let fetched = remote.run(&third, &longer).succeeds();
    assert_eq!(fetched.statuses(), "data:cached model:cached score:cached");

    expire();
    remote.engine(&third, &["path", "data"]).fails(1, &["cannot be had"]);
    assert_eq!(remote.run(&third, &["-s", "data"]).succeeds().statuses(), "data:ran");
    remote.engine(&owner, &["push"]).succeeds();
    let continued = remote.run(&fourth, &["-o", "steps.model.train_steps=50"]).succeeds();
    assert_eq!(continued.step("model")["updates_run"], 10);
}

#[test]
fn a_value_is_taken_without_the_rest_of_its_result() {
    let source = sh(r#"echo '{"best": 3}' > choice.json; yes | head -c 100000 > large"#, json!({}));
    let steps =
        json!({"source": source, "user": scored(json!({"params": {"n": {"ref": "source", "key": "best"}}}))});
    let (remote, reader) = (folder(), colleague(&steps));
    remote.run(&colleague(&steps), &[]).succeeds();
    let run = remote.run(&reader, &[]).succeeds();
    assert_eq!(
        (run.statuses(), &run.step("source")["path"]),
        ("source:cached user:cached".into(), &Value::Null)
    );

    remote.set(&format!("objects/{}.0", Digest::of(b"{\"best\": 3}\n")), Some(b"{\"best\": 4}\n"));
    let reader = colleague(&steps);
    let run = remote.run(&reader, &[]).fails(0, &["is damaged"]);
    assert_eq!((run.statuses(), run.metrics("user")), ("source:ran user:cached".into(), json!({"n": 3})));
}

#[test]
fn the_first_result_of_a_nondeterministic_step_stands_until_it_is_forced() {
    let (remote, steps) = (folder(), json!({"dice": random(json!({}))}));
    let shared = || {
        let reader = colleague(&steps);
        remote.run(&reader, &[]).text("dice", "out")
    };
    let (first, other) = (shared(), colleague(&steps));
    other.run(&[]).succeeds();
    remote.engine(&other, &["push"]).succeeds();
    assert_eq!(shared(), first);
    assert_eq!(remote.run(&other, &["--force", "dice"]).text("dice", "out"), shared());
}

#[test]
fn a_run_keeps_the_result_that_it_left_behind_and_fetching_it_undoes_no_force() {
    // With the same files alone, the copy would be the very result that is to stay behind.
    let copy =
        sh(r#"cp "$ENGINE_INPUT_FROM/out" out; touch more"#, json!({"inputs": {"from": {"ref": "dice"}}}));
    let (remote, steps) = (folder(), json!({"dice": random(json!({})), "copy": copy}));
    let [first, forcer, bystander] = [(); 3].map(|()| colleague(&steps));
    let old = remote.run(&first, &[]).text("dice", "out");
    let fetch = |reader: &Sandbox| {
        let path = remote.engine(reader, &["path", "old/dice"]).succeeds().stdout;
        fs::read_to_string(format!("{}/out", path.trim())).unwrap()
    };
    for reader in [&forcer, &bystander] {
        assert_eq!(remote.run(reader, &["-n", "old"]).step("dice")["path"], Value::Null);
    }
    forcer.engine(&["verify", "old"]).fails(0, &["dice: not checked"]);

    let new = forcer.run(&["--force", "dice", "--remote", "unmounted/cache"]).fails(0, &["push --overwrite"]);
    let new = new.text("dice", "out");
    assert_eq!((fetch(&forcer), forcer.run(&[]).text("dice", "out")), (old.clone(), new.clone()));

    remote.engine(&forcer, &["push"]).fails(0, &["dice: the shared cache has another result"]);
    remote.engine(&forcer, &["push", "--overwrite"]).succeeds();
    assert_eq!((fetch(&bystander), remote.run(&bystander, &[]).text("copy", "out")), (old, new));
    remote.engine(&forcer, &["rm", "dice", "--force"]).fails(0, &["keeps its copy"]);
}

#[test]
fn an_uncacheable_step_shares_nothing_not_even_from_when_it_was_cached() {
    let (remote, sandbox) = (folder(), colleague(&json!({"dice": random(json!({}))})));
    sandbox.run(&[]).succeeds();
    sandbox.pipeline(json!({"dice": random(json!({"cache_results": false}))}));
    remote.run(&sandbox, &[]).succeeds();
    remote.engine(&sandbox, &["push"]).succeeds();
    assert_eq!(remote.list("keys").len() + remote.list("objects").len(), 0);
}

#[test]
fn a_large_result_shows_its_metrics_and_gives_a_value_without_being_fetched() {
    let source = sh(r#"echo '{"loss": 0.25}' > metrics.json; yes | head -c 2000000 > large"#, json!({}));
    let user = scored(json!({"params": {"n": {"ref": "source", "key": "loss"}}}));
    let (remote, steps) = (folder(), json!({"source": source, "user": user}));
    remote.run(&colleague(&steps), &["-s", "source"]).succeeds();
    let reader = colleague(&steps);
    let run = remote.run(&reader, &[]).succeeds();
    assert_eq!(
        (run.statuses(), run.metrics("user"), &run.step("source")["path"]),
        ("source:cached user:ran".into(), json!({"n": 0.25}), &Value::Null)
    );
    let ask = |command| reader.engine(&[command, "source", "--json"]).succeeds().json();
    assert_eq!(ask("compare")["rows"][0]["metrics"], json!({"loss": 0.25}));
    assert_eq!(ask("show")["metrics"], json!({"loss": 0.25}));
}

#[test]
fn a_damaged_result_that_does_not_repeat_never_reaches_a_step_under_its_old_key() {
    let (remote, reader) =
        (folder(), colleague(&json!({"dice": random(json!({})), "copy": copy_of("dice")})));
    remote.run(&colleague(&json!({"dice": random(json!({}))})), &[]).succeeds();
    remote.set(&format!("objects/{}", remote.list("objects")[0]), Some(b"junk"));
    remote.run(&reader, &[]).fails(1, &["gave other bytes", "run the pipeline again"]);
    let again = remote.run(&reader, &[]).succeeds();
    assert_eq!(
        (again.statuses(), again.text("copy", "out")),
        ("dice:cached copy:ran".into(), again.text("dice", "out"))
    );
}

#[test]
fn a_manifest_cannot_name_a_path_outside_its_folder() {
    let (remote, steps) = (folder(), json!({"only": sh("echo one > out", json!({}))}));
    remote.run(&colleague(&steps), &[]).succeeds();
    let key = format!("keys/{}", remote.list("keys")[0]);
    let mut record: Value = serde_json::from_slice(&without_trailer(remote.get(&key)).unwrap()).unwrap();
    for (name, is_folder) in [
        ("../../../../../outside", false),
        ("ABSOLUTE", false),
        ("ABSOLUTE", true),
        ("a//b", false),
        ("", false),
    ] {
        let reader = colleague(&steps);
        let name = name.replace("ABSOLUTE", reader.path("outside").to_str().unwrap());
        let manifest = match is_folder {
            true => Manifest { empty_folders: vec![name], files: Vec::new() },
            false => Manifest {
                files: vec![Entry { name, size: 4, blake3: Digest::of(b"one\n"), executable: false }],
                ..Manifest::default()
            },
        };
        remote.set(&format!("manifests/{}", manifest.digest()), Some(&manifest.to_bytes()));
        record[1]["result"] = json!(manifest.digest());
        remote.set(&key, Some((record.to_string() + &trailer(record.to_string().as_bytes())).as_bytes()));
        assert_eq!(remote.run(&reader, &[]).fails(0, &["outside its folder"]).statuses(), "only:ran");
        assert!(!reader.path("outside").exists());
    }
}

#[test]
fn a_folder_that_is_not_there_is_named_and_the_results_are_kept() {
    let sandbox = colleague(&chain());
    sandbox
        .run(&["--remote", "unmounted/cache"])
        .fails(0, &["there is no folder", "unmounted", "engine push"]);
    sandbox.engine(&["push", "--remote", "unmounted/cache"]).fails(1, &["there is no folder"]);
    sandbox.engine(&["push"]).fails(2, &["--remote"]);
    sandbox.engine(&["push", "--remote", "cache"]).fails(0, &["uploaded 3 results"]);
}

#[derive(serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
struct Diverges {
    deterministic: bool,
}

impl Config for Diverges {
    const NAME: &str = "diverges";
    const VERSION: Option<u32> = Some(1);
}

impl Step for Diverges {
    type Output = Files;

    fn deterministic(&self) -> bool {
        self.deterministic
    }

    fn run(&self, _: &Context) -> engine_core::Result<()> {
        Err(Error::new("it diverged").remembered())
    }
}

#[test]
fn a_remembered_failure_is_shared_only_if_its_step_is_deterministic() {
    for deterministic in [true, false] {
        let remote = folder();
        let sandbox = colleague(&json!({"model": {"type": "diverges", "deterministic": deterministic}}));
        let (mut registry, console) = (Registry::default(), Console::default());
        registry.step::<Diverges>();
        let (local, address) =
            (Workspace::open(&sandbox.path(".engine")).unwrap(), &remote.environment()[0].1);
        let workspace = engine_shared::attach(local, address, Default::default(), console.clone()).unwrap();
        let invocation = Invocation { pipeline: sandbox.path("pipeline.json"), ..Invocation::default() };
        let engine = Engine { registry, workspace, console };
        for is_remembered in [false, true] {
            let plan = engine.plan(&mut Source::open(&invocation).unwrap(), &[]).unwrap();
            let report = plan.run(&RunOptions::default(), &mut |_| ()).unwrap();
            assert_eq!(report.steps[0].error.as_ref().unwrap().contains("before"), is_remembered);
            assert_eq!(remote.list("keys").len(), usize::from(deterministic));
        }
        remote.engine(&sandbox, &["push", "--all", "--overwrite"]).succeeds();
        assert_eq!(remote.list("keys").len(), usize::from(deterministic));
    }
}
