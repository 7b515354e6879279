//! `data::text_folders`.

use super::class_folders::ClassFolders;
use super::files::TEXTS;
use super::pixels::IN_FLIGHT;
use super::splitting::Splitting;
use super::unreadable::Unreadable;
use crate::dataset::schema::{Lists, Storage, TEXT};
use crate::{DatasetFacts, DatasetKind, DatasetWriter};
use engine_core::{Config, Context, Input, OneOrMap, Result, Step};
use engine_formats::{map_in_order, read_text};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::path::PathBuf;

/// Reads texts that lie in a folder for each class. Each file is one example.
#[derive(Serialize, Deserialize, JsonSchema)]
pub(super) struct TextFolders {
    /// A folder of class folders, a folder of split folders such as `train` and `test` that hold them, or
    /// an object from split name to folder. Texts end in `.txt`, `.text`, `.md`, `.eml`, a number or a hash, or
    /// have no extension, and may be gzipped.
    path: OneOrMap<Input>,
    /// The class folders to read. By default all but one named `unlabeled`, `unlabelled` or `unsup`.
    classes: Option<Vec<String>>,
    /// The files' encoding, such as `windows-1252`, if it is not UTF-8 and they have no byte-order mark.
    encoding: Option<String>,
    /// Whether to name and leave out the files that cannot be read, rather than fail.
    #[serde(default)]
    skip_unreadable: bool,
    #[serde(flatten)]
    splitting: Splitting,
}

impl Config for TextFolders {
    const NAME: &str = "data::text_folders";
    const VERSION: Option<u32> = Some(1);

    fn validate(&self) -> Result<()> {
        self.splitting.validate()
    }
}

impl Step for TextFolders {
    type Output = DatasetKind;

    fn run(&self, context: &Context) -> Result<()> {
        super::store(context, |writer| {
            let mut examples = self.folders()?.examples()?;
            examples.notes.iter().for_each(|note| context.notice(note));
            let unreadable =
                write_texts(writer, TEXT, &examples.files, self.encoding.as_deref(), Some(context))?;
            unreadable.settle(self.skip_unreadable, context, &mut examples.parts)?;
            examples.write(writer, &self.splitting)
        })
    }

    fn facts(&self) -> Option<DatasetFacts> {
        self.splitting.facts(self.folders().map(|folders| folders.splits))
    }

    fn max_cores(&self) -> usize {
        usize::MAX
    }
}

impl TextFolders {
    fn folders(&self) -> Result<ClassFolders> {
        ClassFolders::of(&self.path, TEXTS, self.classes.as_deref())
    }
}

/// Adds a column with the text of each file. Only a few are in memory at a time.
pub(super) fn write_texts(
    writer: &mut DatasetWriter,
    column: &str,
    files: &[PathBuf],
    encoding: Option<&str>,
    context: Option<&Context>,
) -> Result<Unreadable> {
    let progress = context.map(|context| context.progress(files.len() as u64, "texts"));
    let (mut unreadable, mut ends) = (Unreadable::default(), Vec::<u64>::new());
    let items = writer.span(|writer| {
        let read = |file: &PathBuf| read_text(file, encoding);
        map_in_order(files.iter(), IN_FLIGHT, read, |text| {
            context.map_or(Ok(()), Context::stop_if_interrupted)?;
            progress.iter().for_each(|progress| progress.advance(1));
            let text = text.map_err(|fault| unreadable.add(ends.len(), fault)).unwrap_or_default();
            let text = text.trim();
            ends.push(ends.last().unwrap_or(&0) + text.len() as u64);
            writer.append(text.as_bytes())
        })
    })?;
    let cells = writer.cells(&Vec::from_iter((0..files.len()).map(|row| row as f64)))?;
    let texts = Lists { items, ends: writer.values(&ends)? };
    writer.add(column, files.len(), Storage::Text { cells, texts })?;
    Ok(unreadable)
}
