//! What a model learns about its data before any weight: scaling, vocabularies and the order of labels.

mod arrays;
mod categories;
mod counter;
pub(crate) mod features;
pub(crate) mod image;
pub(crate) mod moments;
mod pooled;
pub(crate) mod scaling;
mod settings;
mod signature;
pub(crate) mod target;
pub(crate) mod target_scaling;
mod text;

pub use counter::{is_counter, is_named_as_identifier};
pub use image::ImageStatistics;
pub use settings::{PreprocessingSettings, ScalingMethod, TargetTransform};
pub use signature::{Input, InputKind, Signature, TargetKind};

use crate::Reading;
use crate::dataset::schema::{IMAGE, LABEL, Role, Storage, TEXT};
use crate::{Split, Tokenizer};
use engine_core::{Error, Result, ResultExt};
use engine_formats::image::Framing;
use engine_formats::table::same_name;
use features::Feature;
use image::ImageInput;
use pooled::Pooled;
use scaling::Scaling;
use serde::{Deserialize, Serialize};
use std::path::Path;
use target::Target;

use crate::HuggingFaceTokenizer;

/// What a pretrained model dictates, in place of what would be fitted.
#[derive(Clone, Debug, Default)]
pub struct Pretrained {
    /// The model's tokenizer.
    pub tokenizer: Option<Tokenizer>,
    /// The most tokens that the model can take.
    pub max_length: Option<usize>,
    /// Height and width, for a model that takes only one size.
    pub image_size: Option<[usize; 2]>,
    /// The statistics that the model was trained with, which also fix the number of channels.
    pub image_statistics: Option<ImageStatistics>,
}

/// The way from raw columns to a model's inputs and target. It is stored with the model, and applies
/// to any dataset that has columns of the same names.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Preprocessing {
    pub(crate) inputs: Vec<InputRule>,
    pub(crate) target: Target,
    pub(crate) tokenizer: Option<Tokenizer>,
    /// Whether the tokenizer came with a checkpoint, which then knows its start token and all its positions.
    has_pretrained_tokenizer: bool,
    /// Columns that were empty or only identified rows.
    ignored: Vec<String>,
    /// What the user should know about the latest fit.
    #[serde(skip)]
    notes: Vec<String>,
    /// How the training table was read.
    pub(crate) reading: Option<Reading>,
    /// How a checkpoint that is used as it is scales and crops new photos. Other models do as their dataset did.
    #[serde(skip)]
    pub(crate) framing: Option<Framing>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub(crate) enum InputRule {
    Features {
        columns: Vec<Feature>,
    },
    /// Without any `scaling`, it is used as it is.
    Array {
        column: String,
        width: usize,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        scaling: Vec<Scaling>,
    },
    Image(ImageInput),
    Text {
        column: String,
        max_length: usize,
    },
    Tokens {
        column: String,
        vocabulary: usize,
        length: usize,
    },
    Document {
        column: String,
        context: usize,
    },
}

impl Preprocessing {
    /// The names of the target's columns.
    pub fn target_columns(&self) -> &[String] {
        self.target.columns()
    }

    /// Fits on the rows of one split, so that nothing of the others leaks into the model.
    pub fn fit(split: &Split, pretrained: &Pretrained) -> Result<Self> {
        Self::fit_jointly(std::slice::from_ref(split), &[], pretrained, &PreprocessingSettings::default())
    }

