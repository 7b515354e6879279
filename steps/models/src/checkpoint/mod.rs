//! Checkpoints as timm and transformers save them: `config.json`, safetensors and preprocessing.

mod tensors;
pub mod timm;
pub mod traced;
pub mod transformers;

use std::collections::{BTreeMap, BTreeSet};
use std::marker::PhantomData;
use std::path::Path;

use engine_core::{Any, Error, Kind, Part, Registry, Result, ResultExt};
use engine_data::{HuggingFaceTokenizer, ImageStatistics, Pretrained, Signature, TargetKind, Tokenizer};
use engine_formats::image::Framing;
use engine_nn::Parameter;
use engine_train::Head;
use engine_train::model::Model;
use serde_json::Value;

use self::tensors::Tensors;
pub use self::tensors::files_among as weights_among;
use crate::parts::Adapters;

pub const CONFIG: &str = "config.json";
pub const TOKENIZER: &str = "tokenizer.json";
pub const IMAGE_PROCESSOR: &str = "preprocessor_config.json";
pub const GENERATION: &str = "generation_config.json";
/// The [role](Kind::ROLE) of an address whose checkpoint the engine itself will open.
pub const ROLE: &str = "checkpoint";

const TRACED: &str =
    "any other can be the whole `pretrained` model of a `train` step, whose `train_steps` may be 0";

/// The layers that give a number for each label.
const HEADS: [&str; 3] = ["fc.", "classifier.", "score."];
/// A part of BERT that some of its checkpoints leave out.
const POOLER: &str = "bert.pooler.";

/// An open checkpoint. Its tensors are read when they are asked for.
pub struct Checkpoint {
    pub description: Description,
    tensors: Tensors,
}

/// What a checkpoint's JSON files say.
pub struct Description {
    /// The model, as a pipeline would write it.
    pub architecture: Value,
    /// What its inputs must be like.
    pub preprocessing: Pretrained,
    /// The height and width of the images that it was trained on, even if it takes others.
    pub image_size: Option<[usize; 2]>,
    /// How it brings a photo to that size. Training takes a dataset's images, so there an error is no obstacle.
    pub framing: Option<Result<Framing>>,
    /// The names that it gives to the head's outputs, by their positions.
    pub labels: BTreeMap<usize, String>,
    /// Why its head cannot be used as it is, if that gives values, several labels, or a label for each token.
    pub other_task: Option<Error>,
    /// A kind of dropout that it asks for, and that training cannot give.
    pub other_dropout: Option<Error>,
}

/// An input that is a result of kind `K`, or else a checkpoint which the engine itself will open.
pub struct OrCheckpoint<K>(PhantomData<K>);

impl<K: Kind> Kind for OrCheckpoint<K> {
    const NAME: &str = K::NAME;
    const ROLE: &str = ROLE;
    type Facts = K::Facts;
}

/// The same for a checkpoint that is to be trained, and so may be one that has to be traced.
pub enum Trainable {}

impl Kind for Trainable {
    const NAME: &str = Any::NAME;
    const ROLE: &str = "checkpoint to train";
    type Facts = ();
}

/// Which of the files of a repository describe a checkpoint.
pub fn settings_among<'a>(names: &[&'a str]) -> Vec<&'a str> {
    let own = names.iter().copied().filter(|name| [CONFIG, IMAGE_PROCESSOR, GENERATION].contains(name));
    own.chain(HuggingFaceTokenizer::files_among(names)).collect()
}

impl Description {
    /// It needs no weights.
    pub fn read(folder: &Path) -> Result<Self> {
        let config = config_in(folder)?;
        if timm::wrote(&config) {
            timm::read(&config).context(CONFIG)
        } else {
            transformers::read(&config, folder)
        }
    }
}

impl Checkpoint {
    pub fn open(folder: &Path) -> Result<Self> {
        let mut checkpoint =
            Self { description: Description::read(folder)?, tensors: Tensors::open(folder)? };
        checkpoint.untie()?;
        checkpoint.choose_padding();
        Ok(checkpoint)
    }

    /// A decoder's own head skips what its config says. For a new one we are free to choose.
    fn choose_padding(&mut self) {
        let is_open = self.labels().is_none() && self.description.architecture.get("end_tokens").is_some();
        let Description { preprocessing: Pretrained { tokenizer, .. }, architecture, .. } =
            &mut self.description;
        if let Some(mut own) =
            tokenizer.as_ref().and_then(Tokenizer::hugging_face).filter(|_| is_open).cloned()
        {
            own.padding = transformers::padding_for_new_head(&own, architecture);
            *tokenizer = Some(own.into());
        }
    }

