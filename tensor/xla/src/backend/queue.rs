//! Updates that are one program each, gathered into calls.

use std::sync::Arc;

use engine_backend::{Handle, Position, Result, State, Step};

use super::Xla;
use super::parts::rules_of;
use super::results::Place;
use super::runs::Asked;
use crate::programs::{Blend, Form, Update, shapes_of};

/// Enough to keep a device busy while the host prepares, and few enough for Ctrl-C to act soon.
const CALLS_AHEAD: usize = 3;

#[derive(Default)]
pub struct Queue {
    call: Option<Call>,
    /// The most updates in a call so far.
    capacity: usize,
    /// The array that was last blended.
    average: Option<Handle>,
}

/// Updates that have not been started.
struct Call {
    form: Update,
    /// The weights, and then the moments.
    arrays: Vec<Handle>,
    dataset: Option<usize>,
    /// For each replica.
    words: Vec<Vec<f32>>,
    updates: Vec<Waiting>,
    /// Whether the last update has yet to be told how far to move the average.
    awaits_blend: bool,
}

struct Waiting {
    /// For its outputs, and for the norms of the parameters in `learned`.
    tickets: [u64; 2],
    learned: Vec<usize>,
    /// Those of each replica in turn.
    runs: Vec<Position>,
}

impl Queue {
    pub fn lookahead(&self) -> usize {
        CALLS_AHEAD * self.capacity.max(1)
    }
}

impl Xla {
    /// Adds an update whose runs are all alike. The call is started when it is full.
    pub(super) fn enqueue(&mut self, asked: Asked, state: &State, step: &Step, ticket: u64) -> Result<()> {
        let (first, (rules, constants)) = (&asked.runs[0][0], rules_of(step, &asked.program.updated)?);
        let (replicas, runs, moments) = (asked.runs.len(), asked.runs[0].len(), state.moments.len());
        let form = Update {
            feed: first.feed.clone(),
            replicas,
            runs,
            rules,
            moments,
            is_averaged: step.is_averaged,
        };
        let arrays = state.handles();
        let (capacity, dataset) = (form.capacity(), first.dataset);
        let has_room = |call: &Call| {
            call.updates.len() < capacity
                && (&call.form, &call.arrays, call.dataset) == (&form, &arrays, dataset)
        };
        if !self.queue.call.as_ref().is_some_and(has_room) {
            self.launch_queue()?;
            self.arrays.load(
                &self.devices,
                state.weights.borrow(),
                &asked.program.parameters,
                &form.others(),
            )?;
            self.queue.capacity = self.queue.capacity.max(capacity);
        }
        let call = self.queue.call.get_or_insert_with(|| {
            let words = (0..replicas).map(|_| Vec::with_capacity(capacity * form.row_words())).collect();
            Call { form, arrays, dataset, words, updates: Vec::new(), awaits_blend: false }
        });
        for (words, runs) in call.words.iter_mut().zip(&asked.runs) {
            words.push(0.0);
            words.extend(&constants);
            words.extend(if step.is_averaged { Blend::constants(0.0) } else { Vec::new() });
            runs.iter().for_each(|run| words.extend_from_slice(&run.words));
        }
        let (runs, learned) =
            (asked.runs.iter().flatten().map(|run| run.at).collect(), step.learned(&asked.program.updated));
        call.updates.push(Waiting { tickets: [asked.ticket, ticket], learned, runs });
        call.awaits_blend = step.is_averaged;
        self.launch_if_full()
    }

    /// Makes a blend a part of the last update, if that still waits for one.
    pub(super) fn blend_in_queue(&mut self, [average, weights]: [Handle; 2], share: f32) -> Result<bool> {
        let is_usual = *self.queue.average.get_or_insert(average) == average;
        let call = self
            .queue
            .call
            .as_mut()
            .filter(|call| is_usual && call.awaits_blend && call.arrays[0] == weights);
        let Some(call) = call else { return Ok(false) };
        let (start, constants) = (
            (call.updates.len() - 1) * call.form.row_words() + call.form.blend_start(),
            Blend::constants(share),
        );
        call.words.iter_mut().for_each(|words| words[start..][..constants.len()].copy_from_slice(&constants));
        call.awaits_blend = false;
        self.launch_if_full().map(|()| true)
    }

    fn launch_if_full(&mut self) -> Result<()> {
        let is_full = |call: &Call| !call.awaits_blend && call.updates.len() == call.form.capacity();
        if self.queue.call.as_ref().is_some_and(is_full) { self.launch_queue() } else { Ok(()) }
    }

    pub(super) fn launch_queue(&mut self) -> Result<()> {
        let Some(Call { form, arrays, dataset, mut words, updates, .. }) = self.queue.call.take() else {
            return Ok(());
        };
        let (program, capacity) = (form.feed.program.clone(), form.capacity());
        let (averaged, others, average) = (form.averaged(), form.others(), self.queue.average);
        self.tables.send(&mut self.devices)?;
        // Until there is an average, zeros stand in for it, which saves compiling the update twice.
        let mut extras = Vec::new();
        for (replica, words) in words.iter_mut().enumerate() {
            words.resize(capacity * form.row_words(), 0.0);
            words[0] = f32::from_bits(updates.len() as u32);
            let zeros = (form.is_averaged && average.is_none())
                .then(|| Form::Zeros(shapes_of(&program.parameters, &averaged)));
            let zeros =
                zeros.map_or(Ok(Vec::new()), |zeros| self.devices.run(&zeros, replica, Vec::new()))?;
            extras.push((zeros, self.devices.send_words(replica, words, &[capacity, form.row_words()])?));
        }
        let arguments = extras.iter().enumerate().map(|(replica, (zeros, words))| {
            let state = arrays.iter().flat_map(|&array| self.arrays.get(array, replica, &program.updated));
            let averages = average.into_iter().flat_map(|array| self.arrays.get(array, replica, &averaged));
            let donated = state.chain(averages).chain(zeros).chain([&self.halts[replica]]);
            let read = self.arrays.get(arrays[0], replica, &others).chain(self.tables.get(dataset, replica));
            Vec::from_iter(donated.chain(read).chain([words]))
        });
        let (arguments, runs, row) = (Vec::from_iter(arguments), form.runs, form.result_words());
        let all = self.devices.run_together(&Form::Update(form), &arguments)?;

        for (replica, mut results) in all.into_iter().enumerate() {
            let mut last = || results.pop().expect("an update has results and a halt");
            let download = Arc::new(self.devices.fetch(&last(), &[capacity, row])?);
            self.halts[replica] = last();
            let results = &mut results.into_iter();
            arrays
                .iter()
                .for_each(|&array| self.arrays.replace(array, replica, &program.updated, &mut *results));
            average
                .into_iter()
                .for_each(|array| self.arrays.replace(array, replica, &averaged, &mut *results));
            for (index, Waiting { tickets, learned, runs: positions }) in updates.iter().enumerate() {
                let place = |run: usize| Place {
                    download: download.clone(),
                    start: index * row + run * program.output_words(),
                };
                for (run, &at) in positions[replica * runs..][..runs].iter().enumerate() {
                    self.results.expect_run(tickets[0], (at, program.clone()), place(run), false);
                }
                if replica == 0 {
                    self.results.expect_norms(tickets[1], learned.clone(), place(runs));
                }
            }
        }
        Ok(())
    }
}
