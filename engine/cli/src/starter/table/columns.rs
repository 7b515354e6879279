//! How each input column is best read.

use std::collections::BTreeSet;

use engine_core::{Error, OneOrMany, Result};
use engine_data::{InputKind, Preprocessing, Pretrained, Split, Tokenizer, is_named_as_identifier, survey};
use engine_formats::table::same_name;
use serde_json::{Map, Value, json};

use super::Look;
use super::images::{self, ImageColumn};
use crate::starter::Request;
use crate::starter::proposal::{Fields, listed, quoted};

const SAMPLED_ROWS: usize = 5_000;
/// Fitting also counts the words of the texts, which takes long on more rows.
const FITTED_ROWS: usize = 100_000;
/// A column with fewer texts than this has only stray notes.
const FEWEST_TEXTS: usize = 10;
/// Names and addresses are shorter than this on average, and sentences are longer.
const PROSE_WORDS: usize = 6;
/// More different sentences than this are not the set answers of a form, however often they repeat.
const MOST_ANSWERS: usize = 100;

/// The columns that need a field in the dataset step, or a branch in the model.
pub(super) struct Inputs {
    pub images: Vec<ImageColumn>,
    pub prose: Vec<String>,
    /// Whether training uses any other column.
    pub has_features: bool,
    /// Columns of a few words, as titles and names are, which are not read as text.
    phrases: Vec<String>,
    /// Columns of numbers that may rather be codes, as `store_id` is.
    codes: Vec<String>,
    /// Columns whose categories have several spellings, with an example.
    misspelt: Vec<(String, [String; 2])>,
    /// All that is dropped, if that is more than the user asked for.
    dropped: Vec<String>,
}

