//! `gpt`.

use engine_core::{Config, Result};
use engine_nn::models::Gpt;
use engine_nn::{Graph, Parameters, Value};
use engine_train::Head;
use engine_train::model::{Decoder, Foreign, Model, Ports};
use engine_train::range;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::transformer;

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct GptModel(pub Gpt);

impl Config for GptModel {
    const NAME: &str = "gpt";
    const VERSION: Option<u32> = Some(1);

    fn validate(&self) -> Result<()> {
        range::fraction_below_one("embedding_dropout", self.0.embedding_dropout.unwrap_or_default())?;
        transformer::validate(&self.0.sizes, self.0.epsilon)
    }
}

impl Model for GptModel {
    fn build(&self, graph: &mut Graph, ports: &Ports) -> Result<Value> {
        let text = transformer::text(ports, Self::NAME, [self.0.vocabulary, self.0.context])?;
        Ok(self.0.build(graph, text, transformer::readout(ports, Self::NAME)?)?)
    }

    fn max_length(&self) -> Option<usize> {
        self.0.context.map(Into::into)
    }

    fn head(&self, parameters: &Parameters) -> Vec<String> {
        transformer::decoder_head(parameters, "transformer.ln_f")
    }

    fn decoder(&self) -> Option<Decoder<'_>> {
        Some(Decoder { context: self.max_length(), end_tokens: &self.0.end_tokens, recomputes: false })
    }

    fn foreign(&self, head: &Head, parameters: &Parameters) -> Result<Option<Foreign>> {
        // transformers' GPT-2 always has biases.
        let lacking = parameters.iter().filter(|_| !self.0.bias).filter_map(|it| {
            let layer = it.name.strip_suffix(".weight").filter(|it| !it.contains(".lora_"))?;
            let is_biased = layer.starts_with("transformer.h.") || layer.ends_with(".ln_f");
            Some((format!("{layer}.bias"), *it.shape.last().filter(|_| is_biased)?))
        });
        Ok(transformer::foreign(self, &self.0.sizes, &[], head)?
            .map(|it| Foreign { zeros: lacking.collect(), ..it }))
    }
}
