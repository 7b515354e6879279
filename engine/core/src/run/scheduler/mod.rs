//! Moves each node through its [states](State). One thread decides; each running step has a thread of its own.
//!
//! ```text
//! Waiting -> Ready -> Missing -> (HeldBack) -> Queued <-> LockedOut
//!              |         |                       |
//!              +-------> Ended <------------- Running
//! ```
//!
//! The modules [`ready`], [`missing`] and [`queued`] each choose the next state of a node in theirs, and
//! [`Scheduler::enter`] puts it there. The way back is for a result that turns out bad as it is about to be
//! read: its node is Ready again, and the reader is Waiting.

mod missing;
mod queued;
mod ready;
mod supply;
mod turns;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::mpsc::{self, Receiver};
use std::thread::{self, Scope};
use std::time::{Duration, Instant};

use engine_workspace::{Digest, Lock, Offer, Run, Status};

use super::RunOptions;
use super::attempt::Attempt;
use super::ending::Ending;
use super::resolve::Resolved;
use super::resources::Machine;
use crate::{Error, Plan};
use turns::Turns;

/// How often to try the locks that another process holds.
const POLL: Duration = Duration::from_millis(10);

enum State {
    /// Some of its needs may not have ended.
    Waiting,
    /// It can be looked up.
    Ready,
    /// The workspace lacks its result.
    Missing(Resolved),
    /// It has to run, after a step that it shares work with.
    HeldBack(Resolved),
    /// It has to run, once there are cores and memory for it.
    Queued(Resolved),
    /// Someone else is computing it.
    LockedOut(Resolved),
    Running(Resolved, Lock),
    Ended(Ending),
}

struct Scheduler<'a> {
    plan: &'a Plan,
    run: &'a Run,
    options: &'a RunOptions,
    forced: &'a [bool],
    on_failure: &'a mut dyn FnMut(&Error),
    machine: Machine,
    turns: Turns,

    /// For each node, how many needs it waits for, and which nodes wait for it.
    waiting: Vec<usize>,
    followers: Vec<Vec<usize>>,
    /// The last goes first.
    ready: Vec<usize>,
    missing: BTreeMap<usize, Resolved>,
    held_back: BTreeMap<usize, Resolved>,
    queued: BTreeMap<usize, Resolved>,
    locked_out: BTreeMap<usize, Resolved>,
    /// The running nodes that have no thread yet.
    starting: Vec<(usize, Attempt<'a>, Lock)>,
    endings: Vec<Option<Ending>>,

    /// When the shared cache last answered for each node.
    asked: BTreeMap<usize, Instant>,
    /// The results that this run made, fetched or read whole.
    proven: BTreeSet<Digest>,
    /// The nodes that had ended with a result that then turned out bad.
    reopened: BTreeSet<usize>,
    told_of_lock: BTreeSet<usize>,
}

/// Runs the plan, and returns the ending of each node that is wanted.
pub(super) fn run(
    plan: &Plan,
    run: &Run,
    options: &RunOptions,
    forced: &[bool],
    on_failure: &mut dyn FnMut(&Error),
) -> Vec<Option<Ending>> {
    let mut scheduler = Scheduler {
        plan,
        run,
        options,
        forced,
        on_failure,
        machine: Machine::new(options.jobs),
        turns: Turns::new(plan),
        waiting: vec![0; plan.nodes.len()],
        followers: vec![Vec::new(); plan.nodes.len()],
        ready: Vec::new(),
        missing: BTreeMap::new(),
        held_back: BTreeMap::new(),
        queued: BTreeMap::new(),
        locked_out: BTreeMap::new(),
        starting: Vec::new(),
        endings: plan.nodes.iter().map(|_| None).collect(),
        asked: BTreeMap::new(),
        proven: BTreeSet::new(),
        reopened: BTreeSet::new(),
        told_of_lock: BTreeSet::new(),
    };
    plan.wanted.iter().rev().for_each(|&index| scheduler.enter(index, State::Waiting));
    thread::scope(|scope| scheduler.drive(scope));
    scheduler.endings
}

