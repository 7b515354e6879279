//! Taking passwords and tokens out of text that gets passed on.

use std::collections::BTreeSet;
use std::ops::Range;

use aho_corasick::AhoCorasick;
use engine_workspace::Digest;

const HIDDEN: &str = "hidden-";
/// A message may quote a value cut short, escaped or line by line, so each run of this many characters counts.
const FRAGMENT: usize = 8;
/// Anything shorter is in a message by chance.
const SHORTEST_WORD: usize = 4;
/// A whole number with more digits is likelier a key than a setting.
const MOST_DIGITS: usize = 6;
/// Few ordinary words are this long.
const LONG_WORD: usize = 16;

/// Values that may be secret, such as those of a program's variables. A short digest stands for each, so that a
/// reader can still tell two apart.
pub struct Secrets {
    /// The values that no text has by chance.
    distinctive: AhoCorasick,
    /// The short values, and the fragments of the others.
    traces: AhoCorasick,
}

impl Secrets {
    /// Those of `values` that are not ordinary numbers, and the tokens of any URLs in them.
    pub fn new<'a>(values: impl IntoIterator<Item = &'a str>) -> Self {
        let with_tokens = |value: &'a str| Self::in_urls(value).chain([value]);
        let values: BTreeSet<&str> =
            values.into_iter().flat_map(with_tokens).filter(|value| !is_ordinary_number(value)).collect();
        let traces: BTreeSet<&str> = values.iter().flat_map(|value| traces_of(value)).collect();
        let finder = |patterns: Vec<&str>| AhoCorasick::new(patterns).expect("the patterns fit in memory");
        Self {
            distinctive: finder(values.into_iter().filter(|value| is_distinctive(value)).collect()),
            traces: finder(traces.into_iter().collect()),
        }
    }

    /// What a reader sees in the place of `value`.
    pub fn stand_in(value: &str) -> String {
        if is_ordinary_number(value) { value.to_owned() } else { digest(value) }
    }

    /// The passwords and tokens of the URLs in `text`.
    pub fn in_urls(text: &str) -> impl Iterator<Item = &str> {
        url_tokens(text).map(|range| &text[range])
    }

    /// A name or a setting without the secrets in it. One that is a plain word stays, as `train` may be a split too.
    pub fn hide(&self, text: &str) -> String {
        replace(text, self.distinctive.find_overlapping_iter(text).map(|found| found.range()))
    }

    /// What a program wrote, without any secret or a recognisable piece of one.
    pub fn hide_traces(&self, text: &str) -> String {
        let counts = |range: &Range<usize>| {
            let neighbours = [text[..range.start].chars().next_back(), text[range.end..].chars().next()];
            let is_whole_word = !neighbours.into_iter().flatten().any(char::is_alphanumeric);
            let found = &text[range.clone()];
            is_whole_word || is_distinctive(found) || found.chars().count() == FRAGMENT
        };
        replace(text, self.traces.find_overlapping_iter(text).map(|found| found.range()).filter(counts))
    }
}

/// Whether a URL's parameter of this name holds a secret.
pub(crate) fn names_secret(name: &str) -> bool {
    const WORDS: [&str; 7] = ["auth", "credential", "key", "password", "secret", "sig", "token"];
    let name = name.to_lowercase();
    WORDS.iter().any(|word| name.contains(word))
}

fn digest(value: &str) -> String {
    format!("{HIDDEN}{:.8}", Digest::of(value.as_bytes()))
}

fn is_ordinary_number(value: &str) -> bool {
    let digits = value.trim_start_matches(['-', '+']).trim_matches('0');
    let is_key = digits.len() > MOST_DIGITS && !digits.contains('.');
    value.parse().is_ok_and(f64::is_finite) && !is_key
}

fn is_distinctive(value: &str) -> bool {
    let length = value.chars().count();
    length >= LONG_WORD || length >= 6 && !value.chars().all(char::is_alphabetic)
}

fn traces_of(value: &str) -> Vec<&str> {
    let edges = Vec::from_iter(value.char_indices().map(|(at, _)| at).chain([value.len()]));
    match edges.len() - 1 {
        ..SHORTEST_WORD => Vec::new(),
        SHORTEST_WORD..FRAGMENT => vec![value],
        _ => edges.windows(FRAGMENT + 1).map(|edges| &value[edges[0]..edges[FRAGMENT]]).collect(),
    }
}

/// `text` with a digest for each of `found` and each token in a URL. Those that overlap share one.
fn replace(text: &str, found: impl Iterator<Item = Range<usize>>) -> String {
    let mut found = Vec::from_iter(found.chain(url_tokens(text)));
    found.sort_by_key(|range| range.start);
    found.dedup_by(|next, earlier| {
        let overlaps = next.start < earlier.end;
        if overlaps {
            earlier.end = earlier.end.max(next.end);
        }
        overlaps
    });
    let (mut hidden, mut done) = (String::new(), 0);
    for Range { start, end } in found {
        hidden.extend([&text[done..start], &digest(&text[start..end])]);
        done = end;
    }
    hidden + &text[done..]
}

