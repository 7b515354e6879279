//! A fork-join team whose round trip costs well under a microsecond.
//!
//! An update forks dozens of times, so waiting threads spin first. On a busy machine that would starve
//! the threads they wait for, so they soon yield and then sleep, and the leader runs any part whose
//! worker has not picked it up.

use std::any::Any;
use std::cell::Cell;
use std::marker::PhantomData;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicU8};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use crate::disjoint::Shared;
use crate::{InstructionSet, LANES};

/// A part must outweigh the fork and the cache lines that cross cores: about 4 µs of vector work.
const LEAST_WORK_PER_PART: usize = 200_000;
const SPINS: usize = 200;
const YIELD_FOR: Duration = Duration::from_millis(2);
const LEADER_NAP: Duration = Duration::from_micros(50);

const IDLE: u8 = 0;
const OFFERED: u8 = 1;
const TAKEN: u8 = 2;
const DISMISSED: u8 = 3;

type Task<'a> = &'a (dyn Fn(usize) + Sync);

#[derive(Default)]
#[repr(align(128))]
struct Mailbox {
    state: AtomicU8,
    /// Points at a `Task` on the leader's stack while the state is `OFFERED` or `TAKEN`.
    task: AtomicPtr<()>,
    panic: Mutex<Option<Box<dyn Any + Send>>>,
}

struct Worker {
    mailbox: Arc<Mailbox>,
    thread: JoinHandle<()>,
}

/// The calling thread and its workers, with the instruction set that they run kernels in.
pub struct Team {
    instruction_set: InstructionSet,
    workers: Vec<Worker>,
    /// A team has one leader, and a task cannot capture the team that runs it.
    not_sync: PhantomData<Cell<()>>,
}

impl Team {
    /// A team of `threads`, counting the caller. If the system refuses more threads, the team is smaller.
    pub fn new(instruction_set: InstructionSet, threads: usize) -> Self {
        let hire = |part| {
            let mailbox = Arc::new(Mailbox::default());
            let theirs = Arc::clone(&mailbox);
            let thread = thread::Builder::new().name("engine-team".into()).spawn(move || work(&theirs, part));
            Some(Worker { mailbox, thread: thread.ok()? })
        };
        Self { instruction_set, workers: (1..threads).map_while(hire).collect(), not_sync: PhantomData }
    }

    /// The caller alone. It costs nothing to make.
    pub fn solo(instruction_set: InstructionSet) -> Self {
        Self::new(instruction_set, 1)
    }

    /// The number of threads, counting the caller.
    pub fn threads(&self) -> usize {
        self.workers.len() + 1
    }

    /// The instruction set that kernels run in.
    pub fn instruction_set(&self) -> InstructionSet {
        self.instruction_set
    }

    /// How many threads are worth waking for `work`, counted in multiply-adds of a matrix product.
    pub fn parts_for(&self, work: usize) -> usize {
        (work / LEAST_WORK_PER_PART).clamp(1, self.threads())
    }

    /// Calls `task` once with each of `0..parts`, side by side, and returns when all have.
    pub fn run(&self, parts: usize, task: Task) {
        if parts == 1 {
            return task(0);
        }
        let workers = &self.workers[..self.workers.len().min(parts.saturating_sub(1))];
        for Worker { mailbox, thread } in workers {
            mailbox.task.store((&raw const task).cast_mut().cast(), Relaxed);
            mailbox.state.store(OFFERED, Release);
            thread.thread().unpark();
        }
        let mut outcome = catch_unwind(AssertUnwindSafe(|| {
            (0..parts).filter(|part| !(1..=workers.len()).contains(part)).for_each(task);
            for (index, worker) in workers.iter().enumerate() {
                if worker.mailbox.state.compare_exchange(OFFERED, IDLE, Relaxed, Relaxed).is_ok() {
                    task(index + 1);
                }
            }
        }));
        for Worker { mailbox, .. } in workers {
            wait_until(|| mailbox.state.load(Acquire) == IDLE, || thread::sleep(LEADER_NAP));
            if let Some(panic) = mailbox.panic.lock().expect("nothing panics under this lock").take() {
                outcome = Err(panic);
            }
        }
        outcome.unwrap_or_else(|panic| resume_unwind(panic));
    }

