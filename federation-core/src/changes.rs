//! Compares two JSON values, field by field.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use serde_json::{from_str, value::RawValue};

use crate::canonical::step_digest;

/// One field in which two results differ. A side that lacks the field has no value.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct FieldChange {
    /// Its names and indexes, with dots between them. It is empty for the whole result.
    pub path: String,
    /// As JSON.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub old: Option<Box<RawValue>>,
    /// As JSON.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub new: Option<Box<RawValue>>,
}

/// Spacing, the order of members and the spelling of a number make no difference.
pub fn field_changes(old: &RawValue, new: &RawValue) -> Vec<FieldChange> {
    let mut changes = Vec::new();
    compare("", Some(old), Some(new), &mut changes);
    changes
}

fn compare(
    path: &str,
    old: Option<&RawValue>,
    new: Option<&RawValue>,
    changes: &mut Vec<FieldChange>,
) {
    let inner =
        |name: &str| if path.is_empty() { name.to_owned() } else { format!("{path}.{name}") };
    if let Some((old, new)) = old.map(RawValue::get).zip(new.map(RawValue::get)) {
        if old == new {
            return;
        } else if let [Ok(old), Ok(new)] = [old, new].map(from_str::<BTreeMap<String, &RawValue>>) {
            for name in BTreeSet::from_iter(old.keys().chain(new.keys())) {
                compare(&inner(name), old.get(name).copied(), new.get(name).copied(), changes);
            }
            return;
        } else if let [Ok(old), Ok(new)] = [old, new].map(from_str::<Vec<&RawValue>>) {
            for at in 0..old.len().max(new.len()) {
                compare(
                    &inner(&at.to_string()),
                    old.get(at).copied(),
                    new.get(at).copied(),
                    changes,
                );
            }
            return;
        } else if step_digest("", old) == step_digest("", new) {
            return;
        }
    }
    changes.push(FieldChange {
        path: path.to_owned(),
        old: old.map(ToOwned::to_owned),
        new: new.map(ToOwned::to_owned),
    });
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn changes(old: &str, new: &str) -> String {
        serde_json::to_string(&field_changes(from_str(old).unwrap(), from_str(new).unwrap()))
            .unwrap()
    }

    #[test]
    fn only_the_fields_that_differ_are_named() {
        assert_eq!(
            changes(r#"{"a": [1.0, {"b": 2}], "c": null}"#, r#"{"a": [1, {"b": 3}, 4]}"#),
            r#"[{"path":"a.1.b","old":2,"new":3},{"path":"a.2","new":4},{"path":"c","old":null}]"#
        );
        assert_eq!(changes("[]", "{}"), r#"[{"path":"","old":[],"new":{}}]"#);
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn equal_values_have_no_change(old: BTreeMap<u8, Vec<bool>>, new: BTreeMap<u8, Vec<bool>>, is_same: bool) {
            let new = if is_same { &old } else { &new };
            let found = changes(&serde_json::to_string(&old).unwrap(), &serde_json::to_string_pretty(new).unwrap());
            prop_assert_eq!(found == "[]", old == *new);
        }
    }
}
