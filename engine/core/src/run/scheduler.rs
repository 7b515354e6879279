//! Moves each node through its states. One thread decides; each running step has a thread of its own.
//!
//! ```text
//! waiting -> ready -> (held back) -> queued <-> locked out
//!              |                       |
//!              +------> ended <---- running
//! ```

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, Sender};
use std::thread::{self, Scope};
use std::time::Duration;

use engine_workspace::{Area, Digest, Lock, Run, Status};

use super::attempt::Attempt;
use super::resolve::{Resolved, resolve};
use super::resources::Machine;
use super::{Ending, Lookup, RunOptions, look_up};
use crate::{Error, Plan, Result, SharedWork};

/// How often to try the locks that another process holds.
const POLL: Duration = Duration::from_millis(10);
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
        if let Ok(Some(shared)) = nodes[index].instance.step.shared_work() {
            scheduler.shared_work[index] = Some(shared);
            scheduler.turns.entry(shared.work).or_default().insert((shared.order, index));
        }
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
            while let Some(index) = self.ready.pop() {
                self.consider(index);
            }
            self.start_queued(scope, &sender);
            if !self.ready.is_empty() {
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
                self.end(index, ending);
            }
            self.queued.extend(std::mem::take(&mut self.locked_out));
        }
    }

    /// Ends a ready node if nothing has to run for it, and else lines it up.
    fn consider(&mut self, index: usize) {
        let node = &self.plan.nodes[index];
        if self.options.interrupt.load(Relaxed) {
            return self.end(index, Ending::new(Status::Skipped, None));
        } else if let Some(ending) = Ending::for_lack(node, &self.endings) {
            return self.end(index, ending);
        }
        let resolved = match resolve(self.plan, node, &self.endings) {
            Ok(resolved) => resolved,
            Err(error) => return self.end(index, Ending::failed(None, error)),
        };
        let declared = self.run.use_entry(Area::Keys, resolved.key).map_err(Error::from);
        match declared.and_then(|_| self.look_up(index, &resolved)) {
            Ok(Lookup::Hit(ending)) => return self.end(index, *ending),
            Err(error) => return self.end(index, Ending::failed(Some(resolved.key), error)),
            Ok(Lookup::Damaged(why)) => {
                self.say(index, &format!("its stored result is damaged ({why}), so it runs again"))
            }
            Ok(Lookup::Miss) => {}
        }
        let has_turn = self.shared_work[index].is_none_or(|shared| self.next_turn(shared) == Some(index));
        if has_turn { &mut self.queued } else { &mut self.held_back }.insert(index, resolved);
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
            match self.claim(index, &resolved) {
                Ok(Claim::Granted(lock)) => {
                    starting.push((index, resolved, lock, self.machine.admit(index, demand)))
                }
                Ok(Claim::Ended(ending)) => self.end(index, *ending),
                Ok(Claim::LockedOut) => drop(self.locked_out.insert(index, resolved)),
                Err(error) => self.end(index, Ending::failed(Some(resolved.key), error)),
            }
        }
        // Cores that are handed out are not taken back, so none go while a ready step may want them.
        if self.ready.is_empty() {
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
                is_forced: self.forced[index],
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
        if self.options.interrupt.load(Relaxed) {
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

    fn look_up(&self, index: usize, resolved: &Resolved) -> Result<Lookup> {
        if self.forced[index] || !resolved.instance(&self.plan.nodes[index]).cacheable() {
            return Ok(Lookup::Miss);
        }
        look_up(self.run.workspace(), resolved.key, |result| {
            Ok(self.run.use_entry(Area::Results, result).map(drop)?)
        })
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
