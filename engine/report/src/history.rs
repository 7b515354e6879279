//! The numbers in the lines of `history.jsonl`, whether `train` or a user's script wrote it.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::{fmt, io};

use engine_core::parse_result_json;
use engine_train::callback::History;
use serde::Deserialize;
use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::Value;
use serde_json::value::RawValue;

use crate::results::Files;
use crate::tail::{self, Tail};

/// Names beyond these are left out, so that a file with a new name in each line cannot swamp a page.
const MOST_NAMES: usize = 200;

/// Where a history is.
pub enum Source {
    /// Beside the checkpoints of a step that has no result yet.
    Growing(PathBuf),
    /// In this result.
    Complete(Arc<Files>),
}

impl Source {
    /// Calls `take` with the lines that a growing history has gained, or with all of a complete one.
    pub fn read(&self, tail: &mut Tail, take: impl FnMut(&str)) -> io::Result<()> {
        match self {
            Self::Growing(path) => tail.read(path, take),
            Self::Complete(files) => tail::read_lines(files.open(History::FILE)?, true, take).map(drop),
        }
    }
}

/// Parses one line after another, and numbers the names that it meets.
#[derive(Default)]
pub struct Lines {
    /// A validation's numbers are named `validation/NAME`.
    pub names: Vec<String>,
    /// The last line's numbers, each with its position in `names`. A `null` is `None`.
    pub numbers: Vec<(usize, Option<f64>)>,
    /// Each name as `train` writes it before a number: `,"NAME":`.
    keys: Vec<String>,
}

#[derive(Deserialize)]
struct Name<'a>(#[serde(borrow)] Cow<'a, str>);

impl Lines {
    /// Fills [`numbers`](Self::numbers) and returns the line's `step`, if it is an object with one.
    pub fn parse(&mut self, line: &str) -> Option<u64> {
        if let Some(step) = self.parse_usual(line) {
            return Some(step);
        }
        let mut parse = |line: &str| {
            self.numbers.clear();
            serde_json::Deserializer::from_str(line).deserialize_map(&mut *self)
        };
        parse(line).or_else(|_| parse(&parse_result_json(&with_words_quoted(line))?.to_string())).ok()?
    }

    /// Nearly every line has the same names in the same order. Expecting them is much faster than parsing.
    fn parse_usual(&mut self, line: &str) -> Option<u64> {
        let (step, mut rest) = leading_number(line.as_bytes().strip_prefix(b"{\"step\":")?)?;
        self.numbers.clear();
        while rest != b"}" {
            let position = self.numbers.len();
            let (number, after) = leading_number(rest.strip_prefix(self.keys.get(position)?.as_bytes())?)?;
            self.numbers.push((position, Some(number)));
            rest = after;
        }
        Some(step as u64)
    }

    fn add(&mut self, name: &str, number: Option<f64>) {
        let position = self.names.iter().position(|known| known == name).unwrap_or(self.names.len());
        if position == MOST_NAMES {
            return;
        }
        if position == self.names.len() {
            self.names.push(name.to_owned());
            self.keys.push(format!(",{}:", Value::from(name)));
        }
        self.numbers.push((position, number));
    }

    fn add_validation(&mut self, report: &str) {
        for (name, value) in serde_json::from_str::<BTreeMap<String, &RawValue>>(report).unwrap_or_default() {
            let is_size = matches!(name.rsplit('/').next(), Some("count" | "tokens"));
            if let Some(number) = number_in(value.get()).filter(|_| !is_size) {
                self.add(&format!("validation/{name}"), number);
            }
        }
    }
}

/// A line with the string `"NaN"` for each word by which `json.dumps`, an f-string or `printf` says "not finite".
fn with_words_quoted(line: &str) -> String {
    let words = ["NaN", "Infinity", "-Infinity", "nan", "-nan", "inf", "-inf"];
    let spellings = ["\":", "\": "].into_iter().flat_map(|colon| words.map(|word| [colon, word].concat()));
    spellings.fold(line.to_owned(), |line, spelling| line.replace(&spelling, r#"":"NaN""#))
}

/// The number that a JSON text stands for, which is `None` for `null`.
fn number_in(json: &str) -> Option<Option<f64>> {
    match json {
        "null" => Some(None),
        r#""NaN""# | r#""Infinity""# | r#""-Infinity""# => Some(Some(f64::NAN)),
        _ => fast_float2::parse(json).ok().map(Some),
    }
}

fn leading_number(text: &[u8]) -> Option<(f64, &[u8])> {
    fast_float2::parse_partial(text).ok().map(|(number, length)| (number, &text[length..]))
}

impl<'de> Visitor<'de> for &mut Lines {
    type Value = Option<u64>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<Self::Value, A::Error> {
        let mut step = None;
        while let Some((Name(name), value)) = fields.next_entry::<Name, &RawValue>()? {
            match (&*name, number_in(value.get())) {
                ("step", number) => step = number.flatten().map(|number| number as u64),
                ("validation", None | Some(None)) => self.add_validation(value.get()),
                (_, Some(number)) => self.add(&name, number),
                _ => {}
            }
        }
        Ok(step)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_of_train_and_of_python_are_read() {
        let mut lines = Lines::default();
        let text = |number: &Option<f64>| number.map_or("null".to_owned(), |number| number.to_string());
        let mut parse = |line: &str| {
            let step = lines.parse(line)?;
            let numbers = lines
                .numbers
                .iter()
                .map(|(name, number)| format!(" {}={}", lines.names[*name], text(number)));
            Some(format!("{step}{}", numbers.collect::<String>()))
        };
        assert_eq!(
            parse(r#"{"step":1,"loss":0.5,"task":"a","rate":1e-3}"#).unwrap(),
            "1 loss=0.5 rate=0.001"
        );
        assert_eq!(parse(r#"{"r\"": 2, "loss": NaN, "step": 2.0}"#).unwrap(), "2 r\"=2 loss=NaN");
        assert_eq!(parse(r#"{"step":2,"loss":4,"rate":-2.5e1}"#).unwrap(), "2 loss=4 rate=-25");
        assert_eq!(parse(r#"{"step":2,"loss":4,"rate":null}"#).unwrap(), "2 loss=4 rate=null");
        assert_eq!(parse(r#"{"step": 3, "loss": -inf, "rate": "NaN"}"#).unwrap(), "3 loss=NaN rate=NaN");
        let validation = r#"{"step":2,"validation":{"count":9,"a/count":4,"a/f1":1.0,"matrix":{}}}"#;
        assert_eq!(parse(validation).unwrap(), "2 validation/a/f1=1");
        assert_eq!(
            [r#"{"loss":1}"#, r#"{"step":3,"loss":1"#, "[1]", ""].map(parse),
            [None, None, None, None]
        );
    }
}