impl Inputs {
    pub fn of(look: &Look, request: &Request, targets: &[String]) -> Result<Self> {
        let given = |field| names_in(&look.fields, field);
        let kept_out = [targets, &given("group")?, &given("drop")?].concat();
        let names = look.dataset.input_names().filter(|name| !is_among(name, &kept_out));
        let mut names = Vec::from_iter(names.map(String::from));
        let images = images::find(look, request, &names)?;
        names.retain(|name| images.iter().all(|images| images.name != *name));

        let (sample, typed) =
            (look.train.sample(SAMPLED_ROWS, 0), look.fields.get("types").and_then(Value::as_object));
        let type_of =
            |name: &str| typed.into_iter().flatten().find(|(typed, _)| same_name(typed, name)).map(|it| it.1);
        let (mut prose, mut phrases, mut misspelt) = (Vec::new(), Vec::new(), Vec::new());
        for name in &names {
            let texts = Vec::from_iter(sample.strings(name).unwrap_or_default().into_iter().flatten());
            let stated =
                type_of(name).map(|kind| kind == "text").or(is_among(name, &given("text")?).then_some(true));
            if stated.unwrap_or_else(|| is_prose(&texts)) {
                prose.push(name.clone());
            } else if stated.is_none() && are_phrases(&texts) {
                phrases.push(name.clone());
            } else if !mostly_differ(&texts) && !look.fields.contains_key("merge_spellings") {
                // Letter case tells short symbols apart, such as `mW` and `MW`.
                let long = BTreeSet::from_iter(texts).into_iter().filter(|text| text.chars().count() > 2);
                misspelt.extend(
                    survey::lookalikes(long).next().map(|pair| (name.clone(), pair.map(String::from))),
                );
            }
        }
        let others =
            |apart: &[String]| Vec::from_iter(names.iter().filter(|name| !apart.contains(name)).cloned());
        if prose.is_empty()
            && images.is_empty()
            && !phrases.is_empty()
            && !has_features(look, &others(&phrases))?
        {
            prose = std::mem::take(&mut phrases);
        }
        let (has_branches, rest) = (!prose.is_empty() || !images.is_empty(), others(&prose));
        let has_features = has_features(look, &rest)?;
        if !has_branches && !has_features {
            return Err(Error::new(
                "the table has no column to learn from: the others are empty or only name the rows",
            )
            .hint(r#"to read a column as words, add --read 'types={"COLUMN": "text"}'"#));
        }
        let dropped =
            if has_features || rest.is_empty() { Vec::new() } else { [given("drop")?, rest].concat() };
        misspelt.retain(|(name, _)| !dropped.contains(name));
        let is_code = |name: &&String| {
            is_named_as_identifier(name)
                && type_of(name).is_none()
                && sample.numbers(name).is_ok_and(|numbers| are_repeated_whole_numbers(numbers.to_vec()))
        };
        let codes = names.iter().filter(is_code).cloned().collect();
        Ok(Inputs { images, prose, has_features, phrases, codes, misspelt, dropped })
    }

    /// The fields that [`write`](Self::write) writes, with whatever the user gave for them.
    pub fn fields(&self) -> impl Iterator<Item = &str> {
        ["images", "text"].into_iter().chain((!self.dropped.is_empty()).then_some("drop"))
    }

    pub fn write(&self, data: &mut Fields) {
        if !self.images.is_empty() {
            let entries =
                self.images.iter().map(|it| format!("{}: {}", quoted(&it.name), quoted(&it.folder)));
            data.note("The columns that name images, each with the folder that holds them.");
            data.json("images", format_args!("{{{}}}", Vec::from_iter(entries).join(", ")));
        }
        if !self.prose.is_empty() {
            data.note("Read as text. `drop` leaves a column out.").json("text", listed(&self.prose));
        }
        if !self.dropped.is_empty() {
            data.json("drop", listed(&self.dropped));
        }
        if let Some((_, [one, other])) = self.misspelt.first() {
            data.note(format_args!(
                "In these, spellings such as {} and {} are one category.",
                quoted(one),
                quoted(other)
            ));
            data.json("merge_spellings", listed(&Vec::from_iter(self.misspelt.iter().map(|(name, _)| name))));
        }
    }

    /// What the summary should say about its doubts.
    pub fn remarks(&self) -> impl Iterator<Item = String> {
        let doubts = [
            (&self.phrases, "names; to read one word by word", "text"),
            (&self.codes, "quantities; if one is a code", "category"),
        ];
        doubts.into_iter().filter(|(columns, ..)| !columns.is_empty()).map(|(columns, doubt, kind)| {
            format!(
                " It takes {} for {doubt}, add --read 'types={{\"COLUMN\":\"{kind}\"}}'.",
                listed(columns)
            )
        })
    }
}

fn names_in(fields: &Map<String, Value>, field: &str) -> Result<Vec<String>> {
    fields
        .get(field)
        .map_or(Ok(Vec::new()), |names| Ok(engine_core::config::parse::<OneOrMany<String>>(names)?.0))
}

fn is_among(name: &str, names: &[String]) -> bool {
    names.iter().any(|other| same_name(name, other))
}

/// Whether training would use any of these `columns`, if the other inputs are texts. It leaves out empty ones
/// and those that identify rows.
fn has_features(look: &Look, columns: &[String]) -> Result<bool> {
    let apart =
        Vec::from_iter(look.dataset.input_names().filter(|name| !columns.iter().any(|it| it == name)));
    let uses_any = |split: &Split| {
        let inputs =
            Preprocessing::fit(split, &Pretrained::default()).map(|fitted| fitted.signature().inputs);
        inputs.unwrap_or_default().iter().any(|input| matches!(input.kind, InputKind::Features { .. }))
    };
    if columns.is_empty() || apart.is_empty() {
        return Ok(!columns.is_empty() && uses_any(&look.train));
    }
    let mut fields = look.fields.clone();
    fields.insert("text".into(), json!(apart));
    let train = look.tables.read(&fields)?.split("train")?.sample(FITTED_ROWS, 0);
    // Training gets only a part of these rows, and a model with a branch for features must find some there.
    Ok(uses_any(&train) && uses_any(&train.sample(train.len() * 2 / 3, 0)))
}

fn is_prose(texts: &[&str]) -> bool {
    let vary = mostly_differ(texts) || BTreeSet::from_iter(texts).len() > MOST_ANSWERS;
    vary && texts.len() >= FEWEST_TEXTS && words(texts) >= PROSE_WORDS * texts.len()
}

fn are_repeated_whole_numbers(mut numbers: Vec<f64>) -> bool {
    numbers.retain(|number| !number.is_nan());
    numbers.sort_unstable_by(f64::total_cmp);
    let distinct = numbers.chunk_by(|a, b| a == b).count();
    distinct > 2 && distinct * 2 <= numbers.len() && numbers.iter().all(|number| number.fract() == 0.0)
}

fn are_phrases(texts: &[&str]) -> bool {
    mostly_differ(texts) && texts.len() >= FEWEST_TEXTS && words(texts) >= 2 * texts.len()
}

pub(super) fn mostly_differ(texts: &[&str]) -> bool {
    BTreeSet::from_iter(texts).len() * 2 > texts.len()
}

fn words(texts: &[&str]) -> usize {
    texts.iter().map(|text| Tokenizer::count_words(text)).sum()
}
