//! `bert`.

use engine_core::{Config, Result};
use engine_nn::models::Bert;
use engine_nn::{Graph, Parameters, Value};
use engine_train::Head;
use engine_train::model::{Foreign, Model, Ports};
use engine_train::range;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{ports, transformer};

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct BertModel(pub Bert);

impl Config for BertModel {
    const NAME: &str = "bert";
    const VERSION: Option<u32> = Some(1);

    fn validate(&self) -> Result<()> {
        range::fraction_below_one("classifier_dropout", self.0.classifier_dropout.unwrap_or_default())?;
        transformer::validate(&self.0.sizes, self.0.epsilon)
    }
}

impl Model for BertModel {
    fn build(&self, graph: &mut Graph, ports: &Ports) -> Result<Value> {
        let text = transformer::text(ports, Self::NAME, [self.0.vocabulary, self.0.context])?;
        Ok(self.0.build(graph, text, ports::outputs(ports, Self::NAME)?)?)
    }

    fn max_length(&self) -> Option<usize> {
        self.0.context.map(Into::into)
    }

    fn foreign(&self, head: &Head, _: &Parameters) -> Result<Option<Foreign>> {
        transformer::foreign(self, &self.0.sizes, &[], head)
    }
}
