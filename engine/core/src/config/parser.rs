//! A deserializer over JSON values that knows which field it is in.

use serde::de::value::StrDeserializer;
use serde::de::{self, DeserializeOwned, DeserializeSeed, Deserializer, Error as _, Visitor};
use serde::{Deserialize, forward_to_deserialize_any};
use serde_json::Value;

use super::deferred::await_value;
use super::scope;
use super::wording::ParseError;
use crate::{Error, Result};

/// Parses a value inside [`by_shape`], keeping the place of any error.
pub fn parse<T: DeserializeOwned>(value: &Value) -> Result<T> {
    T::deserialize(Parser(value)).map_err(|error| error.0)
}

/// Implements `Deserialize` for a field that has several forms, or checks of its own.
///
/// ```
/// # use engine_core::config::{by_shape, parse};
/// enum Size { Square(u32), Both([u32; 2]) }
///
/// impl<'de> serde::Deserialize<'de> for Size {
///     fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
///         by_shape(deserializer, |value| {
///             if value.is_array() { parse(value).map(Size::Both) } else { parse(value).map(Size::Square) }
///         })
///     }
/// }
/// ```
pub fn by_shape<'de, D: Deserializer<'de>, T>(
    deserializer: D,
    read: impl FnOnce(&Value) -> Result<T>,
) -> Result<T, D::Error> {
    read(&Value::deserialize(deserializer)?).map_err(|error| {
        let text = error.to_string();
        scope::with(|scope| scope.in_transit = Some(error));
        D::Error::custom(text)
    })
}

/// Refuses the first field of `value` that is not among `known`.
pub fn refuse_unknown_fields<S: AsRef<str>>(value: &Value, known: &[S]) -> Result<()> {
    let mut names = value.as_object().into_iter().flat_map(|fields| fields.keys());
    match names.find(|name| !known.iter().any(|known| known.as_ref() == *name)) {
        Some(name) => Err(Error::unknown("field", name, known).in_name().at_key(name)),
        None => Ok(()),
    }
}

#[derive(Clone, Copy)]
struct Parser<'a>(&'a Value);

type Parsed<T> = Result<T, ParseError>;

fn parse_field<'de, S: DeserializeSeed<'de>>(seed: S, name: &str, value: &Value) -> Parsed<S::Value> {
    // Serde buffers a flattened field without saying what type it wants.
    let is_buffered = || std::any::type_name::<S::Value>().contains("::Content");
    let parse = || {
        if value.get("key").is_some() && is_buffered() && await_value(value).map_err(ParseError)? {
            let stand_in = scope::with(|scope| scope.stand_ins.as_ref()?.get(name).cloned()).flatten();
            return seed.deserialize(Parser(&stand_in.unwrap_or(1.into())));
        }
        seed.deserialize(Parser(value))
    };
    scope::inside(name, parse).map_err(|error| ParseError(error.0.at_key(name)))
}

/// Lets a reference with a `key` stand where one of these is wanted. The config is parsed again later.
macro_rules! with_stand_in {
    ($stand_in:literal => $($method:ident)*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Parsed<V::Value> {
            if self.0.get("key").is_some() && await_value(self.0).map_err(ParseError)? {
                return Parser(&Value::from($stand_in)).deserialize_any(visitor);
            }
            self.deserialize_any(visitor)
        }
    )*};
}

impl<'de> Deserializer<'de> for Parser<'_> {
    type Error = ParseError;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Parsed<V::Value> {
        match self.0 {
            Value::Null => visitor.visit_unit(),
            Value::Bool(value) => visitor.visit_bool(*value),
            Value::String(text) => visitor.visit_str(text),
            Value::Number(number) => match (number.as_u64(), number.as_i64()) {
                (Some(whole), _) => visitor.visit_u64(whole),
                (_, Some(whole)) => visitor.visit_i64(whole),
                _ => visitor.visit_f64(number.as_f64().unwrap_or(f64::NAN)),
            },
            Value::Array(items) => visitor.visit_seq(Items(items.iter().enumerate())),
            Value::Object(fields) => visitor.visit_map(Fields { rest: fields.iter(), current: None }),
        }
    }

    fn deserialize_f32<V: Visitor<'de>>(self, visitor: V) -> Parsed<V::Value> {
        if self.0.as_f64().is_some_and(|number| (number as f32).is_infinite()) {
            return Err(ParseError::custom("this number is too large"));
        }
        self.deserialize_f64(visitor)
    }

    with_stand_in!(1 => deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64 deserialize_f64);
    with_stand_in!(1 => deserialize_i8 deserialize_i16 deserialize_i32 deserialize_i64);
    with_stand_in!("" => deserialize_str deserialize_string);
    with_stand_in!(false => deserialize_bool);

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Parsed<V::Value> {
        if self.0.is_null() { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Parsed<V::Value> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_tuple<V: Visitor<'de>>(self, length: usize, visitor: V) -> Parsed<V::Value> {
        match self.0 {
            Value::Array(items) if items.len() != length => {
                Err(ParseError::invalid_length(items.len(), &visitor))
            }
            _ => self.deserialize_any(visitor),
        }
    }

    fn deserialize_tuple_struct<V: Visitor<'de>>(
        self,
        _: &str,
        length: usize,
        visitor: V,
    ) -> Parsed<V::Value> {
        self.deserialize_tuple(length, visitor)
    }

    fn deserialize_struct<V: Visitor<'de>>(self, _: &str, known: &[&str], visitor: V) -> Parsed<V::Value> {
        if self.0.is_array() {
            return Err(ParseError::invalid_type(de::Unexpected::Seq, &visitor));
        }
        refuse_unknown_fields(self.0, known).map_err(ParseError)?;
        self.deserialize_any(visitor)
    }

    fn deserialize_enum<V: Visitor<'de>>(self, _: &str, known: &[&str], visitor: V) -> Parsed<V::Value> {
        match self.0 {
            Value::String(name) => visitor.visit_enum(StrDeserializer::new(name)),
            Value::Object(fields) if fields.len() == 1 => {
                visitor.visit_enum(de::value::MapAccessDeserializer::new(Fields {
                    rest: fields.iter(),
                    current: None,
                }))
            }
            other => {
                Err(ParseError::custom(format!("expected one of `{}`, found {other}", known.join("`, `"))))
            }
        }
    }

    forward_to_deserialize_any! {
        i128 u128 char bytes byte_buf unit unit_struct seq map identifier ignored_any
    }
}

struct Items<'a>(std::iter::Enumerate<std::slice::Iter<'a, Value>>);

impl<'de> de::SeqAccess<'de> for Items<'_> {
    type Error = ParseError;

    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Parsed<Option<S::Value>> {
        self.0.next().map(|(index, item)| parse_field(seed, &index.to_string(), item)).transpose()
    }
}

struct Fields<'a> {
    rest: serde_json::map::Iter<'a>,
    current: Option<(&'a String, &'a Value)>,
}

impl<'de> de::MapAccess<'de> for Fields<'_> {
    type Error = ParseError;

    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Parsed<Option<S::Value>> {
        self.current = self.rest.next();
        let Some((name, _)) = self.current else { return Ok(None) };
        let key = seed.deserialize(StrDeserializer::<ParseError>::new(name));
        key.map(Some).map_err(|error| ParseError(error.0.in_name().at_key(name)))
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Parsed<S::Value> {
        let (name, value) = self.current.expect("serde asks for the key first");
        parse_field(seed, name, value)
    }
}
