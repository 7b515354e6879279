use crate::{assert_says, temporary};
use engine_formats::read_text;

#[test]
fn characters_and_line_ends_survive_the_cuts_between_pieces() {
    for shift in 0..9 {
        let text = "a".repeat(shift) + &"\u{1f600}\r\n\u{e9}\r".repeat(30_000);
        let read = read_text(temporary(&text).path(), None).unwrap();
        assert!(read == text.replace("\r\n", "\n").replace('\r', "\n"), "{shift}");
    }
    let broken = temporary([&"a\r\n".repeat(100_000).into_bytes()[..], b"\xe9\n"].concat());
    assert_says(&read_text(broken.path(), None).unwrap_err().to_string(), &["line 100001", "UTF-8"]);
}
