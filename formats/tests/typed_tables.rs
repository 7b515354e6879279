use crate::{assert_says, fixture, read_columns, shared, show, show_file, temporary};
use engine_formats::table::{Options, Table};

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

#[test]
fn a_parquet_page_that_fails_its_checksum_is_refused() {
    let mut bytes = std::fs::read(fixture("checksums.parquet")).unwrap();
    assert_eq!(show(&bytes), "x\n1.5\n2.5");
    let value = bytes.windows(8).position(|window| window == 2.5f64.to_le_bytes()).unwrap();
    bytes[value + 6] ^= 1;
    assert_says(&show(&bytes), &["column `x`", "checksum"]);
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
