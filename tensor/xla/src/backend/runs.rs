//! Preparing runs on the host, and starting them one at a time.

use std::sync::Arc;

use engine_backend::{ArrayRef, Handle, Position, Result, Work};
use engine_kernels::{Team, share};

use super::Xla;
use super::results::Place;
use crate::lower::Differentiated;
use crate::pjrt::Buffer;
use crate::programs::{Feed, Form, Purpose};

/// The inputs of a run before they are encoded, and the threads that fill them.
pub struct Filler {
    inputs: Vec<f32>,
    team: Team,
}

impl Filler {
    pub fn new(team: Team) -> Self {
        Self { inputs: Vec::new(), team }
    }
}

/// A run that no longer needs its `Work`.
pub struct Prepared {
    pub at: Position,
    pub feed: Feed,
    /// The one whose tables it reads.
    pub dataset: Option<usize>,
    pub words: Vec<f32>,
}

/// The runs of one gradient.
pub struct Asked {
    pub ticket: u64,
    pub weights: Handle,
    /// That of the first shard, which another rank may have.
    pub program: Arc<Differentiated>,
    /// For each replica.
    pub runs: Vec<Vec<Prepared>>,
}

impl Asked {
    /// Whether one program can do the work of every replica.
    pub fn is_uniform(&self) -> bool {
        let Some(first) = self.runs[0].first() else { return false };
        let is_alike = |run: &Prepared| run.feed == first.feed && run.dataset == first.dataset;
        self.runs.iter().all(|own| own.len() == self.runs[0].len() && own.iter().all(is_alike))
    }
}

impl Xla {
    /// Shares this rank's shards out among the replicas.
    pub(super) fn ask(
        &mut self,
        program: Arc<Differentiated>,
        weights: ArrayRef,
        work: &dyn Work,
    ) -> Result<Asked> {
        let (own, replicas) =
            (share(work.shards(), self.ranks.count(), self.ranks.rank()), self.devices.count());
        let mut runs = Vec::from_iter((0..replicas).map(|_| Vec::new()));
        for (replica, runs) in runs.iter_mut().enumerate() {
            for shard in share(own.len(), replicas, replica).map(|shard| own.start + shard) {
                for batch in 0..work.batches() {
                    runs.extend(self.prepare(replica, weights, (work, Position { shard, batch }))?);
                }
            }
        }
        Ok(Asked { ticket: self.results.ticket(), weights: weights.handle, program, runs })
    }

    /// The run at a position, if there is one.
    pub(super) fn prepare(
        &mut self,
        replica: usize,
        weights: ArrayRef,
        (work, at): (&dyn Work, Position),
    ) -> Result<Option<Prepared>> {
        let Some(run) = work.run(at) else { return Ok(None) };
        let program = self.program(run.executable);
        self.arrays.load(&self.devices, weights, &program.parameters, program.read())?;
        let (Filler { inputs, team }, memory) = (&mut self.filler, self.devices.memory);
        let stored = work.examples(at).and_then(|it| Some((self.tables.store(&it, replica, memory)?, it)));
        inputs.resize(program.inputs_len, 0.0);
        work.fill(at, inputs, team, stored.as_ref().is_some_and(|(store, examples)| store.has(examples)));
        let dataset = stored.as_ref().map(|(_, examples)| examples.dataset);
        let (kept, rows) = stored.map(|(store, examples)| store.keep(examples, inputs)).unzip();
        let feed = Feed { program, kept };
        Ok(Some(Prepared {
            at,
            words: feed.encode(run.shard, &rows.unwrap_or_default(), inputs),
            feed,
            dataset,
        }))
    }

    /// Starts a run, which replaces the states or sums in `carried`. Its outputs are to be had by `ticket`.
    pub(super) fn start(
        &mut self,
        replica: usize,
        (run, purpose): (&Prepared, Purpose),
        weights: Handle,
        carried: &mut Vec<Buffer>,
        ticket: u64,
    ) -> Result<()> {
        self.tables.send(&mut self.devices)?;
        let (program, words) =
            (&run.feed.program, self.devices.send_words(replica, &run.words, &[run.words.len()])?);
        let arguments = carried.iter().chain(self.arrays.get(weights, replica, program.read()));
        let arguments = arguments.chain(self.tables.get(run.dataset, replica)).chain([&words]).collect();
        *carried = self.devices.run(&Form::Run(run.feed.clone(), purpose), replica, arguments)?;
        let probes = if purpose == Purpose::Probe { program.probed().count() } else { 0 };
        let outputs = carried.pop().expect("a run has outputs");
        let download = Arc::new(self.devices.fetch(&outputs, &[program.output_words() + probes])?);
        self.results.expect_run(ticket, (run.at, program.clone()), Place { download, start: 0 }, probes > 0);
        Ok(())
    }
}