    /// Fits the target on the splits that are a head's `own`, of which there must be one, and the inputs on
    /// those and the splits of `other` heads. The first decides which columns there are.
    pub fn fit_jointly(
        own: &[Split],
        other: &[Split],
        pretrained: &Pretrained,
        settings: &PreprocessingSettings,
    ) -> Result<Self> {
        let (splits, dataset, mut notes) = ([own, other].concat(), own[0].dataset(), Vec::new());
        if let Some(empty) = splits.iter().find(|split| split.is_empty()) {
            return Err(Error::new(format!("the split `{}` is empty", empty.name())));
        }
        let columns =
            Vec::from_iter(dataset.columns_in(Role::Input).map(|column| Pooled::new(column, &splits)));
        let all = splits.iter().flat_map(|split| split.dataset().columns_in(Role::Input));
        let unshared = all.filter(|column| dataset.column(&column.name).is_err());
        notes.extend(
            unshared
                .map(|column| format!("column `{}` is not used, as not all datasets have it", column.name)),
        );

        let (features, ignored) = features::fit(&columns, &splits, settings, &mut notes)?;
        let tokenizer = text::fit_tokenizer(&columns, pretrained, settings)?;
        let max_length = match &tokenizer {
            Some(tokenizer) => text::fit_max_length(&columns, tokenizer, pretrained.max_length, settings)?,
            None => 0,
        };
        let mut inputs =
            Vec::from_iter((!features.is_empty()).then_some(InputRule::Features { columns: features }));
        for column in &columns {
            inputs.extend(InputRule::fit(column, pretrained, max_length, &mut notes)?);
        }
        if inputs.is_empty() {
            let error = Error::new("the dataset has no column to learn from");
            return Err(match ignored.first() {
                Some(name) => error.hint(format!(
                    "`{name}` is empty or different in each row; if it is prose, list it in `text`, and if it is a \
                     quantity, in `preprocessing.keep`"
                )),
                None => error,
            });
        }
        Ok(Self {
            inputs,
            target: Target::fit(own, settings, &mut notes)?,
            tokenizer,
            has_pretrained_tokenizer: pretrained.tokenizer.is_some(),
            ignored,
            notes,
            reading: dataset.reading().cloned(),
            framing: None,
        })
    }

    /// The preprocessing of a checkpoint that is used as it is: one input, `image` or `text`, and its own
    /// `labels` in their order. Without labels, it predicts the next token.
    pub fn of_checkpoint(pretrained: &Pretrained, labels: Option<Vec<String>>) -> Result<Self> {
        let (column, max_length) = (TEXT.to_owned(), pretrained.max_length.unwrap_or(text::LEAST_LENGTH));
        let input = match (pretrained, &labels) {
            (Pretrained { tokenizer: Some(_), .. }, None) => {
                InputRule::Document { column, context: max_length }
            }
            (Pretrained { tokenizer: Some(_), .. }, Some(_)) => InputRule::Text { column, max_length },
            (Pretrained { image_size: Some(size), image_statistics: Some(statistics), .. }, Some(_)) => {
                InputRule::Image(ImageInput::new(IMAGE, *size, statistics.clone()))
            }
            _ => {
                return Err(Error::new(
                    "the checkpoint has no tokenizer, nor labels with the size and statistics of its images",
                ));
            }
        };
        let target =
            labels.map_or(Target::NextToken, |labels| Target::Classes { column: LABEL.into(), labels });
        Ok(Self {
            inputs: vec![input],
            target,
            tokenizer: pretrained.tokenizer.clone(),
            has_pretrained_tokenizer: pretrained.tokenizer.is_some(),
            ignored: Vec::new(),
            notes: Vec::new(),
            reading: None,
            framing: None,
        })
    }

    /// The same, but new photos get to the model's size by this `framing`, if one is given.
    pub fn framing_photos(self, framing: Option<Framing>) -> Self {
        Self { framing, ..self }
    }

