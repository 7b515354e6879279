//! The step that continues a text.

mod decoding;
mod processor;
mod sampling;

use engine_core::{Config, Context, Error, Files, Input, Result, ResultExt, Step};
use engine_data::TargetKind;
use engine_nn::Key;
use engine_train::ModelKind;
use engine_train::gpu::Device;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use self::decoding::Decoding;
pub use self::decoding::is_decoder;
use self::processor::Processor;
use self::sampling::Sampling;
use crate::ReadyModel;

/// Continues a prompt with a language model, and writes both to `generated.txt`.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Generate {
    /// A trained model, or a checkpoint as a folder or `hf://ORG/NAME`.
    model: Input<ModelKind>,
    /// The head to use, if the model has several.
    head: Option<String>,
    /// The text to continue. It may be empty if the model has a start or an end token.
    #[serde(default)]
    prompt: String,
    /// The most tokens to add. A model that has an end token may stop sooner.
    #[serde(default = "Generate::default_tokens")]
    tokens: usize,
    #[serde(flatten)]
    sampling: Sampling,
    /// Decides the draws.
    #[serde(default = "Generate::default_seed")]
    seed: u64,
    /// Where the model runs.
    #[serde(default, skip_serializing_if = "Device::is_cpu")]
    device: Device,
}

impl Generate {
    fn default_tokens() -> usize {
        100
    }

    fn default_seed() -> u64 {
        42
    }

    /// Adds tokens to `tokens`, which is not empty.
    fn extend(&self, tokens: &mut Vec<u32>, decoding: &mut Decoding, context: &Context) -> Result<()> {
        let (key, progress) =
            (Key::new(self.seed).named("generate"), context.progress(self.tokens as u64, "tokens"));
        for count in 0..self.tokens as u64 {
            context.stop_if_interrupted()?;
            let token = self.sampling.choose(decoding.logits_after(tokens)?, key.uniform(count))?;
            if decoding.end_tokens().contains(&token) {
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
    const VERSION: Option<u32> = Some(3);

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
        let encode = if head.preprocessing.has_pretrained_tokenizer() {
            engine_data::Tokenizer::encode_prompt
        } else {
            engine_data::Tokenizer::encode
        };
        let mut tokens = encode(tokenizer, &self.prompt).at("prompt")?;
        let processor = Processor::new(&model.weights, context.cores(), self.device.open(context)?)?;
        let mut decoding = Decoding::new(&model, tokens.len().max(1).saturating_add(self.tokens), processor)?;
        if tokens.is_empty() {
            // Models learn to start a text after the end of another.
            let missing = || Error::new("this model needs a prompt to start from").at("prompt");
            tokens.push(*decoding.end_tokens().first().ok_or_else(missing)?);
        }
        let start = tokens.len();
        self.extend(&mut tokens, &mut decoding, context)?;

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