impl<'a> Scheduler<'a> {
    fn drive<'scope>(&mut self, scope: &'scope Scope<'scope, '_>)
    where
        'a: 'scope,
    {
        let (sender, receiver) = mpsc::channel();
        loop {
            while !self.is_settled() {
                self.move_ready();
                self.move_missing();
            }
            self.move_queued();
            self.start_threads(scope, &sender);
            if !self.is_settled() {
                continue;
            } else if !self.machine.is_idle() || !self.locked_out.is_empty() {
                self.move_running(&receiver);
            } else if let Some((index, resolved)) = self.held_back.pop_first() {
                // Its turn comes after a step that needs it.
                self.enter(index, State::Queued(resolved));
            } else {
                return;
            }
        }
    }

    /// Whether each node that could move on now waits for cores, a lock or its turn.
    fn is_settled(&self) -> bool {
        self.ready.is_empty() && self.missing.is_empty()
    }

    /// Sleeps until a step ends, or it is time to try the locks again.
    fn move_running(&mut self, endings: &Receiver<(usize, Ending)>) {
        let patience = if self.locked_out.is_empty() { Duration::MAX } else { POLL };
        for (index, ending) in endings.recv_timeout(patience).into_iter().chain(endings.try_iter()) {
            self.machine.release(index);
            let ended = self.ended_here(index, ending);
            self.enter(index, ended);
        }
        for (index, resolved) in std::mem::take(&mut self.locked_out) {
            self.enter(index, State::Queued(resolved));
        }
    }

    /// Puts a node that has left its last state into the next.
    fn enter(&mut self, index: usize, state: State) {
        let (plan, run, options) = (self.plan, self.run, self.options);
        let node = &plan.nodes[index];
        match state {
            State::Waiting => {
                for &need in node.needs.iter().filter(|need| self.endings[**need].is_none()) {
                    self.followers[need].push(index);
                    self.waiting[index] += 1;
                }
                if self.waiting[index] == 0 {
                    self.enter(index, State::Ready);
                }
            }
            State::Ready => self.ready.push(index),
            State::Missing(resolved) => _ = self.missing.insert(index, resolved),
            State::HeldBack(resolved) => _ = self.held_back.insert(index, resolved),
            State::Queued(resolved) => _ = self.queued.insert(index, resolved),
            State::LockedOut(resolved) => {
                if self.told_of_lock.insert(index) {
                    self.say(index, "the same step is already running; waiting for its result");
                }
                self.locked_out.insert(index, resolved);
            }
            State::Running(resolved, lock) => {
                let cores = self.machine.admit(index, resolved.instance(node));
                let is_forced = self.forced[index] && !options.is_requeued;
                self.starting.push((
                    index,
                    Attempt { plan, run, options, node, resolved, cores, is_forced },
                    lock,
                ));
            }
            State::Ended(ending) => {
                ending.error.iter().for_each(|error| self.report(index, error.clone()));
                self.endings[index] = Some(ending);
                for follower in std::mem::take(&mut self.followers[index]) {
                    self.waiting[follower] -= 1;
                    if self.waiting[follower] == 0 {
                        self.enter(follower, State::Ready);
                    }
                }
                let next = self.turns.leave(index).and_then(|next| self.held_back.remove_entry(&next));
                if let Some((next, resolved)) = next {
                    self.enter(next, State::Queued(resolved));
                }
            }
        }
    }

    /// The end of a node that ran or was looked up in the workspace. The shared cache is offered its outcome.
    fn ended_here(&mut self, index: usize, ending: Ending) -> State {
        if let (Some(key), Some(stored)) = (ending.key, &ending.stored) {
            if ending.status == Status::Ran || self.reopened.contains(&index) {
                self.proven.insert(stored.digest);
            }
            let only_reads = self.options.pull_only || self.options.compare_only;
            // The key of an uncacheable step can still lead to a result from when it was cached.
            let is_shared = !only_reads && self.plan.nodes[index].instance.cacheable();
            if let Some(cache) = self.run.workspace().shared().filter(|_| is_shared) {
                let offer = if self.forced[index] { Offer::Replace } else { Offer::IfAbsent };
                cache.offer(&self.plan.nodes[index].name, key, offer);
            }
        }
        State::Ended(ending)
    }

    fn report(&mut self, index: usize, error: Error) {
        let node = &self.plan.nodes[index];
        if error.is_interrupted() {
            return self.say(index, "interrupted");
        }
        let error = if error.0.field.is_empty() { error } else { node.blame(error) };
        (self.on_failure)(&error.context(format!("step `{}` failed", node.name)));
    }

    fn say(&self, index: usize, text: &str) {
        self.plan.engine.console.line(format_args!("{}: {text}", self.plan.nodes[index].name));
    }
}
