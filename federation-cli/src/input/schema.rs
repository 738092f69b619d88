use std::path::Path;

use anyhow::{Context, Result, anyhow};
use serde_json::Value;

use super::{cell::Kind, read_text};

/// How far references and combinations are followed, in case they form a loop.
const MAX_HOPS: usize = 8;

/// A JSON Schema for payloads.
pub(super) struct Schema {
    root: Value,
    validator: jsonschema::Validator,
}

/// What a schema says of one top-level field.
pub(super) struct Field {
    pub name: String,
    pub kinds: Vec<Kind>,
    /// The strings that it lists as its values.
    pub keywords: Vec<String>,
    pub is_required: bool,
}

impl Schema {
    pub(super) fn load(path: &Path) -> Result<Self> {
        let not_one = || format!("{} is not a JSON Schema", path.display());
        let root: Value = serde_json::from_str(&read_text(path)?).with_context(not_one)?;
        let validator = jsonschema::options().should_validate_formats(true).build(&root);
        let validator = validator.map_err(|error| anyhow!("{error}")).with_context(not_one)?;
        Ok(Self { root, validator })
    }

    pub(super) fn check(&self, payload: &str) -> Result<(), String> {
        let value: Value = serde_json::from_str(payload).map_err(|error| error.to_string())?;
        let faults = self.validator.iter_errors(&value).take(3).map(|error| {
            match error.instance_path().as_str().strip_prefix('/') {
                Some(path) => format!("field {}: {error}", path.replace('/', ".")),
                None => error.to_string(),
            }
        });
        let faults: Vec<_> = faults.collect();
        if faults.is_empty() { Ok(()) } else { Err(faults.join("; ")) }
    }

    pub(super) fn fields(&self) -> Vec<Field> {
        let parts = self.parts(&self.root, MAX_HOPS);
        let required: Vec<_> =
            parts.iter().filter_map(|part| part["required"].as_array()).flatten().collect();
        let mut fields: Vec<Field> = Vec::new();
        for (name, schema) in
            parts.iter().filter_map(|part| part["properties"].as_object()).flatten()
        {
            let parts = self.parts(schema, MAX_HOPS);
            let kinds = parts.iter().flat_map(|part| Kind::allowed_by(part));
            let listed = parts.iter().flat_map(|part| {
                part["enum"].as_array().into_iter().flatten().chain(part.get("const"))
            });
            let keywords = listed.filter_map(Value::as_str).map(str::to_owned);
            match fields.iter_mut().find(|field| field.name == *name) {
                Some(field) => {
                    field.kinds.extend(kinds);
                    field.keywords.extend(keywords);
                }
                None => fields.push(Field {
                    name: name.clone(),
                    kinds: kinds.collect(),
                    keywords: keywords.collect(),
                    is_required: required.iter().any(|it| *it == name),
                }),
            }
        }
        fields
    }

    /// A schema, and those that it refers to or combines.
    fn parts<'a>(&'a self, schema: &'a Value, hops: usize) -> Vec<&'a Value> {
        let referred =
            schema["$ref"].as_str().and_then(|to| self.root.pointer(to.strip_prefix('#')?));
        let combined =
            ["allOf", "anyOf", "oneOf"].into_iter().filter_map(|key| schema[key].as_array());
        let inner = referred.into_iter().chain(combined.flatten()).filter(|_| hops > 0);
        std::iter::once(schema).chain(inner.flat_map(|part| self.parts(part, hops - 1))).collect()
    }
}
