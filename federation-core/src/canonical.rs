//! One spelling for each payload, so that equal payloads compare equal.

use std::collections::BTreeMap;

use serde_json::{Value, from_str, value::RawValue};

/// Deeper levels are compared as they are written.
const MAX_DEPTH: usize = 32;

/// The JSON with its keys sorted, because a map or a spreadsheet may give them in
/// any order. Numbers keep their digits.
pub fn canonical(json: &str) -> String {
    at_depth(json, 0, true)
}

/// As [`canonical`], without null members. A record with no key gets its id from this, so
/// that it keeps the id when its type gains an optional field.
pub fn canonical_without_nulls(json: &str) -> String {
    at_depth(json, 0, false)
}

/// Whether no handler can tell two payloads apart.
pub fn same_payload(one: &str, other: &str) -> bool {
    one == other || canonical(one) == canonical(other)
}

fn at_depth(json: &str, depth: usize, keeps_nulls: bool) -> String {
    let inner = |json: &RawValue| at_depth(json.get(), depth + 1, keeps_nulls);
    // The first character picks the parser, because each one that fails builds an error.
    let first = json.trim_start().chars().next().filter(|_| depth <= MAX_DEPTH);
    if first == Some('{')
        && let Ok(object) = from_str::<BTreeMap<String, &RawValue>>(json)
    {
        let members = object
            .into_iter()
            .filter(|(_, value)| keeps_nulls || value.get() != "null")
            .map(|(key, value)| format!("{}:{}", Value::from(key), inner(value)));
        format!("{{{}}}", members.collect::<Vec<_>>().join(","))
    } else if first == Some('[')
        && let Ok(array) = from_str::<Vec<&RawValue>>(json)
    {
        format!("[{}]", array.into_iter().map(inner).collect::<Vec<_>>().join(","))
    } else if first == Some('"')
        && json.contains('\\')
        && let Ok(text) = from_str::<String>(json)
    {
        Value::from(text).to_string()
    } else {
        json.to_owned()
    }
}
