use crate::{assert_says, fixture, read_columns, shared, show, show_file, temporary};
use engine_formats::table::{Kind, Options, Table};
use engine_random::Key;
use parquet::data_type::{ByteArray, ByteArrayType};
use parquet::file::properties::{WriterProperties, WriterVersion};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::parser::parse_message_type;

/// The rows of every column but those that are `dropped`.
fn rows_without(path: &std::path::Path, dropped: &[&str]) -> Vec<String> {
    let table = Table::open(&[path], &Options { day_first: Some(false), ..Options::default() }).unwrap();
    let names = table.names().iter().filter(|name| !dropped.contains(&name.as_str()));
    let columns: Vec<_> = names.map(|name| (name.clone(), table.infer(name).unwrap())).collect();
    read_columns(&table, &columns).unwrap().iter().map(|row| row.join(" ")).collect()
}

#[test]
fn parquet_from_pyarrow_reads_in_every_codec_and_type() {
    for codec in ["snappy", "zstd", "gzip", "lz4", "brotli"] {
        let path = fixture(&format!("{codec}.parquet"));
        let expected = [
            r#"1 0.5 1.25 @1709251200 @1709294400 "true" "007""#,
            "- - - - - - -",
            r#"4000000000 -2 -300.5 @-86400 @1709294400 "false" "é""#,
        ];
        assert_eq!(rows_without(&path, &["tags"]), expected);
        assert_says(&show_file(&path, &Options::default()), &["column `tags`", "lists", "`drop`"]);
    }
}

/// A column `x` in row groups of 9,000. A dictionary has room for `room` bytes.
fn parquet_of(cells: &[Option<String>], room: usize, version: WriterVersion) -> Vec<u8> {
    let schema = parse_message_type("message m { optional binary x (UTF8); }").unwrap();
    let settings = WriterProperties::builder().set_dictionary_enabled(room > 0).set_writer_version(version);
    let settings = settings.set_dictionary_page_size_limit(room).set_data_page_row_count_limit(1000).build();
    let mut file = SerializedFileWriter::new(Vec::new(), schema.into(), settings.into()).unwrap();
    for cells in cells.chunks(9000) {
        let values = Vec::from_iter(cells.iter().flatten().map(|it| ByteArray::from(it.as_str())));
        let levels = Vec::from_iter(cells.iter().map(|it| i16::from(it.is_some())));
        let mut group = file.next_row_group().unwrap();
        let mut column = group.next_column().unwrap().unwrap();
        column.typed::<ByteArrayType>().write_batch(&values, Some(&levels), None).unwrap();
        column.close().unwrap();
        group.close().unwrap();
    }
    file.into_inner().unwrap()
}

#[test]
fn parquet_strings_read_alike_with_a_dictionary_without_one_and_with_one_that_gets_full() {
    let key = Key::new(0);
    let draw = |row: u64| {
        (key.below(row, 9) > 0).then(|| (key.at(1).below(row, 2 + row / 8) as i64 - 1).to_string())
    };
    let mut cells = Vec::from_iter((0..30_000).map(draw));
    cells[9000..18_000].fill(None);
    for room in [0, 2000, 1 << 20] {
        for version in [WriterVersion::PARQUET_1_0, WriterVersion::PARQUET_2_0] {
            let read = |cells: &[Option<String>], kind| {
                let file = temporary(parquet_of(cells, room, version));
                read_columns(
                    &Table::open(&[file.path()], &Options::default()).unwrap(),
                    &[("x".into(), kind)],
                )
            };
            for (kind, quote) in [(Kind::Number, ""), (Kind::Category, "\""), (Kind::Text, "\"")] {
                let shown = |cell: &Option<String>| {
                    cell.as_ref().map_or("-".into(), |it| format!("{quote}{it}{quote}"))
                };
                assert!(
                    read(&cells, kind).unwrap().concat().into_iter().eq(cells.iter().map(shown)),
                    "{room} {kind:?}"
                );
            }
            let mut slipped = cells.clone();
            slipped[26_000] = Some("many".into());
            assert_says(&read(&slipped, Kind::Number).unwrap_err().to_string(), &["row 26001", "`many`"]);
        }
    }
}

