//! The model that starts from a checkpoint.

use engine_core::config::{by_shape, parse};
use engine_core::{Config, Error, Input, Part, Registry, Result, ResultExt};
use engine_nn::{Graph, Value};
use engine_train::model::{Model, Origin, Ports};
use engine_train::range;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};

use crate::checkpoint::{Checkpoint, Description, Trainable, traced};
use crate::parts::{Adapted, Adapters, BertModel, GptModel, LlamaModel, ResNetModel, VitModel};
use crate::torch::{TracedModel, implied_trace};

/// A checkpoint of transformers or timm, with its tokenizer or image statistics. It gets a new head unless the data's
/// labels are its own. One that no built-in model fits is traced in PyTorch.
#[derive(Serialize, JsonSchema)]
pub struct Pretrained {
    #[serde(flatten)]
    fields: Fields,
    #[schemars(skip)]
    trace: Option<Input>,
}

impl<'de> Deserialize<'de> for Pretrained {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        by_shape(deserializer, |written| Ok(Self { fields: parse(written)?, trace: implied_trace(written) }))
    }
}

#[derive(Serialize, Deserialize, JsonSchema)]
struct Fields {
    /// A folder with `config.json` and safetensors, or `hf://[ORG/]NAME[@REVISION]`.
    path: Input<Trainable>,
    /// Trains low-rank adapters and any new head, and leaves the checkpoint's weights as they are.
    lora: Option<Adapters>,
    /// Takes the place of all the checkpoint's rates of dropout.
    dropout: Option<f64>,
    /// Runs the Python code that comes with the checkpoint, if its config names any. Set it only for code that you trust.
    #[serde(default)]
    trust_remote_code: bool,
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
            + TracedModel::RAISES,
    );

    fn validate(&self) -> Result<()> {
        self.fields.lora.as_ref().map_or(Ok(()), Adapters::validate).at("lora")?;
        self.fields.dropout.map_or(Ok(()), |rate| range::fraction_below_one("dropout", rate))
    }
}

const fn raises<P: Config>() -> u32 {
    P::VERSION.expect("built-in parts have versions") - 1
}

impl Pretrained {
    fn blame(&self) -> impl Fn(Error) -> Error + use<> {
        let failure = format!("cannot use the checkpoint `{}`", self.fields.path);
        move |error| error.context(&failure).at("path")
    }

    fn is_traced(&self) -> bool {
        self.fields.path.path().is_ok_and(|folder| traced::why_traced(folder).is_some())
    }
}

impl Model for Pretrained {
    fn dictates(&self) -> Result<engine_data::Pretrained> {
        let folder = self.fields.path.path()?;
        let inputs = if self.is_traced() {
            traced::inputs(folder)
        } else {
            Description::read(folder).map(|it| it.preprocessing)
        };
        inputs.map_err(self.blame())
    }

    fn build(&self, _: &mut Graph, _: &Ports) -> Result<Value> {
        Err(Error::new("a `pretrained` model cannot stand here")
            .hint("it can be the whole model, or that of an `encoder` among a `graph`'s own layers"))
    }

    fn origin(&self, registry: &Registry) -> Result<Option<Origin>> {
        let blame = self.blame();
        if let Some(trace) = self.trace.as_ref().filter(|_| self.is_traced()) {
            return TracedModel::origin_in(trace.path()?, self.fields.lora.clone(), self.dictates()?)
                .map(Some);
        }
        let mut checkpoint = Checkpoint::open(self.fields.path.path()?).map_err(&blame)?;
        if let (Some(rate), Some(fields)) =
            (self.fields.dropout, checkpoint.description.architecture.as_object_mut())
        {
            fields.retain(|name, _| !name.ends_with("_dropout"));
            fields.insert("dropout".into(), rate.into());
        } else if let Some(error) = checkpoint.description.other_dropout.take() {
            return Err(blame(error.hint("set the model's `dropout`, which takes its place")));
        }
        let mut architecture = checkpoint.model(registry).map_err(&blame)?;
        if let Some(adapters) = self.fields.lora.clone() {
            architecture = Part::new(Adapted { model: architecture, adapters }, |part| part);
        }
        let preprocessing = checkpoint.description.preprocessing.clone();
        let weights =
            move |signature: &_, parameter: &_| checkpoint.values(signature, parameter).map_err(&blame);
        Ok(Some(Origin { architecture, preprocessing, weights: Box::new(weights) }))
    }
}
