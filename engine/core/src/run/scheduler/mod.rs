//! Moves each node through its states. One thread decides; each running step has a thread of its own.
//!
//! ```text
//! waiting -> ready -> missing -> (held back) -> queued <-> locked out
//!              |         |                        |
//!              +------> ended <--------------- running
//! ```

mod supply;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::mpsc::{self, Sender};
use std::thread::{self, Scope};
use std::time::{Duration, Instant};

use engine_workspace::{Area, Depth, Digest, Lock, Offer, Run, Status};

use super::attempt::Attempt;
use super::resolve::{Resolved, resolve};
use super::resources::Machine;
use super::{Ending, Lookup, RunOptions, look_up};
use crate::{Error, Plan, Result, SharedWork};

/// How often to try the locks that another process holds.
const POLL: Duration = Duration::from_millis(10);
/// A step that waited longer than this asks the shared cache again before it starts.
const ASK_AGAIN_AFTER: Duration = Duration::from_secs(30);
/// How many ready nodes are looked up while clean-up is held off.
const BATCH: usize = 256;
const STACK: usize = 16 << 20;

struct Scheduler<'a> {
    plan: &'a Plan,
    run: &'a Run,
    options: &'a RunOptions,
    forced: &'a [bool],
    on_failure: &'a mut dyn FnMut(&Error),
    machine: Machine,
    followers: Vec<Vec<usize>>,
    /// How many of its needs each node still waits for.
    waiting: Vec<usize>,
    ready: Vec<usize>,
    /// Not in the workspace.
    missing: BTreeMap<usize, Resolved>,
    /// When the shared cache was last asked for each.
    asked: BTreeMap<usize, Instant>,
    /// The results that this run made, fetched or read whole.
    proven: BTreeSet<Digest>,
    /// The nodes that had ended with a result that then turned out bad.
    reopened: BTreeSet<usize>,
    /// Not cached, and waiting for their turn at shared work.
    held_back: BTreeMap<usize, Resolved>,
    /// Not cached, and waiting for cores.
    queued: BTreeMap<usize, Resolved>,
    /// Being computed by someone else.
    locked_out: BTreeMap<usize, Resolved>,
    told_of_lock: BTreeSet<usize>,
    shared_work: Vec<Option<SharedWork>>,
    /// The nodes that share each piece of work and have not ended, in their order.
    turns: BTreeMap<Digest, BTreeSet<(u64, usize)>>,
    endings: Vec<Option<Ending>>,
}

