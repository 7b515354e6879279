//! Tables in several files.

use crate::{assert_says, read_columns, temporary};
use engine_formats::table::{Kind, Options, Shard, Table};

/// Each file's text, and its value of the partition `year`.
fn open(files: &[(&str, &str)], options: &Options) -> (Vec<tempfile::NamedTempFile>, Table) {
    let kept = Vec::from_iter(files.iter().map(|(text, _)| temporary(text)));
    let shards = kept.iter().zip(files).map(|(file, (_, year))| Shard {
        path: file.path().into(),
        partition: vec![("year".into(), (*year).into())],
    });
    let table = Table::open_shards(&[Vec::from_iter(shards)], options).unwrap();
    (kept, table)
}

fn rows(table: &Table, columns: &[(&str, Kind)]) -> String {
    let columns = Vec::from_iter(columns.iter().map(|(name, kind)| (name.to_string(), *kind)));
    read_columns(table, &columns).map_or_else(|error| error.to_string(), |rows| rows.concat().join(" "))
}

#[test]
fn a_partition_is_a_column_and_a_shard_may_be_empty() {
    let files = [("a,b\n1,x\n2,y\n", "2023"), ("a,b\n", "2000"), ("b,a\nx,3\n", "")];
    let (_files, table) = open(&files, &Options::default());
    assert_eq!((table.names().join(" "), table.infer("year").unwrap()), ("a b year".into(), Kind::Number));
    assert_eq!(
        rows(&table, &[("b", Kind::Text), ("year", Kind::Category), ("a", Kind::Number)]),
        r#""x" "2023" 1 "y" "2023" 2 "x" - 3"#
    );
    assert_eq!(rows(&table, &[("year", Kind::Number)]), "2023 2023 -");
}

#[test]
fn only_json_lines_may_leave_a_column_out_of_a_shard() {
    let columns = [("a", Kind::Number), ("b", Kind::Number)];
    let (_files, table) = open(&[("{\"a\": 1}", "1"), ("{\"b\": 2}", "1")], &Options::default());
    assert_eq!(rows(&table, &columns), "1 - - 2");
    let (_files, mut table) = open(&[("a,b\n1,2\n", "1"), ("a\n3\n", "1")], &Options::default());
    table.allow_absent(&["b".into()]);
    assert_says(&rows(&table, &columns), &["no column `b`"]);
}

#[test]
fn merged_spellings_are_one_category_in_all_files() {
    let options = Options { merged_spellings: vec!["SEX".into()], ..Options::default() };
    let (_files, table) = open(&[("sex,unit\nMale,mW\n", "1"), ("sex,unit\nｍale.,MW\n", "1")], &options);
    assert_eq!(
        rows(&table, &[("sex", Kind::Category), ("unit", Kind::Category)]),
        r#""male" "mW" "male" "MW""#
    );
}
