//! What tickets are for: outputs and norms that are on their way to the host.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use engine_backend::{Executed, Position, Result, Work};

use crate::lower::Differentiated;
use crate::pjrt::Download;

/// Where some numbers start.
pub struct Place {
    pub download: Arc<Download>,
    pub start: usize,
}

impl Place {
    pub fn wait(&self) -> Result<&[f32]> {
        let numbers = self.download.wait().map_err(|error| error.context("the device has failed"))?;
        Ok(&numbers[self.start..])
    }
}

struct Outputs {
    at: Position,
    program: Arc<Differentiated>,
    place: Place,
    is_probed: bool,
}

#[derive(Default)]
pub struct Results {
    tickets: u64,
    runs: BTreeMap<u64, Vec<Outputs>>,
    /// With the positions of the parameters that they are of.
    norms: BTreeMap<u64, (Vec<usize>, Place)>,
}

impl Results {
    pub fn ticket(&mut self) -> u64 {
        self.tickets += 1;
        self.tickets
    }

    /// Whether the work of a ticket has been started.
    pub fn has(&self, ticket: u64) -> bool {
        self.runs.contains_key(&ticket) || self.norms.contains_key(&ticket)
    }

    pub fn expect_run(
        &mut self,
        ticket: u64,
        (at, program): (Position, Arc<Differentiated>),
        place: Place,
        is_probed: bool,
    ) {
        self.runs.entry(ticket).or_default().push(Outputs { at, program, place, is_probed });
    }

    pub fn expect_norms(&mut self, ticket: u64, parameters: Vec<usize>, place: Place) {
        self.norms.insert(ticket, (parameters, place));
    }

    pub fn collect(&mut self, ticket: u64, work: &dyn Work) -> Result<()> {
        for Outputs { at, program, place, is_probed } in self.runs.remove(&ticket).unwrap_or_default() {
            let mut rest = place.wait()?;
            work.take(at, &Vec::from_iter(program.output_lens().filter_map(|len| rest.split_off(..len))));
            let Some(watcher) = work.watcher().filter(|_| is_probed) else { continue };
            for (node, output) in program.probed().zip(rest.chunks(1)) {
                let (operation, layer, backward) = (node.op.name(), &*node.layer, node.is_backward);
                let (start, duration) = (Instant::now(), Duration::ZERO);
                watcher.see(at.shard, Executed { operation, layer, backward, start, duration, output });
            }
        }
        Ok(())
    }

    pub fn norms(&mut self, ticket: u64, squares: &mut [f64]) -> Result<bool> {
        let (parameters, place) = self.norms.remove(&ticket).expect("a ticket is redeemed once");
        let sums = &place.wait()?[..parameters.len()];
        parameters.iter().zip(sums).for_each(|(&parameter, &sum)| squares[parameter] = sum.into());
        Ok(sums.iter().sum::<f32>().is_finite())
    }
}
