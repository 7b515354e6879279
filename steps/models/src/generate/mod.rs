//! The step that continues a text.

mod decoding;
mod penalties;
mod sampling;

use engine_core::{Config, Context, Error, Files, Input, Result, ResultExt, Step};
use engine_data::TargetKind;
use engine_nn::Key;
use engine_train::ModelKind;
use engine_train::device::Device;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use self::decoding::Decoding;
use self::penalties::Penalties;
use self::sampling::{Sampler, Sampling};
use crate::ReadyModel;
use crate::checkpoint::transformers::Generation;
use crate::checkpoint::{GENERATION, OrCheckpoint};

const DEFAULT_TOKENS: usize = 100;

/// Continues a prompt with a language model, and writes both to `generated.txt`.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Generate {
    /// A trained model, or a checkpoint as a folder or `hf://ORG/NAME`.
    model: Input<OrCheckpoint<ModelKind>>,
    /// The head to use, if the model has several.
    head: Option<String>,
    /// The text to continue. It may be empty if the model has a start or an end token.
    #[serde(default)]
    prompt: String,
    /// The most tokens to add. A model that has an end token may stop sooner. By default it is the model's limit, or 100.
    tokens: Option<usize>,
    #[serde(flatten)]
    sampling: Sampling,
    /// Whether to follow the `generation_config.json` of the checkpoint that the model is, or was trained from.
    #[serde(default = "Generate::default_model_settings")]
    model_settings: bool,
    /// Decides the draws.
    #[serde(default = "Generate::default_seed")]
    seed: u64,
    /// Where the model runs.
    #[serde(default, skip_serializing_if = "Device::is_cpu")]
    device: Device,
}

impl Generate {
    fn default_model_settings() -> bool {
        true
    }

    fn default_seed() -> u64 {
        42
    }

    /// What the model's `settings` ask for, and the way to choose tokens under the step's own.
    fn follow(&self, settings: &Value) -> Result<(Generation, Sampler)> {
        let settings = if self.model_settings { settings } else { &Value::Null };
        let follow = || -> Result<_> {
            let model = Generation::read(settings, self.sampling.draws())?;
            // The step's own were checked, so the field of an error is in the file.
            let sampler = self.sampling.over(&model).map_err(Error::new).context(GENERATION)?;
            Ok((model, sampler))
        };
        follow()
            .map_err(|error| error.hint("set `model_settings` to false to do without that file").at("model"))
    }

    /// The most tokens to add to a `prompt` of this many.
    fn limit(&self, model: &Generation, prompt: usize) -> Result<usize> {
        match (self.tokens.or(model.max_new_tokens), model.max_length) {
            (Some(tokens), _) => Ok(tokens),
            (None, None) => Ok(DEFAULT_TOKENS),
            (None, Some(length)) if length > prompt => Ok(length - prompt),
            (None, Some(length)) => {
                let error =
                    Error::new(format!("it has {prompt} tokens, and the model's `max_length` is {length}"));
                Err(error.hint("set `tokens`").at("prompt"))
            }
        }
    }

    /// Adds up to `limit` tokens to `tokens`, which is not empty.
    fn extend(
        &self,
        (tokens, limit): (&mut Vec<u32>, usize),
        decoding: &mut Decoding,
        (model, sampler): &(Generation, Sampler),
        context: &Context,
    ) -> Result<()> {
        let (key, progress) =
            (Key::new(self.seed).named("generate"), context.progress(limit as u64, "tokens"));
        let (end_tokens, repetition) = (decoding.end_tokens(), sampler.repetition_penalty as f32);
        let penalties = Penalties { model, repetition, end_tokens, prompt: tokens.len() };
        for count in 0..limit as u64 {
            context.stop_if_interrupted()?;
            let mut logits = decoding.logits_after(tokens)?;
            if !logits.iter().all(|logit| logit.is_finite()) {
                return Err(Error::new("the model's logits are not finite"));
            }
            penalties.apply(tokens, &mut logits);
            let token = sampler.choose(&logits, key.uniform(count))?;
            if end_tokens.contains(&token) {
                break;
            }
            tokens.push(token);
            progress.advance(1);
        }
        Ok(())
    }
}

impl Config for Generate {
    const NAME: &str = "generate";
    const VERSION: Option<u32> = engine_train::numeric_version(4);

    fn validate(&self) -> Result<()> {
        self.sampling.validate()
    }
}

impl Step for Generate {
    type Output = Files;

    fn run(&self, context: &Context) -> Result<()> {
        let model =
            ReadyModel::open(self.model.path()?, self.head.as_deref(), context.registry()).at("model")?;
        let head = model.head();
        let (TargetKind::NextToken { .. }, Some(tokenizer)) =
            (&head.signature.target, head.preprocessing.tokenizer())
        else {
            let error = Error::new(format!("`{}` was not trained to continue text", self.model));
            return Err(error.hint("train on `data::text`, or use `predict`").at("model"));
        };
        // Running text is trained on without special tokens, so only a checkpoint has seen a start token.
        let encode = if head.preprocessing.has_pretrained_tokenizer() || tokenizer.hugging_face().is_none() {
            engine_data::Tokenizer::encode_prompt
        } else {
            engine_data::Tokenizer::encode
        };
        let mut tokens = encode(tokenizer, &self.prompt).at("prompt")?;
        let settings = tokenizer.hugging_face().map_or(&Value::Null, |it| it.companion(GENERATION));
        let (mut choice, start) = (self.follow(settings)?, tokens.len().max(1));
        choice.0.suppress_tokens.get_or_insert_default().extend(tokenizer.unknown_character());
        let limit = self.limit(&choice.0, start)?;
        let backend = match self.device.open(context)? {
            Some(gpu) => gpu,
            None => Box::new(engine_train::device::cpu(1, context.cores())?),
        };
        let mut decoding = Decoding::new(&model, start.saturating_add(limit), backend)?;
        if tokens.is_empty() {
            let first = settings["bos_token_id"].as_u64().filter(|&id| id < tokenizer.vocabulary() as u64);
            // Models learn to start a text after the end of another.
            let first = first.map(|id| id as u32).or(decoding.end_tokens().first().copied());
            tokens.push(
                first.ok_or_else(|| Error::new("this model needs a prompt to start from").at("prompt"))?,
            );
        }
        self.extend((&mut tokens, limit), &mut decoding, &choice, context)?;

        // Decoded alone, the new tokens might lose the space before them.
        let (before, after) = (tokenizer.decode(&tokens[..start])?, tokenizer.decode(&tokens)?);
        let added = after
            .strip_prefix(&before)
            .map_or_else(|| tokenizer.decode(&tokens[start..]), |it| Ok(it.into()))?;
        let text = format!("{}{added}", self.prompt);
        context.print(text.replace(|it: char| it.is_control() && !matches!(it, '\n' | '\t'), " "));
        context.write("generated.txt", text)?;
        context.write_json("metrics.json", &serde_json::json!({"tokens": tokens.len() - start}))
    }

    fn deterministic(&self) -> bool {
        self.device.is_cpu()
    }

    fn max_cores(&self) -> usize {
        usize::MAX
    }
}
