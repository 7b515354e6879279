//! Whole updates as one program: forward, backward, all-reduce, clipping, the optimizer and the average.
//!
//! `(donated weights, moments, averages and halt; other weights, tables, words) -> (those donated, results)`
//!
//! The words and the results have a row for each update. A row of words is the number of updates in the call, the
//! constants of the rules and of the average, and each run's words. A row of results is each run's outputs, and then
//! the squares of each gradient.

use engine_backend::Result;

use super::{Blend, Feed, Rules, borrowed, donated, joined, place, shapes_of, words};
use crate::hlo::{Module, Tensor};

/// Above this many multiply-adds, an update takes longer than the host needs to start one.
const MOST_WORK_TO_BATCH: usize = 1 << 29;
const MOST_UPDATES: usize = 64;
const MOST_WORDS: usize = 1 << 22;

#[derive(Clone, PartialEq)]
pub struct Update {
    pub feed: Feed,
    pub replicas: usize,
    /// On each replica.
    pub runs: usize,
    pub rules: Rules,
    pub moments: usize,
    pub is_averaged: bool,
}

impl Update {
    /// The most updates in one call. However many there are, the same code runs, and so gives the same bytes.
    pub fn capacity(&self) -> usize {
        let program = &self.feed.program;
        let words = self.runs * (program.inputs_len + program.output_words());
        let is_small = program.work.saturating_mul(self.runs) <= MOST_WORK_TO_BATCH;
        if is_small { (MOST_WORDS / words).clamp(1, MOST_UPDATES) } else { 1 }
    }

    /// Where the constants of the average start in a row of words.
    pub fn blend_start(&self) -> usize {
        1 + self.rules.words
    }

    fn runs_start(&self) -> usize {
        self.blend_start() + if self.is_averaged { Blend::words() } else { 0 }
    }

    pub fn row_words(&self) -> usize {
        self.runs_start() + self.runs * self.feed.words()
    }

    pub fn result_words(&self) -> usize {
        self.runs * self.feed.program.output_words() + self.rules.measured()
    }

    /// The positions of the parameters that have an average. One that this update leaves may have moved before.
    pub fn averaged(&self) -> Vec<usize> {
        (0..self.feed.program.parameters.len()).filter(|_| self.is_averaged).collect()
    }

    /// The positions of the weights that it only reads.
    pub fn others(&self) -> Vec<usize> {
        let program = &self.feed.program;
        let mut read = if self.is_averaged { self.averaged() } else { program.read().to_vec() };
        read.retain(|at| program.updated.binary_search(at).is_err());
        read
    }

    pub(super) fn write<'m>(&self, module: &'m Module) -> Result<Vec<Tensor<'m>>> {
        let (program, capacity) = (&self.feed.program, self.capacity());
        let shapes = |positions: &[usize]| shapes_of(&program.parameters, positions);
        let state = [
            vec![shapes(&program.updated); 1 + self.moments].concat(),
            shapes(&self.averaged()),
            vec![words(&[])],
        ];
        let (state, mut weights) = (donated(module, &state.concat()), vec![None; program.parameters.len()]);
        place(&mut weights, &self.others(), &borrowed(module, &shapes(&self.others())));
        let tables = borrowed(module, &self.feed.tables());
        let rows = module.argument(words(&[capacity, self.row_words()]));

        let results = words(&[capacity, self.result_words()]);
        if capacity == 1 {
            let (next, found) = self.one(&state, weights, &tables, rows.flatten())?;
            return Ok([next, vec![found.reshape(&results.axes)]].concat());
        }
        module.repeat(
            rows.flatten().at(0),
            &[state, vec![module.zeros(&results)]].concat(),
            |index, carried| {
                let (results, state) = carried.split_last().expect("the results are carried");
                let (next, found) = self.one(state, weights, &tables, rows.row(index))?;
                Ok([next, vec![results.with_rows(index, found)]].concat())
            },
        )
    }

    /// The next state, and a row of results.
    fn one<'m>(
        &self,
        state: &[Tensor<'m>],
        mut weights: Vec<Option<Tensor<'m>>>,
        tables: &[Tensor<'m>],
        row: Tensor<'m>,
    ) -> Result<(Vec<Tensor<'m>>, Tensor<'m>)> {
        let (updated, (is_halted, mut state)) =
            (&self.feed.program.updated, state.split_last().expect("it has a halt"));
        let mut arrays = vec![Vec::new()];
        arrays.extend((0..=self.moments).filter_map(|_| Some(state.split_off(..updated.len())?.to_vec())));
        place(&mut weights, updated, &arrays[1]);
        let (gradients, outputs) =
            self.gradient(&weights, tables, row.slice(0, self.runs_start()..self.row_words()))?;
        arrays[0] = gradients.into_iter().map(|gradient| gradient.all_reduce(self.replicas)).collect();

        let applied = self.rules.write(row.slice(0, 1..self.blend_start()), *is_halted, &mut arrays);
        let mut next = arrays[1..].concat();
        if self.is_averaged {
            place(&mut weights, updated, &arrays[1]);
            let (constants, all) =
                (row.slice(0, self.blend_start()..self.runs_start()), weights.into_iter().flatten());
            next.extend(Blend::write(constants, state, &Vec::from_iter(all)));
        }
        next.push(applied.is_halted);
        Ok((next, joined(&[vec![outputs], applied.squares].concat())))
    }

    /// The sum of the gradients of a replica's runs, and their outputs.
    fn gradient<'m>(
        &self,
        weights: &[Option<Tensor<'m>>],
        tables: &[Tensor<'m>],
        sent: Tensor<'m>,
    ) -> Result<(Vec<Tensor<'m>>, Tensor<'m>)> {
        let (module, program) = (sent.module, &self.feed.program);
        let run = |sent| program.lower(&self.feed.decode(sent, tables, weights));
        if self.runs == 1 {
            return run(sent).map(|computed| (computed.gradients, joined(&computed.outputs)));
        }
        let sent = sent.reshape(&[self.runs, self.feed.words()]);
        let shapes = [
            shapes_of(&program.parameters, &program.updated),
            vec![words(&[self.runs, program.output_words()])],
        ];
        let zeros = Vec::from_iter(shapes.concat().iter().map(|shape| module.zeros(shape)));
        let mut sums = module.repeat(sent.like(self.runs as f64), &zeros, |index, sums| {
            let (computed, outputs) = (run(sent.row(index))?, sums[sums.len() - 1]);
            let outputs = outputs.with_rows(index, joined(&computed.outputs));
            Ok(sums.iter().zip(computed.gradients).map(|(&sum, term)| sum + term).chain([outputs]).collect())
        })?;
        let outputs = sums.pop().expect("the outputs are carried");
        Ok((sums, outputs))
    }
}
