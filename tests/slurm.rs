//! `--executor slurm` on the cluster that `.ci/services` starts. `.ci/cluster` runs these.

use std::fs::{self, File};
use std::process::{Child, Command};

use serde_json::{Value, json};

use crate::models::fixtures::with;
use crate::sandbox::{Call, Sandbox, wait_until};
use crate::scripts::{copy_of, gated, random, sh};
use crate::training::resuming::checkpoints;
use crate::training::{table, train, with_table};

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
    start_until(sandbox, &mut submit(sandbox, &[]), words)
}

fn start_until(sandbox: &Sandbox, command: &mut Command, words: &str) -> Child {
    let mut child = command.stderr(File::create(sandbox.path("said")).unwrap()).spawn().unwrap();
    wait_until(words, || {
        let (has_ended, said) = (child.try_wait().unwrap().is_some(), said(sandbox));
        assert!(said.contains(words) || !has_ended, "it never said `{words}`: {said}");
        said.contains(words)
    });
    child
}

/// A `PATH` on which `program` is a `script`, which may call the real one.
fn wrap(sandbox: &Sandbox, program: &str, script: &str) -> String {
    let file = format!("bin/{program}");
    sandbox.write(&file, format!("#!/bin/sh\nPATH=${{PATH#*:}}\n{script}\n"));
    Call::of(&mut sandbox.program("chmod", &["+x", &file])).succeeds();
    format!("{}:{}", sandbox.path("bin").display(), std::env::var("PATH").unwrap())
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

/// Training that goes on until it is stopped, unless `changes` give it a length.
fn long_training(changes: Value) -> Value {
    let model = json!({"type": "mlp", "hidden": [64, 64], "dropout": 0.1});
    with(
        train(json!({"model": model, "train_steps": 100_000_000, "checkpoint_every": {"seconds": 0.2}})),
        changes,
    )
}

fn press_ctrl_c(sandbox: &Sandbox, submitter: Child) -> Call {
    Call::of(&mut sandbox.program("sh", &["-c", &format!("kill -INT {}", submitter.id())])).succeeds();
    Call::wait(submitter).fails(130, &[])
}

/// Waits until training has continued for the `nth` time, and has got further.
fn await_restart(sandbox: &Sandbox, nth: usize) {
    wait_until("it continues", || said(sandbox).matches("continuing from").count() == nth);
    await_progress(sandbox);
}

/// Cancels endless training, and asserts that it has saved the state that an unbroken run reaches.
fn assert_cancels_with_sound_state(sandbox: &Sandbox, submitter: Child) {
    press_ctrl_c(sandbox, submitter);
    assert_eq!(queue(sandbox, &job(sandbox, "model"), "State"), "CANCELLED");
    let said = said(sandbox);
    let saved = said.rsplit("saved after update ").next().unwrap().split(';').next().unwrap();
    let length = format!("steps.model.train_steps={}", saved.parse::<u64>().unwrap() + 1);
    let [resumed, unbroken] =
        [".engine", "local"].map(|workspace| sandbox.run(&["-w", workspace, "-o", &length]).succeeds());
    assert_eq!(resumed.step("model")["updates_run"], 1, "{said}");
    assert_eq!(resumed.digest("model"), unbroken.digest("model"));
}

/// Waits until training has saved once more.
fn await_progress(sandbox: &Sandbox) {
    let newest = || checkpoints(&sandbox.path(".engine/checkpoints")).pop();
    let before = newest();
    wait_until("a checkpoint is written", || newest() > before);
}

fn gate(sandbox: &Sandbox) -> Value {
    gated(&sandbox.path(""), "touch out", json!({}))
}

#[test]
#[ignore = "needs Slurm"]
fn a_sweep_survives_its_submitter_and_a_requeue() {
    let sandbox = with_table();
    let sweep = json!({
        "lr_scheduler": "cosine",
        "checkpoint_every": 100,
        "sweep": {"train_steps": [50, 60_000]},
        "step_resources": {"cpu_count": 1, "memory": "300MiB", "time": "30"},
    });
    let steps = json!({
        "data": table("kind"),
        "model": long_training(sweep),
        "score": {"type": "eval", "model": {"ref": "model"}, "dataset": {"ref": "data"}, "split": "test"},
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
    await_progress(&sandbox);
    slurm(&sandbox, "scontrol", &["requeue", &format!("{model}_1")]);
    wait_until("the best is chosen", || queue(&sandbox, &best, "State") == "COMPLETED");
    assert_eq!(queue(&sandbox, &format!("{model}_1"), "RestartCnt"), "1");
    let log = sandbox.pipeline(steps).engine(&["logs", "model[train_steps=60000]"]).succeeds().stdout;
    assert!(log.contains("saved after update") && log.contains("continuing from"), "{log}");

    let submitter = submit_until(&sandbox, "attached to the jobs of 1 step");
    sandbox.write("go", "");
    let call = Call::wait(submitter).succeeds();
    assert!(!said(&sandbox).contains("submitted as"), "{}", said(&sandbox));
    assert_eq!(call.statuses().matches(":cached").count(), 6);
    assert_eq!(call.step("gate")["status"], "ran");
    assert_eq!(fs::read_to_string(sandbox.path("started")).unwrap(), "x\n");
    let local = sandbox.run(&["-w", "local"]).succeeds();
    for step in local.json()["steps"].as_object().unwrap().keys() {
        assert_eq!(call.digest(step), local.digest(step), "{step}");
    }
}

#[test]
#[ignore = "needs Slurm"]
fn training_that_is_warned_of_its_time_limit_or_preempted_saves_and_goes_on() {
    let sandbox = with_table();
    // It alone is in the partition `spare`, which a job in `urgent` takes over.
    let resources = json!({"step_resources": {"sbatch": ["--partition=spare"]}});
    sandbox.pipeline(json!({"data": table("kind"), "model": long_training(resources)}));
    // The job sees the state that a slow node leaves it in after a signal.
    let script = r#"[ "$SLURM_JOB_ID" ] || exec squeue "$@"; all=$(squeue "$@") && echo "$all" | sed s/RUNNING/SIGNALING/"#;
    let path = wrap(&sandbox, "squeue", script);
    let submitter = start_until(&sandbox, submit(&sandbox, &[]).env("PATH", path), "Ctrl-C cancels");
    let model = job(&sandbox, "model");
    await_progress(&sandbox);
    // Slurm looks at time limits only twice a minute, so this sends what it would.
    slurm(&sandbox, "scancel", &["--batch", "--signal=TERM", &model]);
    await_restart(&sandbox, 1);
    slurm(&sandbox, "sbatch", &["--partition=urgent", "--exclusive", "--output=/dev/null", "--wrap=true"]);
    await_restart(&sandbox, 2);
    assert_eq!(queue(&sandbox, &model, "State:|,RestartCnt:|"), "RUNNING|2|");
    assert_cancels_with_sound_state(&sandbox, submitter);
    let said = said(&sandbox);
    assert_eq!(said.matches("saved after").count(), 3, "{said}");
    assert!(said.contains("requeued and pending") && said.contains("running on third"), "{said}");
}

#[test]
#[ignore = "needs Slurm and Python"]
fn a_python_step_that_is_warned_of_its_time_limit_goes_on_from_its_checkpoint() {
    let sandbox = Sandbox::new();
    let code = r#"
import os, pathlib, time
def count():
    saved = pathlib.Path(os.environ["ENGINE_CHECKPOINTS"], "count")
    if saved.exists():
        return {"count": int(saved.read_text())}
    saved.write_text("1")
    try:
        print("counting")
        time.sleep(600)
    finally:
        saved.write_text("2")
"#;
    sandbox.write("long.py", code).pipeline(json!({"long": {"type": "python", "function": "long.py:count"}}));
    let python = crate::sandbox::python().get_program().to_owned();
    let submitter =
        start_until(&sandbox, submit(&sandbox, &[]).env("ENGINE_PYTHON", python), "long: counting");
    slurm(&sandbox, "scancel", &["--batch", "--signal=TERM", &job(&sandbox, "long")]);
    assert_eq!(Call::wait(submitter).succeeds().metrics("long")["count"], 2);
    assert_eq!(queue(&sandbox, &job(&sandbox, "long"), "RestartCnt"), "1");
}

#[cfg(feature = "mpi")]
#[test]
#[ignore = "needs Slurm and Open MPI"]
fn training_on_two_nodes_is_requeued_and_gives_the_same_bytes() {
    let sandbox = with_table();
    let spread = json!({"shards": 4, "step_resources": {"nodes": 2}});
    sandbox.pipeline(json!({"data": table("kind"), "model": long_training(spread)}));
    let mut command = submit(&sandbox, &[]);
    command.envs([
        ("OMPI_MCA_pml", "ob1"),
        ("OMPI_MCA_btl", "self,tcp"),
        ("OMPI_MCA_btl_tcp_if_include", "lo"),
    ]);
    // As in the shell of an interactive job, whose one rank the new job must not take for its own.
    command.envs([("SLURM_JOB_ID", "1"), ("PMI_RANK", "0"), ("PMI_SIZE", "1")]);
    // As some sites set it for everyone.
    command.env("SLURM_EXPORT_ENV", "NONE");
    let submitter = start_until(&sandbox, &mut command, "Ctrl-C cancels");
    await_progress(&sandbox);
    slurm(&sandbox, "scancel", &["--signal=TERM", &job(&sandbox, "model")]);
    await_restart(&sandbox, 1);
    assert_cancels_with_sound_state(&sandbox, submitter);
    let said = said(&sandbox);
    assert!(said.contains("running on first,second") && said.contains("trained on 2 ranks"), "{said}");
}

#[test]
#[ignore = "needs Slurm"]
fn ctrl_c_cancels_the_jobs_though_the_controller_is_busy_at_first() {
    let sandbox = Sandbox::new();
    sandbox.pipeline(json!({"gate": gate(&sandbox), "after": copy_of("gate")}));
    let path =
        wrap(&sandbox, "scancel", r#"mkdir asked 2>/dev/null && echo busy >&2 && exit 1; scancel "$@""#);
    let submitter = start_until(&sandbox, submit(&sandbox, &[]).env("PATH", path), "gate: running");
    assert_eq!(press_ctrl_c(&sandbox, submitter).statuses(), "gate:skipped after:skipped");
    assert!(said(&sandbox).contains("not cancelled yet: busy"), "{}", said(&sandbox));
    ["gate", "after"]
        .iter()
        .for_each(|step| assert_eq!(queue(&sandbox, &job(&sandbox, step), "State"), "CANCELLED"));
}

#[test]
#[ignore = "needs Slurm"]
fn ctrl_c_spares_a_job_until_no_pipeline_needs_it() {
    let sandbox = Sandbox::new();
    let held = with(sh("touch out", json!({})), json!({"step_resources": {"sbatch": ["--hold"]}}));
    let other = sh("true", json!({"inputs": {"from": {"ref": "held"}}}));
    sandbox.pipeline(json!({"held": held, "one": copy_of("held"), "other": other}));
    let start = |step| start_until(&sandbox, &mut submit(&sandbox, &["-s", step]), "Ctrl-C cancels");
    // Its jobs are still wanted when the process has gone.
    let mut first = start("one");
    first.kill().and_then(|()| first.wait()).unwrap();
    let [held, one] = ["held", "one"].map(|step| job(&sandbox, step));

    let second = start("other");
    let jobs = [held, one, job(&sandbox, "other")];
    let states = || jobs.each_ref().map(|job| queue(&sandbox, job, "State"));
    press_ctrl_c(&sandbox, second);
    assert!(said(&sandbox).contains(&format!("so they go on: {}\n", jobs[0])), "{}", said(&sandbox));
    assert_eq!(states(), ["PENDING", "PENDING", "CANCELLED"]);
    press_ctrl_c(&sandbox, start("one"));
    assert_eq!(states(), ["CANCELLED"; 3]);
}

#[test]
#[ignore = "needs Slurm"]
fn training_that_cannot_save_at_its_time_limit_fails_and_is_not_requeued() {
    let sandbox = with_table();
    let model = long_training(json!({"checkpoint_every": 100_000_000}));
    sandbox.pipeline(json!({"data": table("kind"), "model": model}));
    // A short run makes the folder in which the long one would save.
    sandbox.run(&["-o", "steps.model.train_steps=1"]).succeeds();
    let submitter = submit_until(&sandbox, "updates, ETA");
    let states = fs::read_dir(sandbox.path(".engine/states")).unwrap().next().unwrap().unwrap().path();
    fs::remove_dir_all(&states).and_then(|()| fs::write(&states, "in the way")).unwrap();
    let model = job(&sandbox, "model");
    slurm(&sandbox, "scancel", &["--batch", "--signal=TERM", &model]);
    wait_until("the job has ended", || queue(&sandbox, &model, "State") == "FAILED");
    assert_eq!(Call::wait(submitter).fails(1, &[]).statuses(), "data:cached model:failed");
    let said = said(&sandbox);
    assert!(said.contains("ran out of time, and") && !said.contains("going back"), "{said}");
}

#[test]
#[ignore = "needs Slurm"]
fn a_cancelled_job_that_is_still_stopping_is_submitted_again() {
    let sandbox = Sandbox::new();
    let script =
        r#"trap '' TERM; touch "$HERE/started"; until [ -e "$HERE/go" ]; do sleep 0.1; done; touch out"#;
    sandbox.pipeline(json!({"stubborn": sh(script, json!({"env": {"HERE": sandbox.path("")}}))}));
    let mut first = submit_until(&sandbox, "Ctrl-C cancels");
    first.kill().and_then(|()| first.wait()).unwrap();
    wait_until("it has started", || sandbox.path("started").exists());
    slurm(&sandbox, "scancel", &[&job(&sandbox, "stubborn")]);
    let second = submit_until(&sandbox, "stubborn: submitted as job");
    sandbox.write("go", "");
    assert_eq!(Call::wait(second).succeeds().statuses(), "stubborn:ran");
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
fn a_run_does_not_take_a_result_that_was_made_from_one_since_replaced() {
    let sandbox = Sandbox::new();
    let inputs = json!({"inputs": {"from": {"ref": "dice"}}});
    let copy = gated(&sandbox.path(""), r#"cat "$ENGINE_INPUT_FROM/out" >out"#, inputs);
    sandbox.pipeline(json!({"dice": random(json!({})), "copy": copy})).run(&["-s", "dice"]).succeeds();
    let submitter = submit_until(&sandbox, "Ctrl-C cancels");
    wait_until("it has started", || sandbox.path("started").exists());
    sandbox.run(&["-s", "dice", "--force", "dice"]).succeeds();
    sandbox.write("go", "");
    assert_eq!(Call::wait(submitter).fails(1, &[]).statuses(), "dice:cached copy:failed");
    let again = Call::of(&mut submit(&sandbox, &[])).succeeds();
    assert_eq!(again.text("copy", "out"), again.text("dice", "out"));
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

/// A submission that can find no commands but those that the test has [wrapped](wrap).
fn submit_without_slurm(sandbox: &Sandbox) -> Command {
    let mut command = sandbox.command(&["run", "--executor", "slurm"]);
    command.env("PATH", sandbox.path("bin"));
    command
}

#[test]
fn without_slurm_it_says_so() {
    let sandbox = with_table();
    sandbox.pipeline(json!({"data": table("kind")}));
    Call::of(&mut submit_without_slurm(&sandbox)).fails(1, &["`squeue` is not on the PATH"]);
}

#[test]
fn jobs_go_only_to_a_cluster_whose_queue_is_read() {
    let sandbox = with_table();
    let data = with(table("kind"), json!({"step_resources": {"sbatch": ["-M", "far"]}}));
    sandbox.pipeline(json!({"data": data}));
    wrap(&sandbox, "squeue", r#"echo "$SLURM_CLUSTERS" >asked"#);
    let on = |clusters| Call::of(submit_without_slurm(&sandbox).env("SBATCH_CLUSTERS", clusters));
    on("far,near").fails(1, &["one cluster, not to `far,near`"]);
    on("far").fails(1, &["`data` cannot pass `-M`", "set SLURM_CLUSTERS"]);
    assert_eq!(fs::read_to_string(sandbox.path("asked")).unwrap(), "far\n");
}
