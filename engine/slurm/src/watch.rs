//! Following jobs to their end: their states, their logs and what came of them.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use engine_core::Settled;

use crate::commands::{command, output};
use crate::folder::{JobName, Task};
use crate::queue::{self, Entry};
use crate::submit::Jobs;

/// How often to look for Ctrl-C.
const TICK: Duration = Duration::from_millis(250);
/// Each look is work for the cluster's controller and its file server, so they grow rarer as the jobs go on.
const LOOKS_PER_WAIT: u32 = 20;
const LONGEST_PAUSE: Duration = Duration::from_secs(15);

struct Watch<'a> {
    jobs: &'a Jobs,
    /// The tasks that have not ended, with the bytes of their logs that were shown.
    open: BTreeMap<&'a Task, u64>,
    /// The last that was seen of each task.
    entries: BTreeMap<Task, Entry>,
    /// The last that was said of each job.
    said: BTreeMap<&'a JobName, String>,
    is_cut_off: bool,
}

impl Jobs {
    /// Waits for all jobs, and returns what became of each step.
    ///
    /// If `interrupt` is set, it cancels those that no other call needs, and waits for no others.
    pub fn wait(&self, interrupt: &AtomicBool) -> BTreeMap<String, Settled> {
        let shown = |task: &Task| match task.job.submission == self.submission {
            true => 0,
            false => self.folder.log(task).metadata().map_or(0, |log| log.len()),
        };
        let tasks =
            self.steps.iter().map(|(_, task)| task).filter(|task| self.numbers.contains_key(&task.job));
        let open = tasks.map(|task| (task, shown(task))).collect();
        let mut watch =
            Watch { jobs: self, open, entries: BTreeMap::new(), said: BTreeMap::new(), is_cut_off: false };
        if !watch.open.is_empty() {
            self.console.line(
                "Ctrl-C cancels the jobs; if this process ends otherwise, the same command finds them again",
            );
        }

        let (mut since, mut next_look, mut is_cancelled) = (Instant::now(), Instant::now(), false);
        while !watch.open.is_empty() {
            std::thread::sleep(TICK);
            if interrupt.load(Relaxed) && !is_cancelled {
                (since, is_cancelled) = (Instant::now(), true);
                watch.give_up();
            } else if Instant::now() < next_look {
                continue;
            } else if is_cancelled {
                watch.cancel();
            }
            watch.look();
            next_look = Instant::now() + (since.elapsed() / LOOKS_PER_WAIT).clamp(TICK, LONGEST_PAUSE);
        }
        // A claim on tasks that have ended does no harm.
        let _ = self.folder.claim(self.call, &[]);
        let outcome = |task: &Task| {
            let was_to_run = self.numbers.contains_key(&task.job) && !is_cancelled;
            self.folder
                .receipt(task)
                .unwrap_or_else(|| if was_to_run { watch.loss(task) } else { Settled::skipped() })
        };
        self.steps.iter().map(|(step, task)| (step.name.clone(), outcome(task))).collect()
    }
}

