//! JSON with comments and trailing commas, and no other leniency.

use std::ops::Range;

use jsonc_parser::ast;
use jsonc_parser::common::Ranged;
use jsonc_parser::{CollectOptions, ParseOptions};
use serde_json::{Map, Value};

use crate::{Error, Result};

pub(super) const DEEPEST: usize = 64;

pub(super) fn too_deep() -> Error {
    Error::new(format!("a pipeline may be nested at most {DEEPEST} deep"))
}

pub(super) fn parse(text: &str) -> Result<Value> {
    convert(syntax_tree(text)?, 0)
}

fn syntax_tree(text: &str) -> Result<ast::Value<'_>> {
    let options = ParseOptions {
        allow_comments: true,
        allow_trailing_commas: true,
        allow_loose_object_property_names: false,
        allow_missing_commas: false,
        allow_single_quoted_strings: false,
        allow_hexadecimal_numbers: false,
        allow_unary_plus_numbers: false,
        allow_bare_decimal_point_numbers: false,
        allow_non_finite_numbers: false,
        allow_extended_string_escapes: false,
    };
    let parsed = jsonc_parser::parse_to_ast(text, &CollectOptions::default(), &options).map_err(|error| {
        let cause = error.kind().to_string().to_lowercase();
        Error::new(format!("malformed JSON: {cause}")).in_span(error.range().start..error.range().end)
    })?;
    parsed.value.ok_or_else(|| Error::new("the pipeline is empty").in_span(0..0))
}

fn convert(node: ast::Value, depth: usize) -> Result<Value> {
    let place = span(&node);
    if depth > DEEPEST {
        return Err(too_deep().in_span(place.start..place.start + 1));
    }
    Ok(match node {
        ast::Value::NullKeyword(_) => Value::Null,
        ast::Value::BooleanLit(literal) => literal.value.into(),
        ast::Value::StringLit(literal) if literal.value.starts_with('\0') => {
            return Err(Error::new("a string cannot start with a NUL character").in_span(place));
        }
        ast::Value::StringLit(literal) => literal.value.into(),
        ast::Value::NumberLit(literal) => {
            let number = literal.value.parse();
            Value::Number(
                number.map_err(|_| Error::new("this number is malformed or too large").in_span(place))?,
            )
        }
        ast::Value::Array(array) => {
            array.elements.into_iter().map(|item| convert(item, depth + 1)).collect::<Result<_>>()?
        }
        ast::Value::Object(object) => {
            let mut fields = Map::with_capacity(object.properties.len());
            for property in object.properties {
                if fields.contains_key(property.name.as_str()) {
                    let error = Error::new(format!("`{}` is given twice", property.name.as_str()));
                    return Err(error.hint("remove one of them").in_span(span(&property.name)));
                }
                fields.insert(property.name.into_string(), convert(property.value, depth + 1)?);
            }
            fields.into()
        }
    })
}

fn span(node: &impl Ranged) -> Range<usize> {
    node.start()..node.end()
}

/// Where `field` is written, or else the innermost field around it that is.
pub(super) fn locate(text: &str, field: &[String], in_name: bool) -> Option<Range<usize>> {
    let root = syntax_tree(text).ok()?;
    let (mut node, mut name_span, mut is_exact) = (&root, None, true);
    for name in field {
        let inner = match node {
            ast::Value::Object(object) => {
                object.get(name).map(|found| (&found.value, Some(span(&found.name))))
            }
            ast::Value::Array(array) => {
                name.parse().ok().and_then(|index: usize| Some((array.elements.get(index)?, None)))
            }
            _ => None,
        };
        match inner {
            Some(inner) => (node, name_span) = inner,
            // A list of one may be written as its item.
            None if name == "0" => {}
            None => {
                is_exact = false;
                break;
            }
        }
    }
    let whole = span(node);
    let first_line =
        whole.start..text[whole.clone()].find(['\r', '\n']).map_or(whole.end, |end| whole.start + end);
    Some(name_span.filter(|_| in_name && is_exact || first_line != whole).unwrap_or(first_line))
}
