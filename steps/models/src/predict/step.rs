//! The step that predicts.

use std::fs::File;
use std::io::BufWriter;
use std::num::NonZeroUsize;

use engine_core::dependencies::Surroundings;
use engine_core::{Config, Context, Error, Files, Input, Ref, Result, ResultExt, Step};
use engine_data::{Dataset, DatasetKind, Reading};
use engine_nn::Precision;
use engine_python::preparation::Preparation;
use engine_train::ModelKind;
use engine_train::device::Device;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Destination, Format, Prediction};
use crate::ReadyModel;
use crate::checkpoint::OrCheckpoint;

/// Writes a model's answer for each example to `predictions.csv` or `predictions.jsonl`, and masks to `masks`.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Predict {
    /// A trained model, or a checkpoint as a folder or `hf://ORG/NAME`.
    model: Input<OrCheckpoint<ModelKind>>,
    /// The head to use, if the model has several.
    head: Option<String>,
    /// New input: a table, a text file with an example on each line, an image, a folder of images, or arrays.
    input: Option<Input>,
    /// How `input` is written, in the fields of `data::table`, where the file does not tell.
    #[serde(skip_serializing_if = "Option::is_none")]
    reading: Option<Reading>,
    /// A dataset, in place of `input`.
    dataset: Option<Ref<DatasetKind>>,
    /// The split of `dataset`.
    #[serde(default = "Predict::default_split")]
    split: String,
    /// The format of the predictions.
    #[serde(default)]
    format: Format,
    /// Gives only this many of the likeliest classes, in place of a probability for each.
    top: Option<NonZeroUsize>,
    /// What matrix products are rounded to.
    #[serde(default, skip_serializing_if = "Precision::is_f32")]
    precision: Precision,
    /// Where the model runs.
    #[serde(default, skip_serializing_if = "Device::is_cpu")]
    device: Device,
    /// Runs the Python code with which a model that is no step's result prepares its rows.
    #[serde(default, skip_serializing)]
    trust_code: bool,
}

impl Predict {
    fn default_split() -> String {
        "test".into()
    }

    /// What is applied to `input`. A dataset is taken as it is.
    fn preparation(&self) -> Option<Preparation> {
        self.input.as_ref().and_then(|_| Preparation::of(self.model.path().ok()?))
    }

    fn read<'a>(&self, context: &Context, model: &'a ReadyModel) -> Result<Prediction<'a>> {
        match (&self.input, &self.dataset) {
            (Some(input), _) => {
                let mut path = input.path()?.to_owned();
                if let Some(preparation) = self.preparation() {
                    let is_trusted = self.model.is_reference() || self.trust_code;
                    let preparation =
                        preparation.require_trust(is_trusted, "set `trust_code`").at("model")?;
                    path = preparation.apply_in(context, model.head(), &path).at("input")?;
                }
                Prediction::of_path(model, &path, &self.reading.clone().unwrap_or_default()).at("input")
            }
            (_, Some(dataset)) => {
                let split = Dataset::open(dataset.path()?).at("dataset")?.split(&self.split).at("split")?;
                Prediction::of_split(model, split).at("dataset")
            }
            _ => unreachable!("validation asks for one"),
        }
    }
}

impl Config for Predict {
    const NAME: &str = "predict";
    const VERSION: Option<u32> = engine_train::numeric_version(4);

    fn validate(&self) -> Result<()> {
        match (&self.input, &self.dataset) {
            (None, None) => {
                Err(Error::new("there is nothing to predict for").hint("add `input` or `dataset`"))
            }
            (Some(_), Some(_)) => Err(Error::new("give `input` or `dataset`, not both").at("dataset")),
            (Some(_), _) if self.split != Self::default_split() => {
                Err(Error::new("only a `dataset` has splits").at("split"))
            }
            (None, _) if self.reading.is_some() => Err(Error::new("only `input` is read here").at("reading")),
            _ => self.reading.as_ref().map_or(Ok(()), Reading::validate).at("reading"),
        }
    }
}

impl Step for Predict {
    type Output = Files;

    fn run(&self, context: &Context) -> Result<()> {
        let model =
            ReadyModel::open(self.model.path()?, self.head.as_deref(), context.registry()).at("model")?;
        let prediction = self.read(context, &model)?;
        prediction.notes().iter().for_each(|note| context.notice(note));

        let (masks, progress) =
            (context.output().join("masks"), context.progress(prediction.examples() as u64, "examples"));
        let destination = Destination {
            format: self.format,
            top: self.top,
            precision: self.precision,
            masks: Some(&masks),
            cores: context.cores(),
            memory: context.memory_limit(),
        };
        let file =
            File::create(context.output().join("predictions").with_extension(self.format.extension()))?;
        prediction.write_on(
            self.device.open(context)?,
            &destination,
            &mut BufWriter::new(file),
            |count| {
                progress.advance(count as u64);
                context.stop_if_interrupted()
            },
        )?;
        context.write_json("metrics.json", &json!({"count": prediction.examples()}))
    }

    fn check(&self) -> Result<()> {
        let facts = self.dataset.as_ref().and_then(|dataset| dataset.facts());
        facts.map_or(Ok(()), |facts| facts.check_split(&self.split)).at("split")
    }

    fn deterministic(&self) -> bool {
        self.device.is_cpu()
    }

    fn surroundings(&self) -> Option<Surroundings> {
        self.preparation().map(|it| it.surroundings())
    }

    fn max_cores(&self) -> usize {
        usize::MAX
    }
}
