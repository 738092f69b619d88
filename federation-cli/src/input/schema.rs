//! The JSON Schema that checks each payload and gives a table's cells their types.

use std::{
    cell::Cell,
    collections::{BTreeMap, HashSet},
    path::Path,
};

use anyhow::{Context, Result, anyhow};
use jsonschema::error::ValidationErrorKind;
use serde_json::Value;

use super::read_text;
use crate::{output::tell, text::short};

/// How far references and combinations are followed, in case they form a loop.
const MAX_DEPTH: usize = 8;

/// A JSON Schema for payloads.
pub(super) struct Schema {
    root: Value,
    validator: jsonschema::Validator,
    /// The names of the top-level fields. Empty if the schema says what others may be.
    field_names: HashSet<String>,
    has_noted_unknown_field: Cell<bool>,
}

/// What a schema says of one top-level field.
pub(super) struct Field {
    pub name: String,
    pub kinds: Vec<Kind>,
    /// The strings in the field's `enum` or `const`.
    pub enum_values: Vec<String>,
    /// Set if every string that the field allows is a date.
    pub date_format: Option<DateFormat>,
    pub is_required: bool,
}

impl Field {
    /// `parts` are all the schemas that describe the field.
    fn new(name: &str, parts: &[&Value], is_required: bool) -> Self {
        let enum_values =
            parts.iter().flat_map(|part| listed_values(part)).filter_map(Value::as_str);
        let strings = parts.iter().filter(|part| Kind::allowed_by(part).contains(&Kind::Text));
        let mut formats = strings.map(|part| DateFormat::named(part["format"].as_str()?));
        let first_format = formats.next().flatten();
        Self {
            name: name.to_owned(),
            kinds: parts.iter().flat_map(|part| Kind::allowed_by(part)).collect(),
            enum_values: enum_values.map(str::to_owned).collect(),
            date_format: first_format.filter(|_| formats.all(|format| format == first_format)),
            is_required,
        }
    }
}

fn listed_values(schema: &Value) -> impl Iterator<Item = &Value> {
    schema["enum"].as_array().into_iter().flatten().chain(schema.get("const"))
}

/// A JSON type.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Null,
    Boolean,
    Integer,
    Number,
    Text,
    /// An array or object, written as JSON in the cell.
    Nested,
}

impl Kind {
    /// The kinds that a schema allows, by `type` or by listing values.
    fn allowed_by(schema: &Value) -> Vec<Self> {
        let types =
            schema["type"].as_array().map_or(std::slice::from_ref(&schema["type"]), Vec::as_slice);
        let named = types.iter().filter_map(|name| match name.as_str()? {
            "null" => Some(Self::Null),
            "boolean" => Some(Self::Boolean),
            "integer" => Some(Self::Integer),
            "number" => Some(Self::Number),
            "string" => Some(Self::Text),
            _ => Some(Self::Nested),
        });
        let listed = listed_values(schema).map(|value| match value {
            Value::Null => Self::Null,
            Value::Bool(_) => Self::Boolean,
            Value::Number(number) if number.is_f64() => Self::Number,
            Value::Number(_) => Self::Integer,
            Value::String(_) => Self::Text,
            Value::Array(_) | Value::Object(_) => Self::Nested,
        });
        named.chain(listed).collect()
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum DateFormat {
    Date,
    DateTime,
}

impl DateFormat {
    fn named(name: &str) -> Option<Self> {
        [Self::Date, Self::DateTime].into_iter().find(|format| format.name() == name)
    }

    /// The value of `format` in a schema.
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Date => "date",
            Self::DateTime => "date-time",
        }
    }

    pub(super) fn advice(self) -> &'static str {
        match self {
            Self::Date => "write it as YYYY-MM-DD, such as 2026-11-30",
            Self::DateTime => "write it like 2026-11-30T14:30:00Z or 2026-11-30T14:30:00+01:00",
        }
    }
}

