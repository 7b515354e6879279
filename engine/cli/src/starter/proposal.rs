//! A proposed pipeline, and its text with comments.

use std::fmt::{Display, Write};

use engine_core::{Error, Result};
use engine_data::survey::split_word;
use serde_json::Value;

/// With fewer examples than this, a validation split would be too small to tell anything.
const FEWEST_TO_VALIDATE: usize = 100;
/// On fewer validation examples, F1 is often at its highest after a few updates, and would pick weights that are
/// barely trained.
const FEWEST_TO_PICK_BY_F1: usize = 150;

/// The steps `data`, `model` and `score`, and perhaps more.
pub(crate) struct Proposal {
    /// What was found in the data, and what the pipeline does with it.
    pub summary: String,
    pub(super) data: Fields,
    pub(super) model: Fields,
    pub(super) score: Fields,
    /// The loss of classes rises with a model's confidence, so it picks weights too early.
    pub(super) picks_by_f1: bool,
    pub(super) fewest_to_validate: usize,
    /// The training images' augmentations as JSON, and a comment on them.
    pub(super) augment: Option<(String, &'static str)>,
    pub(super) more: Vec<(&'static str, Fields)>,
}

/// The lines of one step.
pub(super) struct Fields(String);

impl Fields {
    pub fn of(step_type: &str) -> Self {
        let mut fields = Fields(String::new());
        fields.text("type", step_type);
        fields
    }

    /// A step that takes the trained model.
    pub fn of_model(step_type: &str) -> Self {
        let mut fields = Fields::of(step_type);
        fields.json("model", r#"{"ref": "model"}"#);
        fields
    }

    pub fn json(&mut self, name: &str, json: impl Display) -> &mut Self {
        let _ = writeln!(self.0, "      {}: {json},", quoted(name));
        self
    }

    pub fn text(&mut self, name: &str, text: &str) -> &mut Self {
        self.json(name, quoted(text))
    }

    /// A comment on the next field. It must be one line.
    pub fn note(&mut self, note: impl Display) -> &mut Self {
        let _ = writeln!(self.0, "      // {note}");
        self
    }
}

impl Proposal {
    pub(super) fn new(summary: String, data: Fields) -> Self {
        let (mut model, mut score) = (Fields::of("train"), Fields::of_model("eval"));
        for step in [&mut model, &mut score] {
            step.json("dataset", r#"{"ref": "data"}"#);
        }
        Proposal {
            summary,
            data,
            model,
            score,
            picks_by_f1: false,
            fewest_to_validate: FEWEST_TO_VALIDATE,
            augment: None,
            more: Vec::new(),
        }
    }

    /// AdamW on a cosine schedule.
    pub(super) fn optimize(&mut self, learning_rate: f64, batch_size: usize) -> &mut Fields {
        self.model
            .json("optimizer", format_args!(r#"{{"type": "adamw", "learning_rate": {learning_rate}}}"#))
            .json("lr_scheduler", r#"{"type": "cosine", "warmup_steps": 20}"#);
        let augment = self.augment.as_ref().map(|(json, note)| {
            self.model.note(note);
            format!(r#", "augment": {json}"#)
        });
        let augment = augment.unwrap_or_default();
        self.model.json("train_dataloader", format_args!(r#"{{"batch_size": {batch_size}{augment}}}"#))
    }

    /// Validates and scores on the data's own `splits`, which come with their sizes. What is missing is set aside
    /// from `train`, under a name that is not `taken`. Validation picks the best weights, so the score needs a
    /// split of its own.
    pub(super) fn use_own_splits(&mut self, splits: &[(String, usize)], taken: &[&str]) -> Result<()> {
        let train = splits.iter().find(|(name, _)| name == "train");
        let examples = train.ok_or_else(|| Error::new("the data has splits, and none named `train`"))?.1;
        let named = |word| splits.iter().find(|(name, _)| split_word(name) == Some(word));
        let free = |usual, other| {
            if taken.contains(&usual) || splits.iter().any(|(name, _)| name == usual) { other } else { usual }
        };
        let (validation, test) = (free("validation", "tuning"), free("test", "holdout"));
        let validates = examples >= self.fewest_to_validate;
        let (scored, fractions) = match (named("validation"), named("test")) {
            (Some((validation, size)), Some((test, _))) => {
                self.picks_by_f1 &= *size >= FEWEST_TO_PICK_BY_F1;
                self.use_splits(Some(validation), test);
                return Ok(());
            }
            (Some((own, _)), None) | (None, Some((own, _))) => {
                (own.as_str(), validates.then(|| format!(r#"{{"train": 0.85, "{validation}": 0.15}}"#)))
            }
            (None, None) if validates => {
                (test, Some(format!(r#"{{"train": 0.7, "{validation}": 0.15, "{test}": 0.15}}"#)))
            }
            (None, None) => (test, Some(format!(r#"{{"train": 0.8, "{test}": 0.2}}"#))),
        };
        self.picks_by_f1 &= examples * 15 / 100 >= FEWEST_TO_PICK_BY_F1;
        fractions.iter().for_each(|fractions| _ = self.data.json("splits", fractions));
        self.use_splits(validates.then_some(validation), scored);
        Ok(())
    }

    /// Adds a step that predicts for a `split` of the data, or for an `input`.
    pub(super) fn predict(&mut self, field: &str, value: &str) -> &mut Fields {
        let mut step = Fields::of_model("predict");
        if field == "split" {
            step.json("dataset", r#"{"ref": "data"}"#);
        }
        self.more.push(("predictions", step));
        self.more.last_mut().expect("it was just added").1.text(field, value)
    }

    pub(super) fn use_splits(&mut self, validation: Option<&str>, scored: &str) {
        if let Some(validation) = validation {
            self.model.note("The weights that do best on this split are kept.");
            self.model.text("validation_split", validation).text("select", "best");
            if self.picks_by_f1 {
                self.model.text("val_metric_name", "f1");
            }
        }
        self.score.note("Training never sees this split.").text("split", scored);
    }

    /// The text of the pipeline's file.
    pub fn pipeline(&self) -> String {
        let options = textwrap::Options::new(100).initial_indent("// ").subsequent_indent("// ");
        let advice = "`engine run` runs what is not cached, and `engine help train` lists a type's fields.";
        let steps = [("data", &self.data), ("model", &self.model), ("score", &self.score)].into_iter();
        let steps =
            steps.chain(self.more.iter().map(|(name, fields)| (*name, fields))).map(|(name, fields)| {
                format!("    \"{name}\": {{\n{}\n    }}", fields.0.trim_end().trim_end_matches(','))
            });
        let comment = textwrap::fill(&format!("{}\n{advice}", self.summary), options);
        format!("{comment}\n{{\n  \"steps\": {{\n{}\n  }}\n}}\n", steps.collect::<Vec<_>>().join(",\n"))
    }
}

/// As a JSON string, which also keeps the user's text from ending a comment.
pub(super) fn quoted(text: &str) -> String {
    Value::from(text).to_string()
}

/// As a JSON list of strings.
pub(super) fn listed(texts: &[impl AsRef<str>]) -> String {
    format!("[{}]", texts.iter().map(|text| quoted(text.as_ref())).collect::<Vec<_>>().join(", "))
}
