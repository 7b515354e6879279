//! What a pipeline may say, from the registry's schemas: as a JSON Schema, as help and as reference pages.

mod fields;
mod pages;
mod schema;

use engine_core::{FamilySchemas, Registry};
use schemars::SchemaGenerator;
use schemars::generate::SchemaSettings;
use serde::Serialize;

pub(crate) use fields::Field;

/// The family of steps, which comes before those of parts.
const STEP: &str = "step";

/// Every type of a binary, its plugins' included.
pub(crate) struct Catalog {
    pub families: Vec<FamilySchemas>,
    generator: SchemaGenerator,
}

/// One type of step or part, in words.
#[derive(Serialize)]
pub(crate) struct Entry {
    pub family: &'static str,
    #[serde(rename = "type")]
    pub name: &'static str,
    pub description: String,
    pub fields: Vec<Field>,
}

impl Catalog {
    pub fn of(registry: &Registry) -> Self {
        // Draft 7 is the one that all editors know.
        let settings = SchemaSettings::draft07().with(|settings| settings.inline_subschemas = true);
        let mut generator = settings.into_generator();
        let mut families = registry.catalog(&mut generator);
        families.sort_by_key(|family| family.name != STEP);
        Catalog { families, generator }
    }
}

/// The members of a family.
pub(crate) fn entries(family: &FamilySchemas) -> impl Iterator<Item = Entry> {
    family.members.iter().map(|(name, schema)| Entry {
        family: family.name,
        name,
        description: fields::description(schema.as_value()),
        fields: fields::of(schema.as_value()),
    })
}

/// The fields that all members of a family have beside their own.
pub(crate) fn shared_fields(family: &FamilySchemas) -> Vec<Field> {
    family.shared.iter().flat_map(|schema| fields::of(schema.as_value())).collect()
}

impl Entry {
    /// The first sentence of its description.
    pub fn summary(&self) -> &str {
        self.description.split_inclusive(". ").next().unwrap_or_default().trim_end()
    }
}
