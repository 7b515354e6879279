//! `data::text`.

use super::files::{by_split, has_extension, walk};
use super::splitting::{Fractions, TRAIN, boundaries};
use super::text_rows;
use crate::dataset::schema::{Lists, Storage, TEXT};
use crate::{DatasetFacts, DatasetKind, DatasetWriter, Task, Tokenizer};
use engine_core::config::{by_shape, parse};
use engine_core::{Config, Context, Error, Input, OneOrMap, Result, ResultExt, Step};
use engine_formats::{Spool, Spooled, read_text_in_pieces};
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};
use std::num::NonZeroUsize;
use std::path::Path;

/// Reads running text, from which a model learns to predict the next token.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Text {
    /// A text file or a folder of `.txt` and `.md` files, or an object from split name to either. Files may be
    /// gzipped. Of JSON Lines and Parquet, the column `text` is read.
    path: OneOrMap<Input>,
    /// `chars`, `bytes`, or a Hugging Face `tokenizer.json` as a file, in a folder, or as
    /// `hf://ORG/NAME/tokenizer.json`.
    #[serde(default)]
    tokenizer: TokenizerChoice,
    /// The tokens in one example.
    #[serde(default = "default_context")]
    context: NonZeroUsize,
    /// Fractions that add up to 1, by the name of their split. They cut the `train` text into stretches,
    /// in the order train, validation, test.
    #[serde(default)]
    splits: Fractions,
    /// The files' encoding, if it is not UTF-8.
    encoding: Option<String>,
}

fn default_context() -> NonZeroUsize {
    NonZeroUsize::new(128).expect("it is not 0")
}

#[derive(Default, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum TokenizerChoice {
    /// A token for each character in the training text, and one for all others.
    #[default]
    Chars,
    /// A token for each byte of UTF-8.
    Bytes,
    /// A Hugging Face tokenizer.
    #[serde(untagged)]
    File(Input),
}

impl<'de> Deserialize<'de> for TokenizerChoice {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        by_shape(deserializer, |value| match value.as_str() {
            Some("chars") => Ok(Self::Chars),
            Some("bytes") => Ok(Self::Bytes),
            Some(name)
                if !name.contains(['/', '\\', '.'])
                    && engine_core::near_miss(name, ["chars", "bytes"]).is_some() =>
            {
                Err(Error::unknown("tokenizer", name, ["chars", "bytes"]))
            }
            _ => parse(value).map(Self::File),
        })
    }
}

impl Config for Text {
    const NAME: &str = "data::text";
    const VERSION: Option<u32> = Some(3);

    fn validate(&self) -> Result<()> {
        if self.context.get() > 1 << 24 {
            return Err(Error::new(format!("must be at most {}", 1 << 24)).at("context"));
        }
        self.splits.validate()
    }
}

impl Step for Text {
    type Output = DatasetKind;

    fn run(&self, context: &Context) -> Result<()> {
        super::store(context, |writer| self.write(writer))
    }

    fn facts(&self) -> Option<DatasetFacts> {
        let given = by_split(&self.path).ok()?.into_iter().map(|(name, _)| name).collect();
        self.splits.names(given).ok().map(|splits| DatasetFacts { splits })
    }

    fn max_cores(&self) -> usize {
        usize::MAX
    }
}

impl Text {
    fn write(&self, writer: &mut DatasetWriter) -> Result<()> {
        let paths = by_split(&self.path)?;
        self.splits.names(paths.iter().map(|(name, _)| name.clone()).collect())?;
        let read = paths.iter().map(|(_, path)| read_all(path, self.encoding.as_deref(), writer.spool()));
        let read = read.collect::<Result<Vec<_>>>()?;
        let texts = read.iter().map(|text| str::from_utf8(text)).collect::<Result<Vec<_>, _>>()?;
        let (names, fractions) = self.splits.in_order();
        let mut documents: Vec<(&str, &str)> = Vec::new();
        for ((split, _), text) in paths.iter().zip(&texts) {
            if split == TRAIN && !names.is_empty() {
                documents.extend(names.iter().copied().zip(cut(text, &fractions)));
            } else {
                documents.push((split, text));
            }
        }
        if let Some((split, _)) = documents.iter().find(|(_, text)| text.chars().nth(1).is_none()) {
            return Err(Error::new(format!("the split `{split}` has fewer than two characters")));
        }
        let tokenizer = match &self.tokenizer {
            TokenizerChoice::Chars => {
                let has_train = documents.iter().any(|(split, _)| *split == TRAIN);
                Tokenizer::chars(
                    documents
                        .iter()
                        .filter(|(split, _)| *split == TRAIN || !has_train)
                        .map(|(_, text)| *text),
                )
            }
            TokenizerChoice::Bytes => Tokenizer::bytes(),
            TokenizerChoice::File(input) => Tokenizer::from_file(input.path()?).at("tokenizer")?,
        };
        documents.iter().zip(0..).for_each(|((split, _), row)| writer.split(split, [row]));
        let texts: Vec<&str> = documents.into_iter().map(|(_, text)| text).collect();
        write_documents(writer, TEXT, &texts, &tokenizer, self.context.get())?;
        writer.target(Task::NextToken, &[""; 0])
    }
}

/// A file's text, or that of all text files in a folder with a line end after each.
pub(super) fn read_all(path: &Path, encoding: Option<&str>, mut all: Spool) -> Result<Spooled> {
    let is_text = |file: &Path| has_extension(file, &["txt", "md"]);
    let mut files = if path.is_dir() { walk(path, is_text)? } else { vec![path.into()] };
    if files.is_empty() {
        files = walk(path, text_rows::is_named_as_rows)?;
    }
    if files.is_empty() {
        return Err(Error::new(format!("{} has no .txt, .md, .jsonl or .parquet file", path.display())));
    }
    let mut ends_line = false;
    for file in &files {
        if text_rows::is_text_in_rows(file, encoding) {
            text_rows::append(file, encoding, &mut all)?;
            continue;
        }
        read_text_in_pieces(file, encoding, |piece| {
            ends_line = piece.bytes().last().map_or(ends_line, |last| last == b'\n');
            all.append(piece.as_bytes())
        })?;
        if path.is_dir() && !std::mem::replace(&mut ends_line, true) {
            all.append(b"\n")?;
        }
    }
    Ok(all.finish()?)
}

/// Stretches of a text, each with its share of the bytes.
fn cut<'a>(text: &'a str, shares: &[f64]) -> impl Iterator<Item = &'a str> {
    let mut start = 0;
    boundaries(shares, text.len()).into_iter().map(move |end| {
        let end = text.floor_char_boundary(end);
        &text[std::mem::replace(&mut start, end)..end]
    })
}

/// Adds a column with a row for each text. The text is kept too, for a model with another tokenizer.
pub(super) fn write_documents(
    writer: &mut DatasetWriter,
    column: &str,
    texts: &[&str],
    tokenizer: &Tokenizer,
    context: usize,
) -> Result<()> {
    let mut ends = Vec::new();
    let items = writer.span(|writer| {
        let mut tokens = 0;
        for text in texts {
            tokenizer.encode_in_pieces(text, |ids| {
                tokens += ids.len() as u64;
                writer.append(&ids)
            })?;
            ends.push(tokens);
        }
        Ok(())
    })?;
    let storage = Storage::Document {
        context,
        tokenizer: tokenizer.clone(),
        ids: Lists { items, ends: writer.values(&ends)? },
        tokenizer_file: writer.values(tokenizer.file().unwrap_or_default().as_bytes())?,
        texts: writer.strings(texts.iter().copied())?,
    };
    writer.add(column, texts.len(), storage)
}
