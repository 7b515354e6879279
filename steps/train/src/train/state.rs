//! The whole of a run as one value, and that value as bytes.

use std::collections::BTreeMap;
use std::ops::Range;

use engine_backend::{Array, ArrayRef, Backend, State};
use engine_core::{Context, Error, Ranks, Result};
use engine_nn::Parameters;
use engine_nn::kernels::Buffer;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::history::History;
use super::hooks::{Attached, Role};
use super::loss_scale::Scaling;
use super::plan::RunPlan;
use super::update::BatchCut;
use crate::callback::{Controls, Memory, Report};

/// All that the next update depends on, besides the config and the data. A checkpoint is this and no more.
pub struct TrainState {
    pub progress: Progress,
    /// The weights and the optimizers' moments.
    pub model: State,
    /// The average of the weights, which is validated and kept in their place.
    pub averaged: Option<Array>,
    /// The weights of the best validation, if those are to be the result.
    pub best_weights: Option<Buffer>,
    /// The state of each callback that can change the run.
    pub memories: Vec<Memory>,
    /// For each parameter, the square of its gradient's norm in the last update that reached it.
    pub gradient_squares: Vec<f64>,
    pub history: History,
}

/// The part of the state that is not arrays.
#[derive(Clone, Serialize, Deserialize)]
pub struct Progress {
    pub updates: u64,
    pub examples: u64,
    pub tokens: u64,
    /// The updates that each dataset has had.
    pub taken: Vec<u64>,
    /// The updates that have moved each parameter.
    pub counts: Vec<u64>,
    pub scaling: Scaling,
    pub controls: Controls,
    pub best: Option<Best>,
    /// Whether a validation of the last update has begun and not ended.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_validating: bool,
    /// The model and driver of the GPU that computed the last updates.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gpu: Option<String>,
    /// Whether earlier updates were computed on another, so that no GPU alone would give this state.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_changed_gpu: bool,
}

impl Progress {
    /// Counts an update of the dataset at position `source`.
    pub fn count(&mut self, source: usize, batches: &[BatchCut]) {
        self.updates += 1;
        self.taken[source] += 1;
        self.examples += batches.iter().map(|batch| batch.rows as u64).sum::<u64>();
        self.tokens += batches.iter().map(|batch| batch.tokens as u64).sum::<u64>();
    }
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Best {
    pub update: u64,
    /// The metric, with the sign that makes lower better.
    pub cost: f64,
}

/// A stored state is this header's length as 8 bytes, the header as JSON, padding to a multiple of
/// 4 bytes, and then the [arrays](TrainState::arrays).
#[derive(Serialize, Deserialize)]
struct Header {
    progress: Progress,
    has_averaged: bool,
    has_best_weights: bool,
    /// Each callback's value, and the length of each of its arrays.
    memories: Vec<(Value, BTreeMap<String, usize>)>,
    validations: Vec<(u64, Report)>,
    /// As bits, since JSON has no number for what overflowed.
    #[serde(default)]
    gradient_squares: Vec<u64>,
}

const NUMBER: usize = size_of::<f32>();

impl TrainState {
    /// The state before the first update, with zeros for weights.
    pub fn blank(plan: &RunPlan, callbacks: &[Attached]) -> Self {
        let setup = plan.setup;
        let (config, parameters) = (setup.config, &setup.network.parameters);
        let acting = callbacks.iter().filter(|callback| matches!(callback.role, Role::Acting(_)));
        Self {
            progress: Progress {
                updates: 0,
                examples: 0,
                tokens: 0,
                taken: vec![0; setup.sources.len()],
                counts: vec![0; parameters.len()],
                scaling: Scaling::new(config.loss_scale.as_ref()),
                controls: Controls { stopped: false, rate_scale: 1.0 },
                best: None,
                is_validating: false,
                gpu: None,
                has_changed_gpu: false,
            },
            model: State {
                weights: Array::on_host(Buffer::zeros(parameters.flat_len())),
                moments: plan.groups.initial_moments().into_iter().map(Array::on_host).collect(),
            },
            averaged: None,
            best_weights: None,
            memories: acting.map(|_| Memory::default()).collect(),
            gradient_squares: vec![0.0; parameters.len()],
            history: History::new(setup, plan.scorers),
        }
    }

    /// Gives the back end the state that the run starts from.
    pub fn upload(&mut self, context: &Context, backend: &mut dyn Backend) -> Result<()> {
        let now = backend.hardware().map(str::to_owned);
        if let Some(earlier) =
            std::mem::replace(&mut self.progress.gpu, now).filter(|it| Some(it) != self.progress.gpu.as_ref())
        {
            self.progress.has_changed_gpu = true;
            context.notice(format!(
                "the updates so far ran on {earlier}, so the result will differ slightly from that of an unbroken run"
            ));
        }
        let mut arrays =
            [&mut self.model.weights].into_iter().chain(&mut self.model.moments).chain(&mut self.averaged);
        Ok(arrays.try_for_each(|array| backend.adopt(array))?)
    }

    /// Makes the leader's copy of the moments whole. All ranks must call it.
    pub fn download_moments(&mut self, ranks: &Ranks, backend: &mut dyn Backend) -> Result<()> {
        ranks.all_gather("moments", &[])?;
        Ok(self.model.moments.iter_mut().try_for_each(|moment| backend.download(moment))?)
    }

    /// The weights that are validated and kept.
    pub fn kept_weights(&self) -> ArrayRef<'_> {
        self.averaged.as_ref().unwrap_or(&self.model.weights).borrow()
    }

