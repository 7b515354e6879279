//! SIGKILL at random moments.

use std::fs;
use std::time::Instant;

use engine_train::nn::Key;
use engine_workspace::durable::remove;

use super::*;
use crate::sandbox::wait_until;

const REMOTE: [&str; 2] = ["--remote", "cache"];

/// What the process is doing when it is killed.
#[derive(Clone, Copy, Debug)]
pub enum Work {
    /// The dataset is there, so nearly all of the time goes into updates and checkpoints.
    Training,
    /// A step that writes many files at once.
    Storing,
    /// Of all runs but a named one.
    Cleaning,
    Uploading,
    Downloading,
}

impl Work {
    pub const ALL: [Work; 5] =
        [Work::Training, Work::Storing, Work::Cleaning, Work::Uploading, Work::Downloading];

    /// The calls that come before, and the one that is killed.
    fn calls(self) -> (&'static [&'static str], &'static str) {
        match self {
            Work::Training => (&["run -s data -s files"], "run"),
            Work::Storing => (&["run -s score"], "run"),
            Work::Cleaning => (
                &["run -n kept", "run -o steps.model.seed=1", "run -o steps.data.seed=2"],
                "gc --older-than 0s",
            ),
            Work::Uploading => (&["run"], "push --remote cache"),
            Work::Downloading => (&["run -w other --remote cache", "run -s data"], "pull --remote cache"),
        }
    }

    /// Kills it `kills` times, each in a fresh workspace, and checks what a rerun then gives.
    pub fn survives(self, kills: u64) {
        let (sandbox, (before, victim)) = (project(), self.calls());
        let command = |call: &str| sandbox.command(&call.split(' ').collect::<Vec<_>>());
        let unbroken = digests(&sandbox.run(&["-w", "unbroken"]).succeeds());
        before.iter().for_each(|call| drop(Call::of(&mut command(call)).succeeds()));
        copy(&sandbox.path(".engine"), &sandbox.path("before"));
        let started = Instant::now();
        Call::of(&mut command(victim)).succeeds();
        let (mut span, mut killed) = (started.elapsed(), 0);
        for trial in 0.. {
            copy(&sandbox.path("before"), &sandbox.path(".engine"));
            if matches!(self, Work::Uploading) {
                remove(&sandbox.path("cache")).unwrap();
            }
            let mut process = command(victim).spawn().unwrap();
            let moment = span.mul_f64(Key::new(self as u64).below(trial, 1000) as f64 / 1000.0);
            std::thread::sleep(moment);
            process.kill().unwrap();
            // The span follows the machine's speed, so that about one process in ten has already ended.
            if Call::wait(process).code.is_some() {
                span = span.mul_f64(0.7);
                continue;
            }
            span = span.mul_f64(1.04);
            println!("{self:?}, killed after {moment:?}");
            self.check(&sandbox, &unbroken);
            killed += 1;
            if killed == kills {
                break;
            }
        }
    }

    fn check(self, sandbox: &Sandbox, unbroken: &Digests) {
        sandbox.engine(&["verify"]).succeeds();
        let shares = matches!(self, Work::Uploading | Work::Downloading);
        let rerun = sandbox.run(if shares { &REMOTE } else { &[] }).succeeds();
        assert!(!rerun.stderr.contains("damaged"), "{rerun:?}");
        assert!(
            matches!(self, Work::Training | Work::Storing) || !rerun.statuses().contains(":ran"),
            "{rerun:?}"
        );
        assert_eq!(&digests(&rerun), unbroken);
        sandbox.engine(&["verify"]).succeeds();
        if matches!(self, Work::Uploading) {
            remove(&sandbox.path("reader")).unwrap();
            let pulled = sandbox.engine(&["pull", "-w", "reader", "--json", REMOTE[0], REMOTE[1]]).succeeds();
            assert_eq!(&digests(&pulled), unbroken);
        }
    }
}

#[test]
fn a_rerun_after_a_kill_gives_the_same_bytes() {
    Work::ALL.into_iter().for_each(|work| work.survives(3));
}

#[test]
fn programs_end_with_an_engine_that_is_killed() {
    let sandbox = Sandbox::new();
    let fifo = sandbox.path("fifo");
    assert!(Command::new("mkfifo").arg(&fifo).status().unwrap().success());
    // The grandchild holds the pipe open for as long as it lives.
    let script = r#"(exec 3> "$FIFO"; echo up; exec sleep 1000) & wait"#;
    let mut run = sandbox.pipeline(json!({"a": sh(script, json!({"env": {"FIFO": fifo}}))})).start(&[]);
    let pipe = fs::File::open(&fifo).unwrap();
    wait_until("the engine logs it", || fs::read_dir(sandbox.path(".engine/logs")).unwrap().count() > 0);
    run.kill().and_then(|()| run.wait()).unwrap();
    let reader = std::thread::spawn(|| std::io::read_to_string(pipe));
    wait_until("the grandchild ends", || reader.is_finished());
}