    /// Shares out `rows` among as many threads as `work` deserves, counted in multiply-adds of a
    /// matrix product. Each output is `rows` equal pieces; `task` gets a range of rows and their pieces.
    pub fn split<const N: usize>(
        &self,
        rows: usize,
        work: usize,
        outputs: [&mut [f32]; N],
        task: impl Fn(Range<usize>, [&mut [f32]; N]) + Sync,
    ) {
        // Rows may be single numbers; whole vectors keep threads off each other's cache lines.
        let unit = if outputs.first().is_some_and(|output| output.len() == rows) { LANES } else { 1 };
        let units = rows.div_ceil(unit);
        let parts = self.parts_for(work).min(units);
        let outputs = outputs.map(Shared::new);
        self.run(parts, &|part| {
            // In the smallest kernels, divisions would show.
            let units = if parts == 1 { 0..units } else { share(units, parts, part) };
            let mine = units.start * unit..rows.min(units.end * unit);
            let pieces = outputs.each_ref().map(|output| {
                let width = || output.len() / rows;
                let range =
                    if parts == 1 { 0..output.len() } else { mine.start * width()..mine.end * width() };
                // SAFETY: different parts have different rows.
                unsafe { output.part(range) }
            });
            task(mine, pieces);
        });
    }
}

/// The `part`-th of `parts` nearly equal ranges that cover `0..len`.
pub fn share(len: usize, parts: usize, part: usize) -> Range<usize> {
    part * len / parts..(part + 1) * len / parts
}

fn work(mailbox: &Mailbox, part: usize) {
    loop {
        wait_until(|| mailbox.state.load(Relaxed) != IDLE, thread::park);
        match mailbox.state.compare_exchange(OFFERED, TAKEN, Acquire, Relaxed) {
            Ok(_) => {
                // SAFETY: the leader stays in `run`, which keeps the task alive, until we are idle again.
                let task = unsafe { *mailbox.task.load(Relaxed).cast::<Task>() };
                if let Err(panic) = catch_unwind(AssertUnwindSafe(|| task(part))) {
                    *mailbox.panic.lock().expect("nothing panics under this lock") = Some(panic);
                }
                mailbox.state.store(IDLE, Release);
            }
            Err(DISMISSED) => return,
            Err(_) => {}
        }
    }
}

fn wait_until(ready: impl Fn() -> bool, sleep: impl Fn()) {
    let mut since = None;
    loop {
        for _ in 0..SPINS {
            if ready() {
                return;
            }
            std::hint::spin_loop();
        }
        if since.get_or_insert_with(Instant::now).elapsed() < YIELD_FOR {
            thread::yield_now()
        } else {
            sleep()
        }
    }
}

impl Drop for Team {
    fn drop(&mut self) {
        for Worker { mailbox, thread } in self.workers.drain(..) {
            mailbox.state.store(DISMISSED, Release);
            thread.thread().unpark();
            thread.join().expect("workers catch their panics");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_row_is_visited_once_with_far_more_threads_than_cores() {
        let team = Team::new(InstructionSet::best(), 16);
        let mut visits = vec![0.0; 37 * 3];
        for _ in 0..500 {
            team.split(37, usize::MAX, [&mut visits], |rows, [visits]| {
                assert_eq!(visits.len(), rows.len() * 3);
                visits.iter_mut().for_each(|count| *count += 1.0);
            });
        }
        assert_eq!(visits, vec![500.0; 37 * 3]);
    }

    #[test]
    fn a_panic_reaches_the_leader_and_the_team_works_on() {
        let team = Team::new(InstructionSet::best(), 3);
        for failing in 0..3 {
            assert!(
                catch_unwind(AssertUnwindSafe(|| team.run(3, &|part| assert_ne!(part, failing)))).is_err()
            );
        }
        let calls = AtomicU8::new(0);
        team.run(5, &|part| _ = calls.fetch_add(1 << part, Relaxed));
        assert_eq!(calls.into_inner(), 0b11111);
    }
}
