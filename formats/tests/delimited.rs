use crate::{assert_says, read_columns, shared, show, show_file, temporary};
use engine_formats::table::{Block, Kind, Options, Table};
use engine_random::Key;
use std::io::Write;

const CLEAN: &str = "town,size,born,code\nAix,1200.5,2024-03-01,007\nBâle,,2024-03-25,12\nCork,3,,007\n";
const READ: &str = "town size born code\n\"Aix\" 1200.5 @1709251200 \"007\"\n\"Bâle\" - @1711324800 \"12\"\n\"Cork\" 3 - \"007\"";

fn show_with(bytes: impl AsRef<[u8]>, change: impl FnOnce(&mut Options)) -> String {
    let mut options = Options::default();
    change(&mut options);
    show_file(temporary(bytes).path(), &options)
}

#[test]
fn ordinary_variants_read_like_the_clean_file() {
    let each_line =
        |change: fn(&str) -> String| CLEAN.lines().map(|line| change(line) + "\n").collect::<String>();
    for variant in [
        CLEAN.into(),
        format!("\u{feff}{CLEAN}"),
        CLEAN.replace('\n', "\r\n"),
        CLEAN.replace('\n', "\r"),
        CLEAN.trim_end().into(),
        CLEAN.replace(',', "\t"),
        CLEAN.replace(',', " | "),
        CLEAN.replace(',', ";").replace("1200.5", "1.200,5"),
        CLEAN.replace("1200.5", "\"1,200.5\""),
        CLEAN.replace("1200.5", "1200.5 km").replace(",3,", ",3 km,"),
        CLEAN.replace("Bâle,,", "Ba\u{302}le,NA,").replace("3,,", "3,null,"),
        CLEAN.replace("2024-03-01", "01/03/2024").replace("2024-03-25", "25/03/2024"),
        CLEAN.replace("2024-03-01", "3/1/2024").replace("2024-03-25", "3/25/2024"),
        CLEAN.replace("\nCork", "\n\n  \n,,,\nCork") + ",,,\n\n",
        format!("Towns of note\n\n{CLEAN}"),
        format!("Towns,,,\nExported,2024-05-01,,\n,,,\n{CLEAN}"),
        format!("Towns,2024,draft\n{CLEAN}"),
        format!("Towns,2024,draft,\n{CLEAN}"),
        format!("{CLEAN}\u{1a}"),
        format!("{}\u{1a}", CLEAN.trim_end()),
        CLEAN.replace("code\n", "code\n,[km],-,\n"),
        CLEAN.replace("1200.5", "1200.5km").replace(",3,", ",3km,"),
        CLEAN.replace("2024-03-01", "01.03.24").replace("2024-03-25", "25.03.24"),
        CLEAN.replace("Cork", "\u{200b}Cork"),
        format!("sep=;\n{}", CLEAN.replace(',', ";")),
        each_line(|line| format!("{line},")),
        each_line(|line| format!("\"{}\"", line.replace(',', "\", \""))),
    ] {
        assert_eq!(show(&variant), READ, "{variant}");
    }
}

#[test]
fn other_encodings_and_gzip_read_like_the_clean_file() {
    let utf16: Vec<u8> = format!("\u{feff}{CLEAN}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(show(utf16), READ);
    let latin: Vec<u8> = CLEAN.chars().map(|c| c as u8).collect();
    assert_says(&show(&latin), &["line 3", "`encoding`"]);
    assert_eq!(show_with(&latin, |options| options.encoding = Some("latin1".into())), READ);
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), Default::default());
    gzip.write_all(CLEAN.as_bytes()).unwrap();
    assert_eq!(show(gzip.finish().unwrap()), READ);
}

#[test]
fn each_doubt_names_its_line_and_the_option_that_settles_it() {
    type Case = (&'static str, [&'static str; 2], fn(&mut Options), &'static str);
    let cases: [Case; 9] = [
        (
            "a\n1.5qt\n2.5qt\n",
            ["line 2", "`units`"],
            |o| o.units = [("A".into(), "qt".into())].into(),
            "a\n1.5\n2.5",
        ),
        (
            "a,b\n\"u,p\nv,q\nw\",p\nt,q\n",
            ["line 2", "`quotes`"],
            |o| o.quotes = Some(true),
            "a b\n\"u,p\\nv,q\\nw\" \"p\"\n\"t\" \"q\"",
        ),
        (
            "a,b\n1,x\n2,y\nthree,z\n",
            ["line 4", "`missing`"],
            |o| o.missing = Some(vec!["three".into()]),
            "a b\n1 \"x\"\n2 \"y\"\n- \"z\"",
        ),
        (
            "1,x\n2,y\n",
            ["line 1", "`columns`"],
            |o| o.columns = Some(vec!["a".into(), "b".into()]),
            "a b\n1 \"x\"\n2 \"y\"",
        ),
        ("2023,2024\n1,2\n", ["line 1", "`header`"], |o| o.header = Some(true), "2023 2024\n1 2"),
        ("a;b\n1;1.234\n", ["line 2", "`decimal`"], |o| o.decimal_comma = Some(true), "a b\n1 1234"),
        ("a\n01/02/1970\n", ["line 2", "`day_first`"], |o| o.day_first = Some(false), "a\n@86400"),
        (
            "a,b\n1,x\n2,\"y\n3,z\n",
            ["line 3", "`quotes`"],
            |o| o.quotes = Some(false),
            "a b\n1 \"x\"\n2 \"\\\"y\"\n3 \"z\"",
        ),
        ("a,b\n1,\"x\n2,y\"\n", ["line 2", "`quotes`"], |o| o.quotes = Some(true), "a b\n1 \"x\\n2,y\""),
    ];
    for (text, words, settle, expected) in cases {
        assert_says(&show(text), &words);
        assert_eq!(show_with(text, settle), expected);
    }
}

