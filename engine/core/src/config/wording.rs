//! Serde's errors, in the words of someone who writes JSON.

use std::fmt::{self, Display};

use serde::de::{self, Expected, Unexpected};

use super::scope;
use crate::Error;

/// [`Error`] as serde needs it.
#[derive(Debug)]
pub(super) struct ParseError(pub Error);

impl Display for ParseError {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl std::error::Error for ParseError {}

impl de::Error for ParseError {
    fn custom<T: Display>(message: T) -> Self {
        let message = message.to_string();
        let in_transit = scope::with(|scope| scope.in_transit.take()).flatten();
        ParseError(
            in_transit.filter(|error| error.to_string() == message).unwrap_or_else(|| Error::new(message)),
        )
    }

    fn invalid_type(found: Unexpected, expected: &dyn Expected) -> Self {
        ParseError(Error::new(format!("expected {}, found {}", wanted(&expected.to_string()), given(found))))
    }

    fn invalid_value(found: Unexpected, expected: &dyn Expected) -> Self {
        Self::invalid_type(found, expected)
    }

    fn invalid_length(length: usize, expected: &dyn Expected) -> Self {
        ParseError(Error::new(format!(
            "expected {}, found a list of {length}",
            wanted(&expected.to_string())
        )))
    }

    fn unknown_variant(name: &str, known: &'static [&'static str]) -> Self {
        ParseError(Error::unknown("value", name, known))
    }

    fn unknown_field(name: &str, known: &'static [&'static str]) -> Self {
        ParseError(Error::unknown("field", name, known).in_name())
    }
}

fn wanted(rust: &str) -> String {
    if let Some(length) = rust.strip_prefix("an array of length ").or(rust.strip_prefix("a tuple of size ")) {
        return format!("a list of {length}");
    }
    match rust {
        "u8" => "a whole number from 0 to 255",
        "u16" => "a whole number from 0 to 65535",
        "u32" => "a whole number from 0 to 4294967295",
        "u64" | "usize" => "a whole number, 0 or more",
        "i8" | "i16" | "i32" | "i64" | "isize" => "a whole number",
        "f32" | "f64" => "a number",
        "a boolean" => "true or false",
        "a sequence" => "a list",
        "a map" => "an object",
        _ if rust.starts_with("a nonzero u") => "a whole number, 1 or more",
        _ if rust.starts_with("struct ") => "an object",
        _ => rust,
    }
    .to_owned()
}

fn given(found: Unexpected) -> String {
    match found {
        Unexpected::Bool(value) => value.to_string(),
        Unexpected::Unsigned(value) => value.to_string(),
        Unexpected::Signed(value) => value.to_string(),
        Unexpected::Float(value) => format!("{value:?}"),
        Unexpected::Str(text) => format!("the string {text:?}"),
        Unexpected::Unit => "null".to_owned(),
        Unexpected::Seq => "a list".to_owned(),
        Unexpected::Map => "an object".to_owned(),
        other => other.to_string(),
    }
}
