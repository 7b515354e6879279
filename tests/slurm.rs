//! `--executor slurm` on the cluster that `.ci/services` starts. `.ci/cluster` runs these.

use std::fs::{self, File};
use std::process::{Child, Command};

use serde_json::{Value, json};

use crate::models::fixtures::with;
use crate::sandbox::{Call, Sandbox, wait_until};
use crate::scripts::{copy_of, gated, sh};
use crate::training::resuming::checkpoints;
use crate::training::{table, train, with_table};

/// Long enough to be caught in the middle, with a checkpoint every few updates.
const UPDATES: u64 = 10_000;

/// A program that talks to the test's cluster, and to no other.
fn on_cluster(mut command: Command) -> Command {
    command.env("SLURM_CONF", std::env::var_os("SLURM_CONF").expect("run it under .ci/services"));
    command
}

fn slurm(sandbox: &Sandbox, program: &str, arguments: &[&str]) -> String {
    Call::of(&mut on_cluster(sandbox.program(program, arguments))).succeeds().stdout
}

fn submit(sandbox: &Sandbox, arguments: &[&str]) -> Command {
    let mut command = on_cluster(sandbox.command(&["run", "pipeline.json", "--json", "--executor", "slurm"]));
    command.args(arguments);
    command
}

/// Starts submitting, and waits until it has said `words`.
fn submit_until(sandbox: &Sandbox, words: &str) -> Child {
    let child = submit(sandbox, &[]).stderr(File::create(sandbox.path("said")).unwrap()).spawn().unwrap();
    wait_until(words, || said(sandbox).contains(words));
    child
}

fn said(sandbox: &Sandbox) -> String {
    fs::read_to_string(sandbox.path("said")).unwrap()
}

/// The number of the job that was submitted for a step.
fn job(sandbox: &Sandbox, step: &str) -> String {
    let said = said(sandbox);
    let (_, rest) =
        said.split_once(&format!("{step}: submitted as job ")).unwrap_or_else(|| panic!("{said}"));
    rest.chars().take_while(char::is_ascii_digit).collect()
}

fn queue(sandbox: &Sandbox, job: &str, format: &str) -> String {
    slurm(sandbox, "squeue", &["--noheader", "--states=all", "--jobs", job, "--Format", format]).trim().into()
}

fn long_training(changes: Value) -> Value {
    let model = json!({"type": "mlp", "hidden": [64, 64], "dropout": 0.1});
    let fields =
        json!({"model": model, "train_steps": UPDATES, "lr_scheduler": "cosine", "checkpoint_every": 100});
    with(train(fields), changes)
}

/// Waits until training has saved once more.
fn await_progress(sandbox: &Sandbox) {
    let newest = || checkpoints(&sandbox.path(".engine/checkpoints")).pop();
    let before = newest();
    wait_until("a checkpoint is written", || newest() > before);
}

/// Asserts that a local run in another workspace gives these steps the same bytes.
#[track_caller]
fn assert_as_local(sandbox: &Sandbox, call: &Call) {
    let local = sandbox.run(&["-w", "local"]).succeeds();
    for step in local.json()["steps"].as_object().unwrap().keys() {
        let [ours, theirs] =
            [call, &local].map(|call| call.result(step).parent().unwrap().file_name().unwrap().to_owned());
        assert_eq!(ours, theirs, "{step}");
    }
}

fn gate(sandbox: &Sandbox) -> Value {
    gated(&sandbox.path(""), "touch out", json!({}))
}