    /// Refuses a table that has one of these columns in another unit than training had.
    pub(crate) fn check_units<'a>(
        &self,
        split: &Split,
        columns: impl Iterator<Item = &'a String> + Clone,
    ) -> Result<()> {
        let is_used = |name: &str| columns.clone().any(|column| same_name(column, name));
        Reading::check_units(
            split.dataset().reading(),
            self.reading.as_ref(),
            is_used,
            "the model's training data",
        )
    }

    /// Whether a row gives the same inputs and the same target under both.
    pub fn agrees_with(&self, other: &Self) -> bool {
        let files = [self, other].map(|it| it.tokenizer()?.hugging_face().map(HuggingFaceTokenizer::rules));
        let same_tokens = self.tokenizer == other.tokenizer || files[0].is_some() && files[0] == files[1];
        same_tokens && self.inputs == other.inputs && self.target == other.target
    }

    /// Whether the model started from a checkpoint that had a tokenizer.
    pub fn has_pretrained_tokenizer(&self) -> bool {
        self.has_pretrained_tokenizer
    }

    /// Keeps how inputs are treated, and fits the target anew, for a model that gets a new head.
    pub fn refit_target(&mut self, splits: &[Split], settings: &PreprocessingSettings) -> Result<()> {
        self.notes.clear();
        self.target = Target::fit(splits, settings, &mut self.notes)?;
        if let (Some(own), Some(new)) = (&mut self.reading, splits[0].dataset().reading()) {
            self.target.columns().iter().for_each(|column| own.adopt_unit(column, new));
        }
        Ok(())
    }

    /// Reads back what was serialised, with the files that [`write_files`](Self::write_files) put in `folder`.
    pub fn load(json: serde_json::Value, folder: &Path) -> Result<Self> {
        let mut loaded: Self =
            serde_json::from_value(json).context("the model's preprocessing is damaged")?;
        let read = || Ok(engine_formats::read_text(&folder.join(Tokenizer::FILE), None)?);
        loaded.tokenizer = loaded.tokenizer.map(|tokenizer| tokenizer.with_file(read)).transpose()?;
        Ok(loaded)
    }

    /// Writes what does not go in the JSON: a Hugging Face `tokenizer.json`, if there is one.
    pub fn write_files(&self, folder: &Path) -> Result<()> {
        let path = folder.join(Tokenizer::FILE);
        let file = self.tokenizer.as_ref().and_then(Tokenizer::file);
        file.map_or(Ok(()), |json| {
            std::fs::write(&path, json).context(format!("cannot write {}", path.display()))
        })
    }

    /// The tokenizer, if the model takes text.
    pub fn tokenizer(&self) -> Option<&Tokenizer> {
        self.tokenizer.as_ref()
    }

    /// The statistics that the first image input is standardised with, if there is one.
    pub fn image_statistics(&self) -> Option<&ImageStatistics> {
        self.images().find_map(|image| image.statistics.as_ref())
    }

    /// What the user should know about the fit, a line each.
    pub fn describe(&self) -> Vec<String> {
        self.notes.clone()
    }

    pub(crate) fn images(&self) -> impl Iterator<Item = &ImageInput> {
        self.inputs
            .iter()
            .filter_map(|rule| if let InputRule::Image(image) = rule { Some(image) } else { None })
    }

    /// Sets the height and width at which the model sees images, given those at which they are read.
    pub(crate) fn set_resolution(&mut self, resolution: impl Fn([usize; 2]) -> [usize; 2]) {
        for rule in &mut self.inputs {
            if let InputRule::Image(image) = rule {
                let own = image.required.unwrap_or(image.size);
                image.resolution = Some(resolution(own)).filter(|&size| size != own);
            }
        }
    }
}

impl InputRule {
    /// None for the features, which are several columns.
    fn column(&self) -> Option<&str> {
        match self {
            Self::Features { .. } => None,
            Self::Array { column, .. }
            | Self::Image(ImageInput { column, .. })
            | Self::Text { column, .. }
            | Self::Tokens { column, .. }
            | Self::Document { column, .. } => Some(column),
        }
    }

    /// None for the columns that are features.
    fn fit(
        pooled: &Pooled,
        pretrained: &Pretrained,
        max_length: usize,
        notes: &mut Vec<String>,
    ) -> Result<Option<Self>> {
        let column = pooled.name().clone();
        Ok(Some(match pooled.column.storage {
            Storage::Image { .. } => return Ok(ImageInput::fit_pooled(pooled, pretrained).map(Self::Image)),
            Storage::Array { ref shape, .. } | Storage::Doubles { ref shape, .. } => match shape[..] {
                [height, width, channels] => {
                    Self::Image(ImageInput::of_arrays(column, [height, width, channels]))
                }
                _ => {
                    let width = shape.iter().product();
                    Self::Array { column, width, scaling: arrays::fit_input(pooled, width, notes)? }
                }
            },
            Storage::Text { .. } => Self::Text { column, max_length },
            Storage::Tokens { .. } => {
                let [vocabulary, length] = pooled.token_sizes();
                Self::Tokens { column, vocabulary, length }
            }
            Storage::Document { context, .. } => {
                Self::Document { column, context: context.min(pretrained.max_length.unwrap_or(context)) }
            }
            Storage::Number { .. }
            | Storage::Date { .. }
            | Storage::Category { .. }
            | Storage::Mask { .. } => {
                return Ok(None);
            }
        }))
    }
}