#[test]
fn with_columns_a_first_row_of_words_is_data_only_if_it_is_like_the_others() {
    let named = |text, header| {
        show_with(text, |options| {
            (options.columns, options.header) = (Some(vec!["a".into(), "b".into()]), header)
        })
    };
    let renamed = "colour,sold\nred,no\nblue,no\n";
    assert_says(&named(renamed, None), &["line 1", "set `header`"]);
    assert_says(&named("size,sold\n1,no\n2,no\n", None), &["line 1", "set `header`"]);
    for (text, header) in
        [(renamed, Some(true)), ("A,B\nred,no\nblue,no\n", None), ("red,no\nblue,no\n", None)]
    {
        assert_eq!(named(text, header), "a b\n\"red\" \"no\"\n\"blue\" \"no\"");
    }
}

/// A table of one column, whose cells are given with bars between them.
fn column(cells: &str) -> String {
    show(format!("a,b\n{}", String::from_iter(cells.split('|').map(|cell| format!("\"{cell}\",x\n")))))
}

#[test]
fn quantities_and_dates_that_cannot_be_read_do_not_become_categories() {
    for (cells, words) in [
        ("2.5 kg|300 g|4 kg|500 g|20 g|1 lb", ["line 3", "`300 g`"]),
        ("$1.2M|$300K|$4M", ["line 2", "`types`"]),
        ("1.2k|4k|300", ["line 4", "in `k`"]),
        ("3 million|4 million|500000", ["line 4", "in `million`"]),
        ("1.5|n.a.|#DIV/0!|#VALUE!|tbd|2.5|3.5|4.5|5.5", ["line 3", "`missing`"]),
        ("March 1st, 2024|March 2nd, 2024", ["line 2", "not a date"]),
        ("03.15.2024|03.16.2024|03.01.2024", ["line 2", "not a date"]),
        ("2024-03-01 10:00 CET|2024-03-02 10:00 CET", ["line 2", "not a date"]),
        ("3/15/70|3/16/2055|3/17/55", ["line 4", "its century"]),
        ("3/15/72|3/16/2031|3/16/29|3/17/38", ["line 5", "its century"]),
        ("24/03/01|24/03/09|24/03/15|24/04/29", ["line 2", "the year seems to come first"]),
    ] {
        assert_says(&column(cells), &words);
    }
}

#[test]
fn names_with_digits_stay_categories() {
    let years = "1 year|2 years|3 years|10+ years|".repeat(10);
    for cells in [
        "3A|4B|3rd",
        "1.2.10|1.3.11",
        "E11.9|I25.1",
        "2024-03-01-0001|2024-03-01-0002",
        "ISO 9001|ISO 27001",
        "2023.1.2|2024.2.1|2024.3.0",
        "1801-32-1|1912-24-9|2050-68-2",
        "12 Broadway|7 Elm|301 Main|9 Oak",
        "11 AM|3 PM|9 AM|4 PM",
        "2 years|1 year|< 1 year|1 year",
        &years,
        &"1970s|1980s|1990s|".repeat(3),
        &"3g|4g|5g|".repeat(3),
        &"1m|5m|1h|1d|".repeat(3),
    ] {
        assert!(column(cells).starts_with("a b\n\""), "{}", column(cells));
    }
}

#[test]
fn a_letter_after_varied_numbers_is_a_unit_and_a_day_in_the_middle_puts_the_year_last() {
    assert!(column("30g|45g|30g|12g").starts_with("a b\n30 "));
    assert!(column("01/15/24|01/15/25|01/15/26|01/15/27").starts_with("a b\n@1705276800 "));
}

