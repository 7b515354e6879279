//! The JSON Schema of a whole pipeline.

use engine_core::FamilySchemas;
use schemars::Schema;
use serde_json::{Map, Value, json};

use super::fields::{alternatives, is_link, types};
use super::{Catalog, STEP};

/// Starts the names of a second set of definitions, in which nothing is required: a sweep may supply it.
const SWEPT: &str = "swept.";

impl Catalog {
    /// A schema with which editors complete and check pipelines.
    pub fn pipeline_schema(mut self) -> Schema {
        let mut definitions = self.generator.take_definitions(false);
        for prefix in ["", SWEPT] {
            let mut writer = Writer { prefix, definitions: &mut definitions };
            self.families.iter().for_each(|family| writer.define_family(family));
        }
        let step = json!({
            "type": "object",
            "if": {"required": ["sweep"]},
            "then": pointer(&format!("{SWEPT}{STEP}")),
            "else": pointer(STEP),
        });
        let mut schema = schemars::json_schema!({
            "$schema": self.generator.settings().meta_schema,
            "title": "An engine pipeline",
            // With these two, Visual Studio Code takes a `.json` file as the engine does.
            "allowComments": true,
            "allowTrailingCommas": true,
            "type": "object",
            "properties": {
                "$schema": {"type": "string"},
                "steps": {"description": "The steps, by name.", "type": "object", "additionalProperties": step},
            },
            "required": ["steps"],
            "additionalProperties": false,
            "definitions": definitions,
        });
        self.generator.transforms_mut().for_each(|transform| transform.transform(&mut schema));
        schema
    }
}

struct Writer<'a> {
    prefix: &'static str,
    definitions: &'a mut Map<String, Value>,
}

impl Writer<'_> {
    fn is_swept(&self) -> bool {
        self.prefix == SWEPT
    }

    /// A family chooses its member by `type`, so that an editor reports that member's faults and no other's.
    fn define_family(&mut self, family: &FamilySchemas) {
        let mut shared = family.shared.clone().map_or(json!({"properties": {}}), Schema::to_value);
        self.adapt(&mut shared);
        let (mut choices, mut shorthands, mut cases) = (Vec::new(), Vec::new(), Vec::new());
        for (name, schema) in &family.members {
            let member = self.member(schema, &shared);
            let choice =
                json!({"const": name, "description": member["description"].as_str().unwrap_or(name)});
            shorthands.extend(member.get("required").is_none().then(|| choice.clone()));
            choices.push(choice);
            let mut condition = json!({"properties": {"type": {"const": name}}});
            if family.default_type != Some(name) {
                condition["required"] = json!(["type"]);
            }
            cases.push(
                json!({"if": condition, "then": self.define(&format!("{}.{name}", family.name), member)}),
            );
        }
        let mut object = json!({"type": "object", "properties": shared["properties"], "allOf": cases});
        object["properties"]["type"] = json!({"anyOf": choices});
        if family.default_type.is_none() && !self.is_swept() {
            object["required"] = json!(["type"]);
        }
        let shorthand = if shorthands.is_empty() { json!(false) } else { json!({"anyOf": shorthands}) };
        self.define(family.name, json!({"if": {"type": "string"}, "then": shorthand, "else": object}));
    }

    fn member(&mut self, schema: &Schema, shared: &Value) -> Value {
        let mut member = json!({"properties": {}});
        let keeps = |keyword: &str| keyword != "type" && !(keyword == "required" && self.is_swept());
        for (keyword, value) in schema.as_object().into_iter().flatten().filter(|(it, _)| keeps(it)) {
            member[keyword] = value.clone();
        }
        self.adapt(&mut member);
        let others = shared["properties"].as_object().into_iter().flat_map(Map::keys).map(String::as_str);
        others.chain(["type"]).for_each(|name| member["properties"][name] = true.into());
        member
    }

    fn define(&mut self, name: &str, schema: Value) -> Value {
        let name = format!("{}{name}", self.prefix);
        self.definitions.insert(key(&name), schema);
        pointer(&name)
    }

    /// Adds what the parser does beyond serde: parts, references as values, and no unknown fields.
    fn adapt(&mut self, schema: &mut Value) {
        if let Some(family) = schema["family"].as_str() {
            let mut part = pointer(&format!("{}{family}", self.prefix));
            if schema["inherits"] == true {
                part = json!({"if": {"type": "object", "not": {"required": ["type"]}}, "else": part});
            }
            replace_keeping_notes(schema, part);
            return;
        }
        if let Some(title) = schema["title"].as_str().filter(|_| is_link(schema)).map(str::to_owned) {
            let link = replace_keeping_notes(schema, pointer(&title));
            self.definitions.entry(title).or_insert(link);
            return;
        }
        let Some(keywords) = schema.as_object_mut() else { return };
        let mut is_closed = keywords.contains_key("properties");
        for (keyword, inner) in keywords.iter_mut() {
            match (keyword.as_str(), inner) {
                ("anyOf" | "oneOf" | "allOf", Value::Array(forms)) => {
                    is_closed = false;
                    forms.iter_mut().for_each(|form| self.adapt(form));
                }
                ("properties", Value::Object(fields)) => {
                    fields.values_mut().for_each(|it| self.adapt_field(it))
                }
                ("items" | "additionalProperties", field) => self.adapt_field(field),
                _ => {}
            }
        }
        if is_closed {
            keywords.entry("additionalProperties").or_insert(false.into());
        }
    }

    fn adapt_field(&mut self, field: &mut Value) {
        let is_plain = |form: &Value| {
            form.get("family").is_none() && types(form).any(|name| !matches!(name, "object" | "array"))
        };
        let forms = alternatives(field);
        let takes_value = forms.iter().any(|form| is_plain(form)) && !forms.iter().any(|form| is_link(form));
        self.adapt(field);
        if takes_value {
            let own =
                replace_keeping_notes(field, json!({"if": {"type": "object", "required": ["ref", "key"]}}));
            field["else"] = own;
        }
    }
}

/// Puts `new` in the place of `schema`, under its description and default, and returns the rest of it.
fn replace_keeping_notes(schema: &mut Value, new: Value) -> Value {
    let mut old = std::mem::replace(schema, new);
    for note in ["description", "default"] {
        if let Some(text) = old.as_object_mut().and_then(|keywords| keywords.shift_remove(note)) {
            schema[note] = text;
        }
    }
    old
}

/// A name that needs no escape in a URI.
fn key(name: &str) -> String {
    name.replace(|letter: char| !letter.is_ascii_alphanumeric() && !"._-:".contains(letter), "_")
}

fn pointer(name: &str) -> Value {
    json!({"$ref": format!("#/definitions/{}", key(name))})
}