#[test]
#[ignore = "needs Slurm"]
fn a_sweep_survives_its_submitter_and_a_requeue() {
    let sandbox = with_table();
    let sweep = json!({"sweep": {"seed": [1, 2]}, "step_resources": {"cpu_count": 1, "memory": "300MiB", "time": "30"}});
    let steps = json!({
        "data": table("kind"),
        "model": long_training(sweep),
        "score": {"type": "eval", "model": {"ref": "model"}, "dataset": {"ref": "data"}},
        "best": {"type": "select_best", "from": {"ref": "score"}, "metric": "accuracy"},
        "gate": gate(&sandbox),
    });
    let mut submitter = submit_until(sandbox.pipeline(steps.clone()), "Ctrl-C cancels");
    submitter.kill().and_then(|()| submitter.wait()).unwrap();
    let [model, score, best] = ["model", "score", "best"].map(|step| job(&sandbox, step));
    assert!(said(&sandbox).contains(&format!("job {model}, an array of 2")));
    assert_eq!(queue(&sandbox, &format!("{model}_1"), "MinMemory:|,TimeLimit:|"), "300M|30:00|");
    assert!(queue(&sandbox, &score, "Dependency:|").contains(&format!("aftercorr:{model}")));

    // The jobs hold the pipeline that was submitted.
    sandbox.write("pipeline.json", "being edited");
    let saving = || fs::read_dir(sandbox.path(".engine/checkpoints")).map_or(0, Iterator::count);
    wait_until("both models have a checkpoint", || saving() == 2);
    slurm(&sandbox, "scontrol", &["requeue", &format!("{model}_1")]);
    wait_until("the best is chosen", || queue(&sandbox, &best, "State") == "COMPLETED");
    assert_eq!(queue(&sandbox, &format!("{model}_1"), "RestartCnt"), "1");
    let log = sandbox.pipeline(steps).engine(&["logs", "model[seed=2]"]).succeeds().stdout;
    assert!(log.contains("saved after update") && log.contains("continuing from"), "{log}");

    let submitter = submit_until(&sandbox, "attached to the jobs of 1 step");
    sandbox.write("go", "");
    let call = Call::wait(submitter).succeeds();
    assert!(!said(&sandbox).contains("submitted as"), "{}", said(&sandbox));
    assert_eq!(call.statuses().matches(":cached").count(), 6);
    assert_eq!(call.step("gate")["status"], "ran");
    assert_eq!(fs::read_to_string(sandbox.path("started")).unwrap(), "x\n");
    assert_as_local(&sandbox, &call);
}

#[test]
#[ignore = "needs Slurm"]
fn training_that_is_warned_of_its_time_limit_or_preempted_saves_and_goes_on() {
    let sandbox = with_table();
    // It alone is in the partition `spare`, which a job in `urgent` takes over.
    let resources = json!({"step_resources": {"sbatch": ["--partition=spare"]}});
    sandbox.pipeline(json!({"data": table("kind"), "model": long_training(resources)}));
    let submitter = submit_until(&sandbox, "Ctrl-C cancels");
    let model = job(&sandbox, "model");
    await_progress(&sandbox);
    // Slurm looks at time limits only twice a minute, so this sends what it would.
    slurm(&sandbox, "scancel", &["--batch", "--signal=TERM", &model]);
    wait_until("it continues", || said(&sandbox).contains("continuing from"));
    await_progress(&sandbox);
    slurm(&sandbox, "sbatch", &["--partition=urgent", "--exclusive", "--output=/dev/null", "--wrap=true"]);

    let (call, said) = (Call::wait(submitter), said(&sandbox));
    assert_eq!(["saved after", "continuing from"].map(|words| said.matches(words).count()), [2, 2], "{said}");
    assert!(said.contains("requeued and pending") && said.contains("running on third"), "{said}");
    assert_eq!(queue(&sandbox, &model, "State:|,RestartCnt:|"), "COMPLETED|2|");
    assert!(call.step("model")["updates_run"].as_u64().unwrap() < UPDATES);
    assert_as_local(&sandbox, &call.succeeds());
}

#[cfg(feature = "mpi")]
#[test]
#[ignore = "needs Slurm and Open MPI"]
fn training_on_two_nodes_is_requeued_and_gives_the_same_bytes() {
    let sandbox = with_table();
    let spread = json!({"shards": 4, "train_steps": UPDATES / 4, "step_resources": {"nodes": 2}});
    sandbox.pipeline(json!({"data": table("kind"), "model": long_training(spread)}));
    let mut command = submit(&sandbox, &[]);
    command.envs([
        ("OMPI_MCA_pml", "ob1"),
        ("OMPI_MCA_btl", "self,tcp"),
        ("OMPI_MCA_btl_tcp_if_include", "lo"),
    ]);
    let submitter = command.stderr(File::create(sandbox.path("said")).unwrap()).spawn().unwrap();
    await_progress(&sandbox);
    slurm(&sandbox, "scancel", &["--signal=TERM", &job(&sandbox, "model")]);

    let (call, said) = (Call::wait(submitter), said(&sandbox));
    for words in ["running on first,second", "trained on 2 ranks", "saved after", "continuing from"] {
        assert!(said.contains(words), "no {words:?} in:\n{said}");
    }
    assert_as_local(&sandbox, &call.succeeds());
}