#[test]
fn a_first_row_with_gaps_is_no_row_of_units() {
    assert_eq!(show("age,n\n(0-10],-\n(10-20],3\n"), "age n\n\"(0-10]\" -\n\"(10-20]\" 3");
    assert_eq!(show("a,b\n-,-\n1,2\n"), "a b\n- -\n1 2");
    assert_eq!(show("a,b\n--,---\n1,2\n"), "a b\n1 2");
}

#[test]
fn a_row_of_averages_is_told_from_an_average_row() {
    let ending = |last: &str| show(format!("name,a,b\n{}{last}\n", "x,1,5\ny,2,7\nz,4,7\n".repeat(4)));
    for last in ["Average,2.33,6.33", "mean,2,", ",2.3333,6.3333", "Avg.,2.3,6.3\nSD,1.3,1"] {
        assert_says(&ending(last), &["an average", "`comment`"]);
    }
    assert_says(&ending("Total,28,76\nAverage,2.33,6.33"), &["a total"]);
    for last in ["Average,4,5", "x,2.3,6.3", "average,4,5\naverage,2,6"] {
        assert!(ending(last).starts_with("name a b\n"), "{last}");
    }
    assert!(show("name,year\ngood,2024\npoor,2024\naverage,2024\n").starts_with("name year\n"));
}

#[test]
fn a_header_is_told_from_titles_and_from_rows() {
    assert_eq!(show("Report,March\na,b,c\nu,v,w\n"), "a b c\n\"u\" \"v\" \"w\"");
    assert!(show("a,b,\nu,v,w\nx,y,z\n").starts_with("a b unnamed_3\n"));
    assert_eq!(show("1h,24h\n1,2\n3,4\n"), "1h 24h\n1 2\n3 4");
    assert_says(&show("2024-03-01,u\n2024-03-02,v\n"), &["line 1", "`columns`"]);
    assert_says(&show("a,b\nu,v\n\u{feff}a,b\nw,x\n"), &["line 3", "repeats the header"]);
}

#[test]
fn markers_of_no_value_go_by_column_and_match_a_number_in_any_spelling() {
    let read = show_with("a,b\n-999.0,-999\n2,NA\n", |options| {
        options.missing_by_column = [("A".into(), vec!["-999".into()])].into()
    });
    assert_eq!(read, "a b\n- -999\n2 -");
}

#[test]
fn true_and_false_are_one_category_in_any_letter_case() {
    assert_eq!(
        show("a\nTrue\nTRUE\nfalse\nFalse\nUS\nus\n").replace(['\n', '"'], " "),
        "a  True   True   false   false   US   us "
    );
}

#[test]
fn of_several_bad_cells_the_first_in_the_file_is_named() {
    let rows = "1,2\n".repeat(30);
    for end in ["", "\n"] {
        assert_says(&show(format!("a,b\n{rows}1,x\ny,2{end}")), &["line 32", "`x`"]);
    }
}

#[test]
fn broken_tables_are_errors_that_name_the_place() {
    assert_says(&show(""), &["empty"]);
    assert_says(&show("a,b\nx,1\ny,2.5\nTotal,3.5\n"), &["a total", "`comment`"]);
    assert!(show("a,b\nx,1\ny,2.5\nTotal,7\n").ends_with("\"Total\" 7"));
    assert!(show("a,b\nx,1\nsummer,1\n").ends_with("\"summer\" 1"));
    assert_says(&show("a,b\n"), &["no rows"]);
    assert_says(&show("a,a\n1,2\n"), &["line 1", "two columns are named `a`"]);
    assert_says(&show("a,b,c\n1,2,3\n4,5\n6,7,8\n"), &["line 3", "2 cell", "3 columns"]);
    assert_says(&show("a,b\r\n1,2\r\n3,4,5\r\n6,7\r\n"), &["line 3", "3 cell"]);
    assert_says(&show("a,b\n1,2\n3,4\n5,inf\n"), &["line 4", "`b`", "`inf`"]);
    assert_says(&show("a,b\n1,2 kg\n3,4 kg\n5,6 g\n"), &["line 4", "`6 g`"]);
}

#[test]
fn quotes_inside_a_cell_and_levels_like_3_plus_are_kept() {
    assert_eq!(show("a,b\n5'10\",1\n\"Jaws\" 2,2\n"), "a b\n\"5'10\\\"\" 1\n\"\\\"Jaws\\\" 2\" 2");
    assert!(show(format!("rooms\n{}", "1\n2\n3+\n".repeat(10))).starts_with("rooms\n\"1\"\n\"2\"\n\"3+\""));
}

#[test]
fn types_come_from_the_first_values_and_a_late_stray_is_still_caught() {
    let rows = |last: &str| format!("a,b\n{}{last}\n", "1.5,\n".repeat(200_000));
    assert!(show(rows("2,x")).ends_with("1.5 -\n2 \"x\""));
    assert_says(&show(rows("oops,")), &["line 200002", "`oops`"]);
}