    /// Keeps the weights that have just been validated, if `cost` is the lowest so far.
    pub fn keep_if_best(&mut self, cost: f64, backend: &mut dyn Backend) -> Result<()> {
        if self.progress.best.is_none_or(|best| cost < best.cost) {
            let mut copy =
                self.best_weights.take().unwrap_or_else(|| Buffer::zeros(self.model.weights.host.len()));
            backend.read(self.kept_weights(), &mut copy)?;
            self.best_weights = Some(copy);
            self.progress.best = Some(Best { update: self.progress.updates, cost });
        }
        Ok(())
    }

    /// Copies the state, on all threads, into numbers whose bytes [`restore`](Self::restore) reads.
    pub fn encode(&mut self, backend: &mut dyn Backend, parameters: &Parameters) -> Result<Buffer> {
        let lengths =
            |memory: &Memory| memory.arrays.iter().map(|(name, array)| (name.clone(), array.len())).collect();
        let header = serde_json::to_vec(&Header {
            progress: self.progress.clone(),
            has_averaged: self.averaged.is_some(),
            has_best_weights: self.best_weights.is_some(),
            memories: self.memories.iter().map(|memory| (memory.value.clone(), lengths(memory))).collect(),
            validations: self.history.validations.clone(),
            gradient_squares: self.gradient_squares.iter().map(|square| square.to_bits()).collect(),
        })?;
        let header = [&(header.len() as u64).to_le_bytes(), &header[..]].concat();

        let (arrays, mut place) = (self.arrays(parameters), header.len().div_ceil(NUMBER));
        let mut encoded = Buffer::zeros(place + arrays.iter().map(|array| array.len()).sum::<usize>());
        bytemuck::cast_slice_mut(&mut encoded)[..header.len()].copy_from_slice(&header);
        for array in arrays {
            backend.copy(array, &mut encoded[place..][..array.len()]);
            place += array.len();
        }
        Ok(encoded)
    }

    /// Takes on a stored state of the same run. An error leaves this state as it was.
    pub fn restore(&mut self, bytes: &[u8], parameters: &Parameters) -> Result<()> {
        let misfit = || Error::new("it does not fit this run");
        let (length, rest) = bytes.split_first_chunk().ok_or_else(misfit)?;
        let (header, rest) =
            rest.split_at_checked(u64::from_le_bytes(*length) as usize).ok_or_else(misfit)?;
        let mut numbers =
            rest.get(header.len().next_multiple_of(NUMBER) - header.len()..).ok_or_else(misfit)?;
        let Header { progress, has_averaged, has_best_weights, memories, validations, gradient_squares } =
            serde_json::from_slice(header)?;

        let recorded = (progress.updates as usize).saturating_mul(self.history.width());
        let moved: usize = moved_ranges(parameters, &progress.counts).iter().map(Range::len).sum();
        let lengths = [
            parameters.flat_len() * (1 + usize::from(has_averaged) + usize::from(has_best_weights)),
            moved * self.model.moments.len(),
            recorded,
            recorded,
        ];
        let lengths = lengths.iter().chain(memories.iter().flat_map(|(_, arrays)| arrays.values()));
        let expected = lengths.fold(0usize, |sum, len| sum.saturating_add(len.saturating_mul(NUMBER)));
        let lists = [progress.taken.len(), progress.counts.len(), memories.len()];
        if expected != numbers.len()
            || lists != [self.progress.taken.len(), parameters.len(), self.memories.len()]
        {
            return Err(misfit());
        }

        self.progress = progress;
        let squares = self.gradient_squares.iter_mut().zip(gradient_squares);
        squares.for_each(|(square, bits)| *square = f64::from_bits(bits));
        self.averaged = has_averaged.then(|| Array::on_host(Buffer::zeros(parameters.flat_len())));
        self.best_weights = has_best_weights.then(|| Buffer::zeros(parameters.flat_len()));
        let blank = |arrays: BTreeMap<String, usize>| {
            arrays.into_iter().map(|(name, len)| (name, Buffer::zeros(len))).collect()
        };
        self.memories =
            memories.into_iter().map(|(value, arrays)| Memory { value, arrays: blank(arrays) }).collect();
        (self.history.validations, self.history.numbers) = (validations, vec![0.0; recorded]);
        for array in self.arrays(parameters) {
            let stored = numbers.split_off(..size_of_val(array)).expect("the sizes were checked");
            bytemuck::cast_slice_mut(array).copy_from_slice(stored);
        }
        Ok(())
    }

    /// All arrays, in the order in which they are stored. Moments that have never moved are left out,
    /// as they are most of the state when little of a model is trained.
    fn arrays(&mut self, parameters: &Parameters) -> Vec<&mut [f32]> {
        let whole = [&mut self.model.weights]
            .into_iter()
            .chain(&mut self.averaged)
            .map(|array| &mut array.host)
            .chain(&mut self.best_weights);
        let remembered = self.memories.iter_mut().flat_map(|memory| memory.arrays.values_mut());
        let mut arrays: Vec<&mut [f32]> = whole.chain(remembered).map(|array| &mut array[..]).collect();
        let moved = moved_ranges(parameters, &self.progress.counts);
        for moment in &mut self.model.moments {
            let mut rest = &mut moment.host[..];
            for range in moved.iter().rev() {
                arrays
                    .push(&mut rest.split_off_mut(range.start..).expect("the ranges ascend")[..range.len()]);
            }
        }
        arrays.push(bytemuck::cast_slice_mut(&mut self.history.numbers));
        arrays
    }
}

fn moved_ranges(parameters: &Parameters, counts: &[u64]) -> Vec<Range<usize>> {
    parameters
        .iter()
        .zip(counts)
        .filter(|(_, count)| **count > 0)
        .map(|(parameter, _)| parameter.range.clone())
        .collect()
}
