//! `llama`.

use engine_core::{Config, Error, Result};
use engine_nn::models::Llama;
use engine_nn::{Graph, Parameters, Value};
use engine_train::Head;
use engine_train::model::{Decoder, Foreign, Model, Ports};
use engine_train::range;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::transformer;

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct LlamaModel(pub Llama);

impl Config for LlamaModel {
    const NAME: &str = "llama";
    const VERSION: Option<u32> = Some(1);

    fn validate(&self) -> Result<()> {
        let llama = &self.0;
        transformer::validate(&llama.sizes, llama.epsilon)?;
        transformer::require_divides(("key_heads", llama.key_heads()), ("heads", llama.sizes.heads.get()))?;
        llama.head_width.map_or(Ok(()), |width| transformer::validate_width("head_width", width))?;
        if !llama.head_width().is_multiple_of(2) {
            let error =
                Error::new(format!("rotary positions need heads of even width, not {}", llama.head_width()));
            return Err(error.at(if llama.head_width.is_some() { "head_width" } else { "heads" }));
        }
        if let Some(scaling) = llama.rope_scaling {
            range::positive("rope_scaling.factor", scaling.factor)?;
            if scaling.high_freq_factor <= scaling.low_freq_factor {
                return Err(Error::new("must be above `low_freq_factor`").at("rope_scaling.high_freq_factor"));
            }
        }
        range::positive("rope_theta", llama.rope_theta)
    }
}

impl Model for LlamaModel {
    fn build(&self, graph: &mut Graph, ports: &Ports) -> Result<Value> {
        let text = transformer::text(ports, Self::NAME, [self.0.vocabulary, self.0.context])?;
        Ok(self.0.build(graph, text, transformer::readout(ports, Self::NAME)?)?)
    }

    fn max_length(&self) -> Option<usize> {
        self.0.context.map(Into::into)
    }

    fn head(&self, parameters: &Parameters) -> Vec<String> {
        transformer::decoder_head(parameters, "model.norm")
    }

    fn decoder(&self) -> Option<Decoder<'_>> {
        Some(Decoder { context: self.max_length(), end_tokens: &self.0.end_tokens, recomputes: false })
    }

    fn foreign(&self, head: &Head, _: &Parameters) -> Result<Option<Foreign>> {
        let llama = &self.0;
        let own = [
            ("feed_forward", llama.inner_width()),
            ("key_heads", llama.key_heads()),
            ("head_width", llama.head_width()),
        ];
        transformer::foreign(self, &llama.sizes, &own, head)
    }
}
