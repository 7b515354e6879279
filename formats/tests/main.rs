//! The readers, on files that other programs wrote. `fixtures/make.py` makes those.

mod arrays;
mod delimited;
mod images;
mod shards;
mod text;
mod titles;
mod typed_tables;

use engine_formats::table::{Kind, Labels, Options, Table};
use std::path::{Path, PathBuf};

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(name)
}

fn shared(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../shared/data").join(name)
}

fn temporary(bytes: impl AsRef<[u8]>) -> tempfile::NamedTempFile {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    file
}

/// Each row's cells: strings quoted, numbers plain, dates after `@` and no value as `-`.
fn read_columns(table: &Table, columns: &[(String, Kind)]) -> engine_formats::Result<Vec<Vec<String>>> {
    let (mut cells, mut texts) = (Vec::new(), vec![Labels::default(); columns.len()]);
    let contents = table.read(columns, |block| {
        cells.extend_from_slice(block.cells());
        texts.iter_mut().enumerate().for_each(|(column, texts)| texts.extend(block.texts(column).iter()));
        engine_formats::Result::Ok(())
    })?;
    let show = |(column, &cell): (usize, &f64)| match columns[column].1 {
        _ if cell.is_nan() => "-".into(),
        Kind::Number => cell.to_string(),
        Kind::Date => format!("@{cell}"),
        Kind::Text => format!("{:?}", texts[column].get(cell).unwrap()),
        Kind::Category => format!("{:?}", contents.labels[column].get(cell).unwrap()),
    };
    Ok(cells.chunks(columns.len()).map(|row| row.iter().enumerate().map(show).collect()).collect())
}

/// The header and the rows with their inferred types, a line each, or the error.
fn show_file(path: &Path, options: &Options) -> String {
    let read = || -> engine_formats::Result<_> {
        let table = Table::open(&[path], options)?;
        let columns: Vec<_> =
            table.names().iter().map(|name| (name.clone(), table.infer(name).unwrap())).collect();
        let rows = std::iter::once(table.names().to_vec()).chain(read_columns(&table, &columns)?);
        Ok(rows.map(|row| row.join(" ")).collect::<Vec<_>>().join("\n"))
    };
    read().unwrap_or_else(|error| error.to_string())
}

fn show(bytes: impl AsRef<[u8]>) -> String {
    show_file(temporary(bytes).path(), &Options::default())
}

#[track_caller]
fn assert_says(message: &str, words: &[&str]) {
    assert!(words.iter().all(|word| message.contains(word)), "{words:?} are not all in: {message}");
}
