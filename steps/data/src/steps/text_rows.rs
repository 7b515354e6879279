//! Running text that comes as a table, with a document in each row.

use engine_core::{Error, Result};
use engine_formats::Spool;
use engine_formats::table::{Kind, NameIndex, Options, Table, has_records};
use std::path::Path;

use super::files::has_extension;
use crate::dataset::schema::TEXT;
use crate::wording::list;

/// The columns that hold whole conversations, and those that hold one exchange between them.
const CONVERSATIONS: [&str; 3] = ["messages", "conversations", "conversation"];
const EXCHANGES: [[&str; 2]; 5] = [
    ["prompt", "completion"],
    ["prompt", "response"],
    ["prompt", "chosen"],
    ["instruction", "output"],
    ["instruction", "response"],
];

/// Whether a file's name marks it as JSON Lines or Parquet.
pub(super) fn is_named_as_rows(file: &Path) -> bool {
    has_extension(file, &["jsonl", "ndjson", "parquet"])
}

/// Whether a file is JSON Lines or Parquet, by its name or by its content.
pub fn is_text_in_rows(file: &Path, encoding: Option<&str>) -> bool {
    is_named_as_rows(file) || has_extension(file, &["json"]) || has_records(file, encoding).unwrap_or(false)
}

/// The columns by which a table is a chat file, if it is one.
pub fn chat_columns(table: &Table) -> Vec<String> {
    let index = NameIndex::new(table.names());
    let find = |name: &str| Some(table.names()[index.find(name)?].clone());
    let is_nested = |name: &String| table.is_unreadable(name).unwrap_or(false);
    let conversation = CONVERSATIONS.into_iter().filter_map(find).find(is_nested).map(|name| vec![name]);
    let exchange = || EXCHANGES.into_iter().find_map(|names| names.into_iter().map(find).collect());
    conversation.or_else(exchange).unwrap_or_default()
}

/// The error for a chat file.
pub fn chat_error(path: &Path, columns: &[String]) -> Error {
    Error::new(format!(
        "{} is a chat file, with {}, and chat files are not supported yet",
        path.display(),
        list(columns)
    ))
    .hint(format!("to learn all of each conversation as running text, write it out in a column `{TEXT}`"))
}

/// Adds the column `text` of JSON Lines or Parquet, with a blank line after each document.
pub(super) fn append(path: &Path, encoding: Option<&str>, all: &mut Spool) -> Result<()> {
    let table = Table::open(&[path], &Options { encoding: encoding.map(Into::into), ..Options::default() })?;
    if NameIndex::new(table.names()).find(TEXT).is_none() {
        let chat = chat_columns(&table);
        let (shown, names) = (path.display(), list(table.names()));
        return Err(match chat.is_empty() {
            true => Error::new(format!(
                "{shown} is a table of {names}, and running text must be in a column `{TEXT}`"
            ))
            .hint("`data::table` learns to predict a column"),
            false => chat_error(path, &chat),
        });
    }
    table.read(&[(TEXT.into(), Kind::Text)], |block| {
        block.texts(0).iter().try_for_each(|text| {
            all.append(text.replace("\r\n", "\n").as_bytes())?;
            all.append(b"\n\n")
        })
    })?;
    Ok(())
}
