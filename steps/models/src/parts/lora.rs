//! Low-rank adapters on a model.

use std::num::NonZeroUsize;

use engine_core::{Config, Error, Part, Result};
use engine_nn::{Graph, Lora, Parameters, Value, passes};
use engine_train::model::{Decoder, Model, Ports};
use engine_train::weights::FurtherTensor;
use engine_train::{Attachment, range};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Low-rank adapters, which learn in place of the dense layers that they stand beside.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Adapters {
    /// The width between an adapter's two matrices.
    rank: NonZeroUsize,
    /// An adapter's output is scaled by `alpha` over `rank`. By default `alpha` is twice `rank`.
    alpha: Option<f64>,
    /// The share of an adapter's inputs to drop in training.
    dropout: f64,
    /// The last parts of the names of the layers to adapt, such as `q_proj`. By default, all dense layers.
    targets: Vec<String>,
}

impl Default for Adapters {
    fn default() -> Self {
        Self { rank: const { NonZeroUsize::new(8).unwrap() }, alpha: None, dropout: 0.0, targets: Vec::new() }
    }
}

impl Adapters {
    /// The ends of the names of an adapter's two matrices, `[rank, inputs]` and `[outputs, rank]`.
    pub const MATRICES: [&str; 2] = [".lora_A.weight", ".lora_B.weight"];

    pub fn validate(&self) -> Result<()> {
        self.alpha.map_or(Ok(()), |alpha| range::positive("alpha", alpha))?;
        range::fraction_below_one("dropout", self.dropout)
    }

    pub fn settings(&self) -> Lora {
        let alpha = self.alpha.unwrap_or(2.0 * self.rank.get() as f64) as f32;
        Lora { rank: self.rank.get(), alpha, dropout: self.dropout as f32, targets: self.targets.clone() }
    }

    /// Checks that there is an adapter among `parameters` for each target.
    fn require_in(&self, parameters: &Parameters) -> Result<()> {
        let adapted: Vec<&str> =
            parameters.iter().filter_map(|it| it.name.strip_suffix(Self::MATRICES[0])).collect();
        for target in &self.targets {
            let alone = Lora { targets: vec![target.clone()], ..self.settings() };
            if !adapted.iter().any(|layer| alone.adapts(layer)) {
                let matrices =
                    parameters.iter().filter(|it| it.shape.len() == 2 && !it.name.contains(".lora_"));
                let layers = std::collections::BTreeSet::from_iter(
                    matrices.filter_map(|it| it.name.rsplit('.').nth(1)),
                );
                return Err(Error::unknown(
                    "dense layer to adapt",
                    target,
                    layers.into_iter().filter(|it| it != target),
                ));
            }
        }
        if adapted.is_empty() {
            return Err(
                Error::new("the model has no dense layers to adapt").hint("`freeze` its `backbone` instead")
            );
        }
        Ok(())
    }
}

/// A model whose weights stay as they are, while adapters learn. It is what `pretrained` with `lora` stores.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Adapted {
    /// The model.
    pub model: Part<dyn Model>,
    #[serde(flatten)]
    pub adapters: Adapters,
}

impl Config for Adapted {
    const NAME: &str = "lora";
    const VERSION: Option<u32> = Some(1);

    fn validate(&self) -> Result<()> {
        self.adapters.validate()
    }
}

impl Model for Adapted {
    fn build(&self, graph: &mut Graph, ports: &Ports) -> Result<Value> {
        let first = graph.nodes().len();
        let outputs = self.model.build(graph, ports)?;
        passes::adapt(graph, first, &self.adapters.settings())?;
        self.adapters.require_in(&Parameters::of([&*graph])?)?;
        Ok(outputs)
    }

    fn head(&self, parameters: &Parameters) -> Vec<String> {
        self.model.head(parameters)
    }

    fn max_length(&self) -> Option<usize> {
        self.model.max_length()
    }

    fn deterministic(&self) -> bool {
        self.model.deterministic()
    }

    fn attachment(&self) -> Option<&Attachment> {
        self.model.attachment()
    }

    fn further_tensors(&self) -> Result<Vec<FurtherTensor>> {
        self.model.further_tensors()
    }

    fn reads_targets(&self) -> bool {
        self.model.reads_targets()
    }

    fn mixes_examples(&self) -> bool {
        self.model.mixes_examples()
    }

    fn reads_padding(&self) -> bool {
        self.model.reads_padding()
    }

    fn decoder(&self) -> Option<Decoder<'_>> {
        self.model.decoder()
    }

    fn adapted(&self) -> Option<(&Part<dyn Model>, Lora)> {
        Some((&self.model, self.adapters.settings()))
    }
}