impl Schema {
    pub(super) fn load(path: &Path) -> Result<Self> {
        let not_one = || format!("{} is not a JSON Schema", path.display());
        let root: Value = serde_json::from_str(&read_text(path)?).with_context(not_one)?;
        let validator = jsonschema::options().should_validate_formats(true).build(&root);
        let validator = validator.map_err(|error| anyhow!("{error}")).with_context(not_one)?;
        let mut schema = Self {
            root,
            validator,
            field_names: HashSet::new(),
            has_noted_unknown_field: false.into(),
        };
        let describes_others = |part: &&Value| {
            ["additionalProperties", "patternProperties"].iter().any(|key| part.get(key).is_some())
        };
        if !schema.parts(&schema.root, MAX_DEPTH).iter().any(describes_others) {
            schema.field_names = schema.fields().into_iter().map(|field| field.name).collect();
        }
        Ok(schema)
    }

    pub(super) fn check(&self, payload: &str) -> Result<(), String> {
        let value: Value = serde_json::from_str(payload).map_err(|error| error.to_string())?;
        let faults = self.validator.iter_errors(&value).take(3).map(|error| {
            let format = match error.kind() {
                ValidationErrorKind::Format { format } => DateFormat::named(format),
                _ => None,
            };
            let advice = format.map(|format| format!(": {}", format.advice())).unwrap_or_default();
            match error.instance_path().as_str().strip_prefix('/') {
                Some(path) => format!("field {}: {error}{advice}", path.replace('/', ".")),
                None => format!("{error}{advice}"),
            }
        });
        let faults: Vec<_> = faults.collect();
        if !faults.is_empty() {
            return Err(faults.join("; "));
        }
        self.note_unknown_fields(&value);
        Ok(())
    }

    /// A misspelt optional field is valid, and the handler would ignore it without a word.
    fn note_unknown_fields(&self, payload: &Value) {
        if self.field_names.is_empty() || self.has_noted_unknown_field.get() {
            return;
        }
        let names = payload.as_object().into_iter().flatten().map(|(name, _)| name.as_str());
        let unknown: Vec<_> = names.filter(|name| !self.field_names.contains(*name)).collect();
        if !unknown.is_empty() {
            self.has_noted_unknown_field.set(true);
            let names = short(&unknown.join(", "), 200);
            tell(format!("Not in the schema, and sent unchecked: {names}."));
        }
    }

    pub(super) fn fields(&self) -> Vec<Field> {
        let parts = self.parts(&self.root, MAX_DEPTH);
        let required = parts.iter().filter_map(|part| part["required"].as_array()).flatten();
        let required: HashSet<&str> = required.filter_map(Value::as_str).collect();
        let properties = parts.iter().filter_map(|part| part["properties"].as_object()).flatten();
        let mut parts_by_name: BTreeMap<&str, Vec<&Value>> = BTreeMap::new();
        for (name, schema) in properties {
            parts_by_name.entry(name).or_default().extend(self.parts(schema, MAX_DEPTH));
        }
        let field = |(name, parts): (_, Vec<_>)| Field::new(name, &parts, required.contains(name));
        parts_by_name.into_iter().map(field).collect()
    }

    /// `schema`, and the schemas that it includes through `$ref`, `allOf`, `anyOf` or `oneOf`.
    fn parts<'a>(&'a self, schema: &'a Value, depth: usize) -> Vec<&'a Value> {
        let referred =
            schema["$ref"].as_str().and_then(|to| self.root.pointer(to.strip_prefix('#')?));
        let combined =
            ["allOf", "anyOf", "oneOf"].into_iter().filter_map(|key| schema[key].as_array());
        let inner = referred.into_iter().chain(combined.flatten()).filter(|_| depth > 0);
        std::iter::once(schema).chain(inner.flat_map(|part| self.parts(part, depth - 1))).collect()
    }
}