fn url_tokens(text: &str) -> impl Iterator<Item = Range<usize>> {
    text.match_indices("://").flat_map(|(at, mark)| {
        let start = at + mark.len();
        let url = text[start..].split(|it: char| it.is_whitespace() || "\"<>`".contains(it)).next();
        let url = url.unwrap_or_default();
        let is_web = ["http", "https"].iter().any(|scheme| text[..at].ends_with(scheme));
        let tokens = credentials(url, is_web).into_iter().chain(query_tokens(url));
        let tokens = tokens.filter(|range| !range.is_empty() && !url[range.clone()].starts_with(HIDDEN));
        tokens.map(move |range| start + range.start..start + range.end)
    })
}

/// The password in `user:password@host`. On the web, the user may be a token too.
fn credentials(url: &str, is_web: bool) -> Vec<Range<usize>> {
    let Some(end) = url.split(['/', '?', '#']).next().and_then(|authority| authority.rfind('@')) else {
        return Vec::new();
    };
    let colon = url[..end].find(':');
    let user = is_web.then_some(0..colon.unwrap_or(end));
    user.into_iter().chain(colon.map(|colon| colon + 1..end)).collect()
}

/// The values after `?` or `#` that are secret by their name, or by their look.
fn query_tokens(url: &str) -> Vec<Range<usize>> {
    let Some(first) = url.find(['?', '#']) else { return Vec::new() };
    let token = |(at, _): (usize, &str)| {
        let start = first + at + 1;
        let pair = own_part(url[start..].split(['&', '#']).next()?);
        let (name, value) = pair.split_once('=').unwrap_or(("", pair));
        let is_mixed =
            value.contains(char::is_numeric) && is_distinctive(value) && !is_ordinary_number(value);
        let is_secret = names_secret(name) || ["pass", "pwd"].contains(&name.to_lowercase().as_str());
        (is_secret || is_mixed || value.len() >= LONG_WORD)
            .then_some(start + pair.len() - value.len()..start + pair.len())
    };
    url[first..].match_indices(['?', '#', '&']).filter_map(token).collect()
}

/// The end of a URL without what follows it in a sentence, or in a name such as `data[path=URL,seed=1]`.
fn own_part(tail: &str) -> &str {
    let is_setting = |rest: &str| rest.split(',').next().is_some_and(|next| next.contains('='));
    let mut ends = tail.match_indices([']', ',']);
    let end = ends.find(|&(at, mark)| mark == "]" || is_setting(&tail[at + 1..]));
    tail[..end.map_or(tail.len(), |(at, _)| at)].trim_end_matches(['\'', ')', ',', '.', ':', ';'])
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `text` with `*` for each digest.
    fn starred(text: &str) -> String {
        let mut pieces = text.split(HIDDEN);
        let first = pieces.next().unwrap().to_owned();
        pieces.fold(first, |all, piece| all + "*" + &piece[8..])
    }

    #[test]
    fn urls_lose_their_tokens_and_nothing_else() {
        for (text, expected) in [
            ("get 'https://me:p@ss@host/a?v=2&Token=t' now", "get 'https://*:*@host/a?v=2&Token=*' now"),
            ("a[path=http://h/x?sig=a,b==,seed=1]", "a[path=http://h/x?sig=*,b==,seed=1]"),
            ("a[path=http://h/x?code=Zx81kq]", "a[path=http://h/x?code=*]"),
            ("postgres://me:pw@db/x?pwd=é.", "postgres://me:*@db/x?pwd=*."),
            ("https://h/#access_token=a https://h/?0a1b2c3d", "https://h/#access_token=* https://h/?*"),
            (
                "ssh://git@host hf://a/b@main?format=parquet ://",
                "ssh://git@host hf://a/b@main?format=parquet ://",
            ),
        ] {
            let hidden = Secrets::new([]).hide(text);
            assert_eq!((starred(&hidden), Secrets::new([]).hide(&hidden)), (expected.to_owned(), hidden));
        }
    }

    #[test]
    fn words_and_numbers_that_occur_by_chance_stay() {
        let secrets = Secrets::new(["train", "a", "0.000125", "hunter2", "4929173650", "db://u:moon@h"]);
        let text = "a train is training at 0.000125 with xhunter2 4929173650 moon";
        assert_eq!(starred(&secrets.hide(text)), "a train is training at 0.000125 with x* * moon");
        assert_eq!(starred(&secrets.hide_traces(text)), "a * is training at 0.000125 with x* * *");
        assert_eq!(secrets.hide_traces("hunter2"), Secrets::stand_in("hunter2"));
        let shown = ["1e-3", "100000000", "12345678", "nan"].map(|value| starred(&Secrets::stand_in(value)));
        assert_eq!(shown, ["1e-3", "100000000", "*", "*"]);
    }

    #[test]
    fn no_fragment_of_a_value_survives_wherever_it_is_cut() {
        let alphabet = Vec::from_iter("abcXYZ019 \n\"\\/:?&=@é密".chars());
        for seed in 0u8..200 {
            let random = Digest::of(&[seed]);
            let characters = random.as_bytes().map(|byte| alphabet[usize::from(byte) % alphabet.len()]);
            let (value, start) = (String::from_iter(characters), usize::from(seed) % 12);
            let piece = String::from_iter(&characters[start..start + FRAGMENT + usize::from(seed) % 13]);
            let hidden = Secrets::new([value.as_str()]).hide_traces(&format!("<<{piece}>>"));
            assert_eq!(starred(&hidden), "<<*>>", "{piece:?}");
        }
    }
}
