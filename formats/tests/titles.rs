//! No row is lost: not as a title, and not as a blank line.

use crate::{assert_says, show, show_file, temporary};
use engine_formats::table::Options;
use engine_random::Key;

#[test]
fn a_wide_row_anywhere_leaves_the_header_and_all_rows() {
    let rows: [fn(u64) -> String; 4] = [
        |row| format!("{},text {row}", ["a", "b"][row as usize % 2]),
        |row| format!("question {row}x,answer {row}x"),
        |row| format!("{row},{row}.5"),
        |row| format!("word{row},"),
    ];
    for key in (0..300).map(Key::new) {
        let (row, count) = (rows[key.below(0, 4) as usize], 4 + key.below(1, 300));
        let (spare, first_wide) = (1 + key.below(2, 6) as usize, key.below(3, count).saturating_sub(20));
        let title = ["", "Sheet 1\n", &format!("Sheet 1,{}\n", ",".repeat(spare))].map(String::from);
        let mut text = format!("{}p,q{}\n", title[key.below(4, 3) as usize], ",".repeat(spare));
        for at in 0..count {
            let spill =
                (0..spare).map(|cell| if at == first_wide { format!(",w{cell}") } else { ",".into() });
            text += &format!("{}{}\n", row(at), String::from_iter(spill));
        }
        let read = show(&text);
        assert!(
            read.starts_with("p q unnamed_3") && read.lines().count() as u64 == 1 + count,
            "{text}{read}"
        );
    }
}

#[test]
fn columns_that_fill_up_later_do_not_make_titles_of_the_first_rows() {
    let text = format!("x,y,,,\n{}{}", "1,a,,,\n".repeat(5), "2,b,u,v,w\n".repeat(50));
    let read = show_file(temporary(text).path(), &Options { header: Some(true), ..Options::default() });
    assert!(read.starts_with("x y unnamed_3") && read.lines().count() == 56, "{read}");
    assert_says(&show(format!("x,y\n1,a\n{}", "2,b,u,v,w\n".repeat(50))), &["line 3", "5 cell"]);
}

#[test]
fn a_few_notes_are_skipped_and_many_are_asked_about() {
    let text = |notes| format!("{}a,b,c,d\n{}", "Samples,100,,\n".repeat(notes), "u,1,2,3\n".repeat(30));
    assert!(show(text(3)).starts_with("a b c d\n"));
    assert_says(&show(text(12)), &["line 13", "`skip_rows` to 12"]);
}

fn with_empty_rows(text: &str) -> String {
    show_file(temporary(text).path(), &Options { keeps_empty_rows: true, ..Options::default() })
}

#[test]
fn empty_rows_are_kept_on_request_and_padding_is_not() {
    for (text, expected) in [
        ("a\n1\n\"\"\n2\n\"\"\n", "a\n1\n-\n2\n-"),
        ("a\n1\n\n2\n\n\n", "a\n1\n-\n2"),
        ("a\r\r\n1\r\r\n\"\"\r\r\n2\r\r\n", "a\n1\n-\n2"),
        ("a,b\n,\n1,2\n\n , \n3,4\n,\n,\n", "a b\n- -\n1 2\n- -\n3 4"),
    ] {
        assert_eq!(with_empty_rows(text), expected, "{text:?}");
    }
}

#[test]
fn empty_rows_keep_their_places_across_chunks() {
    let is_empty = |row: u64| row / 100_000 == 1 || Key::new(row).below(0, 2) == 0;
    let line = |row| if is_empty(row) { "  ,   \n".into() } else { format!("{row},\"x\ny\"\n") };
    let read = with_empty_rows(&format!("a,b\n{}1,z\n", String::from_iter((0..220_000).map(line))));
    let found = read.lines().skip(1).map(|line| line == "- -");
    assert!(found.eq((0..220_000).map(is_empty).chain([false])));
}
