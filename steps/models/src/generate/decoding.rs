//! The logits of the next token, for a text that grows.

use std::ops::Range;
use std::sync::OnceLock;

use engine_core::machine::{MemoryUse, available_memory, require_memory};
use engine_core::{Error, Result};
use engine_data::BatchShape;
use engine_nn::kernels::Team;
use engine_nn::{Key, Mode, Program, Shard};
use engine_train::backend::{ArrayRef, Backend, Executable, Position, Run, Work};

use crate::ReadyModel;

/// Feeds a model the end of a text. One that keeps a cache gets each token once, and others all each time.
pub struct Decoding<'a> {
    model: &'a ReadyModel,
    backend: Box<dyn Backend>,
    weights: ArrayRef<'a>,
    end_tokens: &'a [u32],
    /// The most tokens that the model sees at once.
    context: usize,
    /// The positions in the text of the tokens that it has seen.
    window: Range<usize>,
    /// With a cache, the program for one token, which serves nearly every step.
    single: Option<Compiled>,
    /// The last other program, with its number of tokens.
    latest: Option<(usize, Compiled)>,
}

#[derive(Clone, Copy)]
struct Compiled {
    executable: Executable,
    /// The tokens come first among its inputs. Here is the position of the first, or without a cache their number.
    count: usize,
}

impl<'a> Decoding<'a> {
    /// Prepares for a text that will have at most `longest` tokens.
    pub fn new(model: &'a ReadyModel, longest: usize, mut backend: Box<dyn Backend>) -> Result<Self> {
        if !model.head().task.is_plain() {
            return Err(Error::new(
                "its task makes its own inputs or targets, which `generate` cannot follow",
            ));
        }
        let decoder = model.network.architecture.decoder();
        let settings = decoder.unwrap_or_default();
        // Positions beyond the data's are trained only in a checkpoint.
        let context = settings.context.filter(|_| model.head().preprocessing.has_pretrained_tokenizer());
        let context = context.unwrap_or(model.head().max_length()).min(longest);
        let weights = ArrayRef { host: &model.weights, handle: backend.upload(&model.weights, None)? };
        let mut decoding = Self {
            model,
            backend,
            weights,
            end_tokens: settings.end_tokens,
            context,
            window: 0..0,
            single: None,
            latest: None,
        };
        decoding.single =
            decoder.filter(|it| !it.recomputes).map(|_| decoding.compile(1, true)).transpose()?;
        Ok(decoding)
    }

    pub fn end_tokens(&self) -> &'a [u32] {
        self.end_tokens
    }

    /// The logits of the token after `text`, which has grown since the last call.
    pub fn logits_after(&mut self, text: &[u32]) -> Result<Vec<f32>> {
        if text.len() - self.window.start > self.context {
            // A prompt fills the context. Later, half is kept, so that starting again is rare.
            let kept = if self.window.is_empty() { self.context } else { self.context.div_ceil(2) };
            self.window = text.len() - kept..text.len() - kept;
        }
        let (count, tokens) = match self.single {
            Some(_) => (self.window.len(), &text[self.window.end..]),
            None => (text.len() - self.window.start, &text[self.window.start..]),
        };
        self.window.end = text.len();

        let pads = self.backend.compiles_slowly()
            && self.single.is_none()
            && !self.model.network.architecture.reads_padding();
        let length =
            if pads { engine_train::coarse_length(tokens.len(), self.context) } else { tokens.len() };
        let compiled = self.single.filter(|_| length == 1).map_or_else(|| self.program_for(length), Ok)?;
        let vocabulary = self.model.head().signature.target.outputs();
        let step = Step {
            compiled,
            tokens,
            padding: length - tokens.len(),
            count,
            vocabulary,
            logits: OnceLock::new(),
        };
        let ticket = self.backend.evaluate(self.weights, &step)?;
        self.backend.collect(ticket, &step)?;
        Ok(step.logits.into_inner().expect("the run has been collected"))
    }

    fn program_for(&mut self, length: usize) -> Result<Compiled> {
        if let Some((_, old)) = self.latest.take_if(|(known, _)| *known != length) {
            self.backend.discard(old.executable);
        }
        let known = self.latest.map(|(_, compiled)| compiled);
        let compiled = known.map_or_else(|| self.compile(length, self.single.is_some()), Ok)?;
        self.latest = Some((length, compiled));
        Ok(compiled)
    }

    fn compile(&mut self, tokens: usize, has_cache: bool) -> Result<Compiled> {
        let (network, head) = (&self.model.network, self.model.head);
        let pass = match has_cache {
            true => network.continuation(head, tokens, self.context)?,
            false => network.forward(head, BatchShape { rows: 1, length: tokens }, Mode::Evaluation)?,
        };
        let program = Program::new(pass.graph, &network.parameters, &[pass.outputs], &[])?;
        let executable = self.backend.compile(&program)?;
        let (what, cure) =
            ("the keys, values and activations of the text", "use a shorter `prompt` or fewer `tokens`");
        match self.backend.missing_memory(executable) {
            0 => {}
            bytes => require_memory("generating", &[MemoryUse::new(what, bytes, cure)], available_memory())?,
        }
        Ok(Compiled { executable, count: program.inputs[1].range.start })
    }
}

/// One run over some tokens.
struct Step<'a> {
    compiled: Compiled,
    tokens: &'a [u32],
    /// The places after them.
    padding: usize,
    count: usize,
    vocabulary: usize,
    logits: OnceLock<Vec<f32>>,
}

impl Work for Step<'_> {
    fn shards(&self) -> usize {
        1
    }

    fn run(&self, _: Position) -> Option<Run> {
        Some(Run { executable: self.compiled.executable, shard: Shard::whole(Key::new(0)) })
    }

    fn fill(&self, _: Position, inputs: &mut [f32], _: &Team, _: bool) {
        inputs.fill(0.0);
        inputs.iter_mut().zip(self.tokens).for_each(|(place, &id)| *place = f32::from_bits(id));
        inputs[self.compiled.count] = f32::from_bits(self.count as u32);
    }

    fn take(&self, _: Position, outputs: &[&[f32]]) {
        let last = outputs[0].rchunks(self.vocabulary).nth(self.padding);
        self.logits.get_or_init(|| last.expect("each token has logits").to_vec());
    }
}
