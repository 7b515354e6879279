//! The model that starts from a checkpoint.

use engine_core::{Any, Config, Error, Input, Part, Registry, Result, ResultExt};
use engine_nn::{Graph, Value};
use engine_train::model::{Model, Origin, Ports};
use engine_train::range;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::checkpoint::{Checkpoint, OrCheckpoint};
use crate::parts::{Adapted, Adapters, BertModel, GptModel, LlamaModel, ResNetModel, VitModel};

/// A ResNet from timm, or a GPT-2, Llama, BERT or ViT from transformers, with its tokenizer or image
/// statistics. It gets a new head unless the data's labels are its own.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Pretrained {
    /// A folder with `config.json` and safetensors, or `hf://[ORG/]NAME[@REVISION]`.
    path: Input<OrCheckpoint<Any>>,
    /// Trains low-rank adapters and any new head, and leaves the checkpoint's weights as they are.
    lora: Option<Adapters>,
    /// Takes the place of all the checkpoint's rates of dropout.
    dropout: Option<f64>,
}

impl Config for Pretrained {
    const NAME: &str = "pretrained";
    /// A pipeline does not name the part that a checkpoint becomes, so the versions of all count here.
    const VERSION: Option<u32> = Some(
        3 + raises::<ResNetModel>()
            + raises::<GptModel>()
            + raises::<LlamaModel>()
            + raises::<BertModel>()
            + raises::<VitModel>()
            + raises::<Adapted>(),
    );

    fn validate(&self) -> Result<()> {
        self.lora.as_ref().map_or(Ok(()), Adapters::validate).at("lora")?;
        self.dropout.map_or(Ok(()), |rate| range::fraction_below_one("dropout", rate))
    }
}

const fn raises<P: Config>() -> u32 {
    P::VERSION.expect("built-in parts have versions") - 1
}

impl Model for Pretrained {
    fn build(&self, _: &mut Graph, _: &Ports) -> Result<Value> {
        Err(Error::new("a `pretrained` model cannot stand here")
            .hint("it can be the whole model, or that of an `encoder` among a `graph`'s own layers"))
    }

    fn origin(&self, registry: &Registry) -> Result<Option<Origin>> {
        let failure = format!("cannot use the checkpoint `{}`", self.path);
        let blame = move |error: Error| error.context(&failure).at("path");
        let mut checkpoint = Checkpoint::open(self.path.path()?).map_err(&blame)?;
        if let (Some(rate), Some(fields)) =
            (self.dropout, checkpoint.description.architecture.as_object_mut())
        {
            fields.retain(|name, _| !name.ends_with("_dropout"));
            fields.insert("dropout".into(), rate.into());
        } else if let Some(error) = checkpoint.description.other_dropout.take() {
            return Err(blame(error.hint("set the model's `dropout`, which takes its place")));
        }
        let mut architecture = checkpoint.model(registry).map_err(&blame)?;
        if let Some(adapters) = self.lora.clone() {
            architecture = Part::new(Adapted { model: architecture, adapters }, |part| part);
        }
        let preprocessing = checkpoint.description.preprocessing.clone();
        let weights =
            move |signature: &_, parameter: &_| checkpoint.values(signature, parameter).map_err(&blame);
        Ok(Some(Origin { architecture, preprocessing, weights: Box::new(weights) }))
    }
}