/// Runs the plan, and returns the ending of each node that is wanted.
pub(super) fn run(
    plan: &Plan,
    run: &Run,
    options: &RunOptions,
    forced: &[bool],
    on_failure: &mut dyn FnMut(&Error),
) -> Vec<Option<Ending>> {
    let nodes = &plan.nodes;
    let mut scheduler = Scheduler {
        plan,
        run,
        options,
        forced,
        on_failure,
        machine: Machine::new(options.jobs),
        followers: vec![Vec::new(); nodes.len()],
        waiting: nodes.iter().map(|node| node.needs.len()).collect(),
        ready: plan.wanted.iter().rev().copied().filter(|index| nodes[*index].needs.is_empty()).collect(),
        missing: BTreeMap::new(),
        asked: BTreeMap::new(),
        proven: BTreeSet::new(),
        reopened: BTreeSet::new(),
        held_back: BTreeMap::new(),
        queued: BTreeMap::new(),
        locked_out: BTreeMap::new(),
        told_of_lock: BTreeSet::new(),
        shared_work: vec![None; nodes.len()],
        turns: BTreeMap::new(),
        endings: nodes.iter().map(|_| None).collect(),
    };
    for &index in &plan.wanted {
        nodes[index].needs.iter().for_each(|need| scheduler.followers[*need].push(index));
        // The order only saves time, so a step that cannot name its work simply shares none.
        scheduler.shared_work[index] = nodes[index].instance.step.shared_work().ok().flatten();
        scheduler.take_turn(index);
    }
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
                self.consider_ready();
                self.settle_misses();
            }
            self.start_queued(scope, &sender);
            if !self.is_settled() {
                continue;
            }
            if self.machine.is_idle() && self.locked_out.is_empty() {
                // Whatever is still held back waits for a step that needs it.
                let Some((index, resolved)) = self.held_back.pop_first() else { return };
                self.queued.insert(index, resolved);
                continue;
            }
            let patience = if self.locked_out.is_empty() { Duration::MAX } else { POLL };
            for (index, ending) in receiver.recv_timeout(patience).into_iter().chain(receiver.try_iter()) {
                self.machine.release(index);
                self.end_here(index, ending);
            }
            self.queued.extend(std::mem::take(&mut self.locked_out));
        }
    }

    /// Whether each node that could move on now waits for cores, a lock or its turn.
    fn is_settled(&self) -> bool {
        self.ready.is_empty() && self.missing.is_empty()
    }

    fn consider_ready(&mut self) {
        let uses = self.run.uses();
        while !self.ready.is_empty() {
            uses.in_batch(|| {
                for _ in 0..BATCH {
                    let Some(index) = self.ready.pop() else { break };
                    self.consider(index);
                }
            });
        }
    }

    /// Ends a ready node if the workspace has its result, or it cannot run.
    fn consider(&mut self, index: usize) {
        let node = &self.plan.nodes[index];
        if self.options.is_interrupted() {
            return self.end(index, Ending::new(Status::Skipped, None));
        } else if self.waits_again(index) {
            return;
        } else if let Some(ending) = Ending::for_lack(node, &self.endings) {
            return self.end(index, ending);
        }
        // If the other process's result has turned out damaged, it is computed here after all.
        let elsewhere = self.options.settled.get(&node.name).filter(|_| !self.reopened.contains(&index));
        if let Some(ending) = elsewhere.and_then(|settled| settled.ending(node, self.run)) {
            return self.end(index, ending);
        }
        let resolved = match resolve(self.plan, node, &self.endings) {
            Ok(resolved) => resolved,
            // A value that it takes may come from a bad result.
            Err(_) if node.awaits_values() && node.needs.iter().any(|need| self.is_unproven(*need)) => {
                let is_supplied = self.supply(index, |_| true);
                return self.ready.extend(is_supplied.then_some(index));
            }
            Err(error) => return self.end(index, Ending::failed(None, error)),
        };
        let declared = self.run.use_entry(Area::Keys, resolved.key).map_err(Error::from);
        match declared.and_then(|_| self.look_up(index, &resolved)) {
            Ok(Lookup::Hit(ending)) => return self.end_here(index, *ending),
            Err(error) => return self.end(index, Ending::failed(Some(resolved.key), error)),
            Ok(Lookup::Damaged(why)) => {
                self.say(index, &format!("its stored result is damaged ({why}), so it runs again"))
            }
            Ok(Lookup::Miss) => {}
        }
        self.missing.insert(index, resolved);
    }

    /// Starts the queued nodes that fit, in order.
    fn start_queued<'scope>(&mut self, scope: &'scope Scope<'scope, '_>, sender: &Sender<(usize, Ending)>)
    where
        'a: 'scope,
    {
        let mut starting = Vec::new();
        while let Some(first) = self.queued.first_entry() {
            let node = &self.plan.nodes[*first.key()];
            let demand = self.machine.demand(first.get().instance(node));
            if !self.machine.fits(demand) {
                break;
            }
            let (index, resolved) = first.remove_entry();
            if self.asked.get(&index).is_some_and(|asked| asked.elapsed() > ASK_AGAIN_AFTER) {
                self.asked.remove(&index);
                self.missing.insert(index, resolved);
                break;
            }
            match self.claim(index, &resolved) {
                Ok(Claim::Granted(lock)) => {
                    starting.push((index, resolved, lock, self.machine.admit(index, demand)))
                }
                Ok(Claim::Ended(ending)) => self.end_here(index, *ending),
                Ok(Claim::LockedOut) => drop(self.locked_out.insert(index, resolved)),
                Err(error) => self.end(index, Ending::failed(Some(resolved.key), error)),
            }
        }
        // Cores that are handed out are not taken back, so none go while a ready step may want them.
        if self.is_settled() {
            self.machine.share_out(&starting.iter().map(|(index, ..)| *index).collect::<Vec<_>>());
        }
        for (index, resolved, lock, cores) in starting {
            let (plan, run, options, sender) = (self.plan, self.run, self.options, sender.clone());
            let attempt = Attempt {
                plan,
                run,
                options,
                node: &plan.nodes[index],
                resolved,
                cores,
                is_forced: self.forced[index] && !options.is_requeued,
            };
            let work = move || {
                let ending = attempt.run();
                drop(lock);
                let _ = sender.send((index, ending));
            };
            if let Err(error) = thread::Builder::new().stack_size(STACK).spawn_scoped(scope, work) {
                self.machine.release(index);
                self.end(index, Ending::failed(None, Error::from(error).context("cannot start a thread")));
            }
        }
    }

    fn claim(&mut self, index: usize, resolved: &Resolved) -> Result<Claim> {
        if self.options.is_interrupted() {
            return Ok(Claim::Ended(Box::new(Ending::new(Status::Skipped, Some(resolved.key)))));
        }
        let Some(lock) = self.run.try_lock(resolved.key)? else {
            if self.told_of_lock.insert(index) {
                self.say(index, "the same step is already running; waiting for its result");
            }
            return Ok(Claim::LockedOut);
        };
        // Someone may have finished it since the first look.
        Ok(match self.look_up(index, resolved)? {
            Lookup::Hit(ending) => Claim::Ended(ending),
            Lookup::Miss | Lookup::Damaged(_) => Claim::Granted(lock),
        })
    }

    fn may_be_cached(&self, index: usize, resolved: &Resolved) -> bool {
        !self.forced[index] && resolved.instance(&self.plan.nodes[index]).cacheable()
    }

    fn look_up(&self, index: usize, resolved: &Resolved) -> Result<Lookup> {
        if !self.may_be_cached(index, resolved) {
            return Ok(Lookup::Miss);
        }
        let depth = if self.reopened.contains(&index) { Depth::Content } else { Depth::Stamps };
        look_up(self.run.workspace(), resolved.key, depth, |result| {
            Ok(self.run.use_entry(Area::Results, result).map(drop)?)
        })
    }

    /// Ends a node that ran or was looked up in the workspace, and offers its outcome to the shared cache.
    fn end_here(&mut self, index: usize, ending: Ending) {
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
        self.end(index, ending);
    }

    fn end(&mut self, index: usize, ending: Ending) {
        let node = &self.plan.nodes[index];
        match ending.error.clone() {
            Some(error) if error.is_interrupted() => self.say(index, "interrupted"),
            Some(error) => {
                let error = if error.0.field.is_empty() { error } else { node.blame(error) };
                (self.on_failure)(&error.context(format!("step `{}` failed", node.name)));
            }
            None => {}
        }
        self.endings[index] = Some(ending);
        for follower in std::mem::take(&mut self.followers[index]).into_iter().rev() {
            self.waiting[follower] -= 1;
            if self.waiting[follower] == 0 {
                self.ready.push(follower);
            }
        }
        if let Some(shared) = self.shared_work[index] {
            self.turns.entry(shared.work).or_default().remove(&(shared.order, index));
            let next = self.next_turn(shared).and_then(|next| self.held_back.remove_entry(&next));
            self.queued.extend(next);
        }
    }

    fn take_turn(&mut self, index: usize) {
        if let Some(shared) = self.shared_work[index] {
            self.turns.entry(shared.work).or_default().insert((shared.order, index));
        }
    }

    fn next_turn(&self, shared: SharedWork) -> Option<usize> {
        self.turns[&shared.work].first().map(|(_, index)| *index)
    }

    fn say(&self, index: usize, text: &str) {
        self.plan.engine.console.line(format_args!("{}: {text}", self.plan.nodes[index].name));
    }
}

/// The answer to a queued node that asks for its key.
enum Claim {
    Granted(Lock),
    LockedOut,
    Ended(Box<Ending>),
}