#[test]
fn a_decimal_mark_that_first_shows_late_is_not_guessed() {
    let rows = |delimiter: &str, last: &str| {
        format!("a,b\n{}1,", "1,2\n".repeat(5100)).replace(',', delimiter) + last + "\n"
    };
    for (delimiter, last) in [(";", "1.234"), (";", "1,5"), ("\t", "1,234")] {
        assert_says(&show(rows(delimiter, last)), &["line 5102", "set `decimal`"]);
    }
    assert!(show(rows(";", "2.5")).ends_with("1 2.5") && show(rows("\t", "1.234")).ends_with("1 1.234"));
}

#[test]
fn a_large_file_with_line_ends_in_quotes_reads_the_same_on_any_number_of_threads() {
    let pieces = ["word ", "\n", ",", "\"", "é", "\n\n"];
    let (mut text, mut expected) = (String::from("id,kind,note\r\n"), Vec::new());
    for row in 0..40_000 {
        let key = Key::new(row);
        let note: String = (0..key.below(0, 40)).map(|at| pieces[key.below(at + 1, 6) as usize]).collect();
        let kind = format!("k{}", key.below(99, row + 1));
        text += &format!("{row},{kind},\"<{}>\"\r\n", note.replace('"', "\"\""));
        expected.push(vec![row.to_string(), format!("{kind:?}"), format!("{:?}", format!("<{note}>"))]);
    }
    let file = temporary(text);
    let table = Table::open(&[file.path()], &Options::default()).unwrap();
    let columns = [("id", Kind::Number), ("kind", Kind::Category), ("note", Kind::Text)]
        .map(|(name, kind)| (name.into(), kind));
    for threads in [1, 3] {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
        assert!(pool.install(|| read_columns(&table, &columns)).unwrap() == expected);
    }
}

#[test]
fn categories_are_numbered_by_their_first_row_on_any_number_of_threads() {
    let name = |row: u64| {
        format!(
            "{}{}",
            ["k", "a name of over sixteen bytes "][row as usize % 2],
            Key::new(row).below(0, 1 + row / 50)
        )
    };
    let file = temporary(format!(
        "n,name\n{}",
        String::from_iter((0..60_000).map(|row| format!("1,{}\n", name(row))))
    ));
    let mut numbers = std::collections::BTreeMap::new();
    let number = |row| {
        let next = numbers.len() as f64;
        *numbers.entry(name(row)).or_insert(next)
    };
    let expected = Vec::from_iter((0..60_000).map(number));
    let table = Table::open(&[file.path()], &Options::default()).unwrap();
    for threads in [1, 3] {
        let (pool, mut cells) =
            (rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap(), Vec::<f64>::new());
        let keep = |block: &Block| {
            cells.extend(block.cells());
            engine_formats::Result::Ok(())
        };
        pool.install(|| table.read(&[("name".into(), Kind::Category)], keep)).unwrap();
        assert!(cells == expected);
    }
}

#[test]
fn any_text_is_a_table_or_an_error() {
    let pieces = ["a", "1", "0", ",", ";", "\"", "\n", "\r", " ", ".", "-", "é", "\t", "1/2/2024", "$", "{"];
    let mut tables = 0;
    for key in (0..1500).map(Key::new) {
        let text: String =
            (0..key.below(0, 24)).map(|at| pieces[key.below(at + 1, pieces.len() as u64) as usize]).collect();
        let file = temporary(text);
        tables += usize::from(
            !show_file(file.path(), &Options::default()).starts_with(file.path().to_str().unwrap()),
        );
    }
    assert!((100..1400).contains(&tables), "{tables}");
}

#[test]
#[ignore = "needs ../shared"]
fn csv_spectrum_gives_its_expected_values() {
    let files: Vec<_> =
        std::fs::read_dir(shared("csv-spectrum/csvs")).unwrap().map(|entry| entry.unwrap().path()).collect();
    assert_eq!(files.len(), 11);
    for path in files {
        let json = shared("csv-spectrum/json").join(path.with_extension("json").file_name().unwrap());
        let objects: Vec<serde_json::Map<_, _>> =
            serde_json::from_slice(&std::fs::read(json).unwrap()).unwrap();
        let show = |value: &serde_json::Value| {
            if value == "" { "-".into() } else { format!("{:?}", value.as_str().unwrap()) }
        };
        let expected: Vec<Vec<String>> = objects.iter().map(|row| row.values().map(show).collect()).collect();
        let table = Table::open(&[&path], &Options::default()).unwrap();
        let columns: Vec<_> = objects[0].keys().map(|name| (name.clone(), Kind::Text)).collect();
        assert_eq!(read_columns(&table, &columns).unwrap(), expected, "{}", path.display());
    }
}
