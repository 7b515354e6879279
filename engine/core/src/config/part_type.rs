//! A registered type, and how its fields are read.

use std::sync::{Arc, OnceLock};

use schemars::{Schema, SchemaGenerator};
use serde_json::{Map, Value};

use super::parser::refuse_unknown_fields;
use super::{Config, Family, Part, parse, scope, stand_in};
use crate::{Error, Result};

type Reader<F> = dyn Fn(&Value) -> Result<Part<F>> + Send + Sync;

/// A registered member of the family `F`.
pub(crate) struct PartType<F: ?Sized> {
    reader: Box<Reader<F>>,
    pub schema: fn(&mut SchemaGenerator) -> Schema,
    pub is_hidden: bool,
    field_names: OnceLock<Option<Vec<String>>>,
    stand_ins: OnceLock<Arc<Map<String, Value>>>,
}

impl<F: Family + ?Sized> PartType<F> {
    pub fn new<P: Config>(upcast: fn(Arc<P>) -> Arc<F>) -> Self {
        let reader = move |fields: &Value| {
            let config: P = parse(fields).map_err(|error| locate::<P>(error, fields))?;
            if !scope::has_stand_ins() {
                config.validate()?;
            }
            Ok(Part::new(config, upcast))
        };
        PartType {
            reader: Box::new(reader),
            schema: P::json_schema,
            is_hidden: P::HIDDEN,
            field_names: OnceLock::new(),
            stand_ins: OnceLock::new(),
        }
    }

    /// One whose fields only `read` knows.
    pub fn read_by<P: Config>(
        read: impl Fn(&Value) -> Result<P> + Send + Sync + 'static,
        upcast: fn(Arc<P>) -> Arc<F>,
    ) -> Self {
        let reader = Box::new(move |fields: &Value| Ok(Part::new(read(fields)?, upcast)));
        PartType {
            reader,
            field_names: OnceLock::from(None),
            stand_ins: OnceLock::from(Arc::<Map<_, _>>::default()),
            ..Self::new(upcast)
        }
    }

    pub(super) fn read(&self, fields: Value) -> Result<Part<F>> {
        // With `#[serde(flatten)]` only the schema knows all the fields.
        let known = self.field_names.get_or_init(|| {
            let schema = (self.schema)(&mut SchemaGenerator::default());
            let has_variants =
                ["oneOf", "anyOf", "allOf"].iter().any(|keyword| schema.get(*keyword).is_some());
            let properties = schema.get("properties").and_then(Value::as_object);
            (!has_variants).then(|| properties.into_iter().flat_map(Map::keys).cloned().collect())
        });
        if let Some(known) = known {
            refuse_unknown_fields(&fields, known)?;
        }
        let has_references = fields.as_object().into_iter().flatten().any(|(_, it)| it.get("key").is_some());
        let stand_ins =
            has_references.then(|| self.stand_ins.get_or_init(|| stand_in::by_field(self.schema).into()));
        scope::with_stand_ins(stand_ins.cloned(), || (self.reader)(&fields))
    }
}

/// Serde drops the name of a flattened field from an error. It is the one whose removal changes the error.
fn locate<P: Config>(error: Error, fields: &Value) -> Error {
    let Value::Object(fields) = fields else { return error };
    let is_missing = |error: &Error| error.message().starts_with("missing field");
    if is_missing(&error) && error.0.field.is_empty()
        || error.0.field.first().is_some_and(|name| fields.contains_key(name))
    {
        return error;
    }
    let culprit = fields.keys().find(|name| {
        let mut rest = fields.clone();
        rest.shift_remove(*name);
        parse::<P>(&rest.into())
            .err()
            .is_none_or(|other| other.message() != error.message() && !is_missing(&other))
    });
    error.under(culprit)
}