#[test]
fn a_parquet_page_that_fails_its_checksum_is_refused() {
    let mut bytes = std::fs::read(fixture("checksums.parquet")).unwrap();
    assert_eq!(show(&bytes), "x\n1.5\n2.5");
    let value = bytes.windows(8).position(|window| window == 2.5f64.to_le_bytes()).unwrap();
    bytes[value + 6] ^= 1;
    assert_says(&show(&bytes), &["column `x`", "checksum"]);
    assert_says(&show(&bytes[..bytes.len() / 2]), &["cut short", "write it again"]);
}

#[test]
#[ignore = "needs ../shared"]
fn the_parquet_projects_own_files_are_read_or_their_nested_column_is_named() {
    let rows = |name: &str, dropped| rows_without(&shared(&format!("parquet/{name}.parquet")), dropped);
    assert_eq!(rows("alltypes_plain", &[])[0], r#"4 "true" 0 0 0 0 0 0 @1235865600 0 @1235865600"#);
    assert_eq!(rows("int32_with_null_pages", &[]).iter().filter(|row| *row == "-").count(), 275);
    assert_eq!(rows("datapage_v2.snappy", &["e"])[3], r#"- 4 5 "false""#);
    for (name, column) in [("datapage_v2.snappy", "`e`"), ("nulls.snappy", "`b_struct`")] {
        assert_says(&show_file(&shared(&format!("parquet/{name}.parquet")), &Options::default()), &[column]);
    }
}

#[test]
fn json_lines_take_keys_in_any_order_and_missing_ones_as_no_value() {
    let text = "\u{feff}{\"a\": 1.234, \"b\": \"x\\u00e9\"}\r\n\r\n{\"b\": null, \"c\": true, \"a\": 2e3}\r\n{\"a\": \"7\"}";
    assert_eq!(show(text), "a b c\n1.234 \"xé\" -\n2000 - \"true\"\n7 - -");
}

#[test]
fn a_key_in_two_spellings_is_one_column_unless_lines_have_both() {
    assert_eq!(show("{\"top speed\": 1}\n{\"Top_Speed\": 2}\n"), "top speed\n1\n2");
    assert_eq!(show("{\"x\": 1, \"X\": 2}\n{\"x\": 3, \"X\": 4}\n"), "x X\n1 2\n3 4");
}

#[test]
fn pythons_nan_is_no_value_outside_strings() {
    assert_eq!(show(r#"{"a": NaN, "b": "\" NaN", "c": NaN}"#), "a b c\n- \"\\\" NaN\" -");
}

#[test]
fn bad_json_lines_name_the_line() {
    assert_says(&show("{\"a\": 1}\n{\"a\": 2\n"), &["line 2", "one JSON object"]);
    assert_says(&show("{\"a\": 1}\n{\"a\": {\"b\": 2}}\n"), &["line 2", "`a`", "an object"]);
    assert_says(&show("{\"a\": 1, \"a\": 2}\n"), &["line 1", "twice"]);
    assert_says(&show("[\n  {\"a\": 1}\n]"), &["JSON list"]);
}

#[test]
fn other_lines_among_json_lines_are_named_and_can_be_skipped() {
    let file = temporary("# exported today\n{\"a\": 1}\n");
    assert_says(&show_file(file.path(), &Options::default()), &["line 1", "`comment`"]);
    assert_eq!(show_file(file.path(), &Options { comment: Some("#".into()), ..Options::default() }), "a\n1");
    assert_eq!(show_file(file.path(), &Options { skip_rows: Some(1), ..Options::default() }), "a\n1");
}

#[test]
fn keys_that_are_really_data_are_refused_before_any_row_is_stored() {
    let lines = String::from_iter((0..20_000).map(|key| format!("{{\"k{key}\": 1}}\n")));
    assert_says(&show(lines), &["different keys", "1 in 1000"]);
}
