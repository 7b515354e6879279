//! Jobs that are done in the background, by threads that exist only while there are any.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Condvar, Mutex};
use std::thread;
use std::time::Duration;

const THREADS: usize = 16;
/// How often a wait looks at its flag.
const POLL: Duration = Duration::from_millis(50);

type Job = Box<dyn FnOnce() + Send>;

#[derive(Default)]
pub(crate) struct Queue {
    state: Mutex<State>,
    idle: Condvar,
}

#[derive(Default)]
struct State {
    jobs: VecDeque<Job>,
    threads: usize,
}

/// Counts a thread out when it ends, even by a panic.
struct Worker(Arc<Queue>);

impl Queue {
    pub fn push(self: &Arc<Self>, job: impl FnOnce() + Send + 'static) {
        let mut state = self.state.lock().unwrap();
        state.jobs.push_back(Box::new(job));
        if state.threads < THREADS {
            state.threads += 1;
            drop(state);
            let worker = Worker(self.clone());
            let _ = thread::Builder::new().spawn(move || worker.work());
        }
    }

    /// Waits until all jobs are done, or `stop` is set.
    pub fn wait(&self, stop: &AtomicBool) {
        while !stop.load(Relaxed) {
            let state = self.state.lock().unwrap();
            let (mut state, waited) =
                self.idle.wait_timeout_while(state, POLL, |state| state.threads > 0).unwrap();
            if waited.timed_out() {
                continue;
            }
            // A job may have come just as the last thread was leaving.
            let Some(job) = state.jobs.pop_front() else { return };
            drop(state);
            job();
        }
    }
}

impl Worker {
    fn work(self) {
        std::iter::from_fn(|| self.0.state.lock().unwrap().jobs.pop_front()).for_each(|job| job());
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.0.state.lock().unwrap().threads -= 1;
        self.0.idle.notify_all();
    }
}