    /// Whatever the config says, transformers uses an output matrix that differs from the embeddings.
    fn untie(&mut self) -> Result<()> {
        const OUTPUT: &str = "lm_head.weight";
        if self.tensors.differ([OUTPUT, "model.embed_tokens.weight"]) {
            self.description.architecture["tie_embeddings"] = false.into();
        } else if self.tensors.differ([OUTPUT, "transformer.wte.weight"]) {
            return Err(Error::new(format!(
                "a GPT-2 whose `{OUTPUT}` is not its embeddings is not supported"
            )));
        }
        Ok(())
    }

    pub fn model(&self, registry: &Registry) -> Result<Part<dyn Model>> {
        // The error's field is not one of the pipeline's.
        registry.parse(&self.description.architecture).map_err(|error| Error::new(error).context(CONFIG))
    }

    /// The names of the outputs of its head, which are their positions if it gives none. `None` without a head.
    pub fn labels(&self) -> Option<Vec<String>> {
        let shape = HEADS.iter().find_map(|head| self.tensors.shape(&format!("{head}weight")))?;
        // A tensor without columns takes no room in its file, however many rows it claims.
        let &[count, (1..)] = shape else { return None };
        let (given, mut seen) = (&self.description.labels, BTreeSet::new());
        let is_for_this_head = given.keys().last().copied() == count.checked_sub(1);
        let label = |index: usize| match given.get(&index).filter(|_| is_for_this_head) {
            Some(name) if !seen.insert(name) => format!("{name} ({index})"),
            Some(name) if *name != format!("LABEL_{index}") => name.clone(),
            _ => index.to_string(),
        };
        Some((0..count).map(label).collect())
    }

    /// Checks that it has a tensor of this name and shape, without reading it.
    pub fn require(&self, parameter: &Parameter) -> Result<()> {
        self.tensors.locate(parameter).map(drop)
    }

    /// A parameter's values, or `None` for those that start anew: adapters, and a head for other labels.
    pub fn values(&self, signature: &Signature, parameter: &Parameter) -> Result<Option<Vec<f32>>> {
        let name = parameter.name.as_str();
        if HEADS.iter().any(|head| name.starts_with(head)) {
            return self.head_values(&signature.target, parameter);
        }
        let is_adapter = Adapters::MATRICES.iter().any(|matrix| name.ends_with(matrix));
        if is_adapter || name.starts_with(POOLER) && self.tensors.shape(name).is_none() {
            return Ok(None);
        }
        self.tensors.values(parameter).map(Some)
    }

    /// The head's rows in the order of the target's labels, if those are the checkpoint's. A regression
    /// learns on a scale that is fitted to its data, which no earlier head has.
    fn head_values(&self, target: &TargetKind, parameter: &Parameter) -> Result<Option<Vec<f32>>> {
        let (ours, theirs) = (target.labels(), self.labels().unwrap_or_default());
        let rows: Option<Vec<usize>> =
            ours.iter().map(|label| theirs.iter().position(|it| it == label)).collect();
        let is_reusable = ours.len() == theirs.len() && !matches!(target, TargetKind::Values { .. });
        let Some(rows) = rows.filter(|_| is_reusable) else { return Ok(None) };
        let values = self.tensors.values(parameter)?;
        let width = values.len() / rows.len();
        Ok(Some(rows.into_iter().flat_map(|row| &values[row * width..][..width]).copied().collect()))
    }
}

fn config_in(folder: &Path) -> Result<Value> {
    if !folder.join(CONFIG).is_file() {
        let error = Error::new(format!("it is not a folder with a {CONFIG}"));
        return Err(error.hint("to start from a model that `train` made, or from bare weights, use `init`"));
    }
    read_json(&folder.join(CONFIG))
}

/// A file that holds an object.
pub fn read_json(path: &Path) -> Result<Value> {
    let name = path.file_name().unwrap_or_default().display();
    serde_json::from_str(&engine_formats::read_text(path, None)?).map(Value::Object).context(name)
}

/// A field of a config that may be missing or null.
fn field<T: serde::de::DeserializeOwned>(config: &Value, name: &str) -> Result<Option<T>> {
    serde_json::from_value(config[name].clone()).context(format!("`{name}`"))
}

fn unsupported(name: &str, value: &Value) -> Error {
    Error::new(format!("`{name}` is {value}, which is not supported"))
}

/// The statistics of an image model, which takes grey or RGB.
fn statistics(mean: Vec<f32>, std: Vec<f32>) -> Result<ImageStatistics> {
    if matches!(mean.len(), 1 | 3) && std.len() == mean.len() && std.iter().all(|&it| it > 0.0) {
        return Ok(ImageStatistics { mean, std });
    }
    Err(Error::new(format!(
        "a mean of {mean:?} and a deviation of {std:?} are not those of grey or RGB images"
    )))
}

/// What a head's images are standardised with. Arrays are taken as they are.
fn statistics_of(head: &Head, channels: usize) -> ImageStatistics {
    let unchanged = ImageStatistics { mean: vec![0.0; channels], std: vec![1.0; channels] };
    head.preprocessing.image_statistics().cloned().unwrap_or(unchanged)
}