#[test]
#[ignore = "needs Slurm"]
fn ctrl_c_cancels_the_jobs() {
    let sandbox = Sandbox::new();
    let submitter = submit_until(
        sandbox.pipeline(json!({"gate": gate(&sandbox), "after": copy_of("gate")})),
        "gate: running",
    );
    Call::of(&mut sandbox.program("sh", &["-c", &format!("kill -INT {}", submitter.id())])).succeeds();
    assert_eq!(Call::wait(submitter).fails(130, &[]).statuses(), "gate:skipped after:skipped");
    ["gate", "after"]
        .iter()
        .for_each(|step| assert_eq!(queue(&sandbox, &job(&sandbox, step), "State"), "CANCELLED"));
}

#[test]
#[ignore = "needs Slurm"]
fn a_job_that_is_refused_or_fails_takes_only_what_needs_it_and_text_stays_text() {
    const ODD: &str = "it's $(touch x) %j";
    let sandbox = Sandbox::new();
    let scored = r#"echo "$ENGINE_PARAMS" | tee -a "$HERE/started" metrics.json >out; ! grep -q 1 out"#;
    let points = json!({"env": {"HERE": sandbox.path("")}, "params": {"loss": 0}, "sweep": {"params.loss": [1, 2, 3]}});
    sandbox.pipeline(json!({
        "huge": sh("true", json!({"step_resources": {"memory": "1TB"}})),
        "after_huge": copy_of("huge"),
        "point": sh(scored, points),
        "after_point": copy_of("point"),
        "best": {"type": "select_best", "from": {"ref": "point"}, "metric": "loss"},
        "words": sh(r#"printf %s "$WORDS" >out"#, json!({})),
        "show": {"type": "print", "input": {"ref": "best"}},
    }));
    let call = Call::of(&mut submit(&sandbox, &["-w", ODD, "-o", &format!("steps.words.env.WORDS={ODD}")]));
    let call = call.fails(1, &["Slurm refused", "Memory specification can not be satisfied"]);
    assert_eq!((call.text("words", "out").as_str(), call.metrics("best")["loss"].as_f64()), (ODD, Some(2.0)));
    let statuses = call.statuses();
    let statuses: Vec<_> = statuses.split(' ').map(|step| step.rsplit(':').next().unwrap()).collect();
    assert_eq!(
        statuses.join(" "),
        "failed skipped failed ran ran skipped ran ran ran ran ran",
        "{}",
        call.stderr
    );
    assert!(!call.stderr.contains("show: submitted") && !sandbox.path("x").exists());
    assert_eq!(fs::read_to_string(sandbox.path("started")).unwrap().lines().count(), 3);
}

#[test]
#[ignore = "needs Slurm"]
fn a_job_whose_input_has_changed_fails() {
    let sandbox = with_table();
    let data = with(table("kind"), json!({"step_resources": {"sbatch": ["--hold"]}}));
    let submitter = submit_until(sandbox.pipeline(json!({"data": data})), "pending (JobHeld");
    sandbox.write("table.csv", "a,kind\n1,low\n");
    slurm(&sandbox, "scontrol", &["release", &job(&sandbox, "data")]);
    assert_eq!(Call::wait(submitter).fails(1, &[]).statuses(), "data:failed");
    assert!(said(&sandbox).contains("has changed since it was submitted"), "{}", said(&sandbox));
}

#[test]
fn without_slurm_it_says_so() {
    let sandbox = with_table();
    let mut command = sandbox.pipeline(json!({"data": table("kind")})).command(&[
        "run",
        "pipeline.json",
        "--executor",
        "slurm",
    ]);
    Call::of(command.env("PATH", sandbox.path(""))).fails(1, &["`squeue` is not on the PATH"]);
}
