//! The logits of the next token, for a text that grows.

use std::num::NonZeroUsize;

use engine_core::{Part, Result};
use engine_data::BatchShape;
use engine_nn::models::{Gpt, Llama, Readout, Text};
use engine_nn::{Cache, Graph, Mode, Plan, Value};
use engine_train::model::Model;

use super::processor::{Processor, Program};
use crate::ReadyModel;
use crate::parts::{Adapted, GptModel, LlamaModel};

/// The architectures that can keep keys and values.
#[derive(Clone, Copy)]
enum Decoder<'a> {
    Gpt(&'a Gpt),
    Llama(&'a Llama),
}

impl<'a> Decoder<'a> {
    fn of(model: &'a Part<dyn Model>) -> Option<Self> {
        let (model, _) = Adapted::unwrap(model);
        let gpt = model.downcast::<GptModel>().map(|part| Self::Gpt(&part.0));
        gpt.or_else(|| model.downcast::<LlamaModel>().map(|part| Self::Llama(&part.0)))
    }

    fn limits(self) -> (Option<NonZeroUsize>, &'a [u32]) {
        match self {
            Self::Gpt(gpt) => (gpt.context, &gpt.end_tokens),
            Self::Llama(llama) => (llama.context, &llama.end_tokens),
        }
    }

    fn build(self, graph: &mut Graph, text: Text, cache: Cache) -> engine_nn::Result<Value> {
        match self {
            Self::Gpt(gpt) => gpt.build(graph, text, Readout::NextToken(cache)),
            Self::Llama(llama) => llama.build(graph, text, Readout::NextToken(cache)),
        }
    }
}

/// Whether `model` is a `gpt` or a `llama`.
pub fn is_decoder(model: &Part<dyn Model>) -> bool {
    Decoder::of(model).is_some()
}

/// Feeds a model the end of a text. A `gpt` or a `llama` gets each token once, and others all each time.
pub struct Decoding<'a> {
    model: &'a ReadyModel,
    /// The model, if it is run with a cache.
    cached: Option<Decoder<'a>>,
    end_tokens: &'a [u32],
    /// The most tokens that the model sees at once.
    context: usize,
    /// The positions in the text of the tokens that it has seen.
    window: std::ops::Range<usize>,
    /// The plan for one token, which serves nearly every step.
    single: Option<Program>,
    processor: Processor<'a>,
}

impl<'a> Decoding<'a> {
    /// Prepares for a text that will have at most `longest` tokens.
    pub fn new(model: &'a ReadyModel, longest: usize, processor: Processor<'a>) -> Result<Self> {
        let decoder = Decoder::of(&model.network.architecture);
        let (context, end_tokens) = decoder.map(Decoder::limits).unwrap_or_default();
        // With several heads, only the network knows the names of their parameters.
        let cached = decoder.filter(|_| model.network.heads.len() == 1);
        // Positions beyond the data's are trained only in a checkpoint.
        let context = context.filter(|_| model.head().preprocessing.has_pretrained_tokenizer());
        let context = context.map_or(model.head().max_length(), NonZeroUsize::get).min(longest);
        let mut decoding = Self { model, cached, end_tokens, context, window: 0..0, single: None, processor };
        decoding.single = cached.map(|_| decoding.compile(1)).transpose()?;
        Ok(decoding)
    }

    pub fn end_tokens(&self) -> &'a [u32] {
        self.end_tokens
    }

    /// The logits of the token after `text`, which has grown since the last call.
    pub fn logits_after(&mut self, text: &[u32]) -> Result<&[f32]> {
        if text.len() - self.window.start > self.context {
            // A prompt fills the context. Later, half is kept, so that starting again is rare.
            let kept = if self.window.is_empty() { self.context } else { self.context.div_ceil(2) };
            self.window = text.len() - kept..text.len() - kept;
        }
        let (seen, unseen) = match self.cached {
            Some(_) => (self.window.len(), &text[self.window.end..]),
            None => (0, &text[self.window.start..]),
        };
        self.window.end = text.len();

        let compiled;
        let program = match (&self.single, unseen.len()) {
            (Some(single), 1) => single,
            _ => {
                compiled = self.compile(unseen.len())?;
                &compiled
            }
        };
        let logits =
            self.processor.run(program, unseen, if self.cached.is_some() { seen } else { unseen.len() })?;
        Ok(&logits[logits.len() - self.model.head().signature.target.outputs()..])
    }

    fn compile(&mut self, tokens: usize) -> Result<Program> {
        let (network, head) = (&self.model.network, self.model.head());
        let (graph, ids, count, logits) = if let Some(decoder) = self.cached {
            let mut graph = Graph::new(Mode::evaluation());
            let (ids, start) = (graph.input(&[1, tokens]), graph.input(&[1]));
            let text = Text {
                ids,
                lengths: None,
                vocabulary: head.signature.target.outputs(),
                max_length: head.max_length(),
            };
            let (cache, (_, adapters)) =
                (Cache { start, room: self.context }, Adapted::unwrap(&network.architecture));
            let logits = graph.with_lora(adapters, |graph| decoder.build(graph, text, cache))?;
            (graph, ids, start, logits)
        } else {
            let pass = network.forward(
                self.model.head,
                BatchShape { rows: 1, length: tokens },
                Mode::evaluation(),
            )?;
            (
                pass.graph,
                pass.inputs[0].values,
                pass.inputs[0].lengths.expect("text has lengths"),
                pass.outputs,
            )
        };
        self.processor.admit(Plan::inference(graph, &network.parameters, &[logits])?, [ids, count, logits])
    }
}