impl Watch<'_> {
    fn look(&mut self) {
        let queue = queue::read();
        if let (Err(error), false) = (&queue, self.is_cut_off) {
            self.jobs.console.line(format_args!("cannot read the queue, and will keep trying: {error}"));
        }
        self.is_cut_off = queue.is_err();
        let Ok(mut queue) = queue else { return };
        for &task in self.open.keys() {
            match queue.remove_entry(task) {
                Some((task, entry)) => self.entries.insert(task, entry),
                None => self.entries.remove(task),
            };
        }
        self.show_logs();
        self.show_states();
        self.open.retain(|task, _| self.entries.get(task).is_some_and(|entry| !entry.has_ended()));
    }

    /// A line for each job of which there is something new to say.
    fn show_states(&mut self) {
        let open: BTreeSet<&JobName> = self.open.keys().map(|task| &task.job).collect();
        let mut lines = BTreeMap::new();
        for (step, task) in self.jobs.steps.iter().filter(|(_, task)| open.contains(&task.job)) {
            let condition = match self.entries.get(task) {
                Some(entry) if entry.state == "RUNNING" && task.index.is_none() => {
                    format!("running on {}", entry.nodes)
                }
                Some(entry) => entry.condition(),
                None => "gone from the queue".to_owned(),
            };
            let (_, counts) = lines.entry(&task.job).or_insert((step, BTreeMap::<_, usize>::new()));
            *counts.entry((condition, task.index.is_some())).or_default() += 1;
        }
        for (job, (step, counts)) in lines {
            let count = |((condition, is_array), count)| {
                if is_array { format!("{count} {condition}") } else { condition }
            };
            let counts = Vec::from_iter(counts.into_iter().map(count)).join(", ");
            let line = format!("{}: job {}: {counts}", step.step_name, self.jobs.numbers[job]);
            if self.said.insert(job, line.clone()).as_ref() != Some(&line) {
                self.jobs.console.line(line);
            }
        }
    }

    /// Prints the whole lines that were added to the logs of the tasks that have started.
    fn show_logs(&mut self) {
        let has_started = |entry: &Entry| entry.state != "PENDING" || entry.restarts > 0;
        for (task, shown) in
            self.open.iter_mut().filter(|(task, _)| self.entries.get(task).is_none_or(has_started))
        {
            let mut added = Vec::new();
            // NFS shows what other hosts have written only to a file that is opened anew. The log may not be there yet.
            let _ = File::open(self.jobs.folder.log(task)).and_then(|mut log| {
                log.seek(SeekFrom::Start(*shown)).and_then(|_| log.read_to_end(&mut added))
            });
            if let Some(end) = added.iter().rposition(|byte| *byte == b'\n') {
                self.jobs.console.line(String::from_utf8_lossy(&added[..end]));
                *shown += end as u64 + 1;
            }
        }
    }

    /// Lets go of the tasks that other calls need, and cancels the rest.
    fn give_up(&mut self) {
        let Jobs { folder, console, call, numbers, .. } = self.jobs;
        console.line("cancelling the jobs, and waiting while they save; a second Ctrl-C does not wait");
        // Nobody attaches to a job that is about to go. Trouble with the folder must not prevent cancelling.
        let _lock = folder.lock();
        let _ = folder.claim(*call, &[]);
        let claimed = folder.claimed_by_others(*call);
        let spared = self.open.extract_if(.., |task, _| claimed.contains(*task));
        let spared = Vec::from_iter(spared.map(|(task, _)| task.within(&numbers[&task.job])));
        if !spared.is_empty() {
            console
                .line(format_args!("another pipeline needs these jobs, so they go on: {}", spared.join(" ")));
        }
        self.cancel();
    }

    /// It is repeated until all have ended, as the controller may be busy and a job may just be requeueing itself.
    fn cancel(&self) {
        let live = self.open.keys().filter(|task| !self.entries.get(task).is_some_and(Entry::is_stopping));
        // Later jobs go first, or the end of an earlier one could let them start.
        let ids: Vec<_> = live.rev().map(|task| task.within(&self.jobs.numbers[&task.job])).collect();
        if !ids.is_empty()
            && let Err(error) = output(command("scancel").arg("--quiet").args(ids))
        {
            self.jobs.console.line(format_args!("some jobs are not cancelled yet: {error}"));
        }
    }

    /// The failure of a task that has left no receipt.
    fn loss(&self, task: &Task) -> Settled {
        let (id, log) = (task.within(&self.jobs.numbers[&task.job]), self.jobs.folder.log(task));
        let state =
            self.entries.get(task).map(|entry| format!(" as {}", entry.condition())).unwrap_or_default();
        let log = if log.exists() { format!("; its log is {}", log.display()) } else { String::new() };
        Settled::failed(format_args!("job {id} ended{state} without a result{log}"))
    }
}
