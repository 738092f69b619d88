//! The one place that enforces `--hide-payloads`. All data passes through it, on its way to
//! a template or to the API.

use serde_json::Value;

use crate::text::DEPENDENCY;

const HIDDEN: &str = "[hidden]";

/// The fields that hold what a job carries, or what its handler said.
const PRIVATE: &[&str] = &[
    "body",
    "cause",
    "checkpoint",
    "edits",
    "error",
    "headers",
    "key",
    "log",
    "note",
    "payload",
    "result",
    "sample_error",
    "shape",
];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Payloads {
    Shown,
    Hidden,
}

impl Payloads {
    pub(super) fn apply(self, mut value: Value) -> Value {
        if self == Self::Hidden {
            hide(&mut value);
        }
        value
    }
}

fn hide(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(hide),
        Value::Object(fields) => {
            for (name, value) in fields {
                match PRIVATE.contains(&name.as_str()) && !value.is_null() {
                    true => *value = HIDDEN.into(),
                    false => hide(value),
                }
            }
        }
        // A sentence about a hold ends with the handler's error.
        Value::String(text) => {
            if let Some(at) = text.find(DEPENDENCY) {
                text.replace_range(at + DEPENDENCY.len().., HIDDEN);
            }
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn private_fields_and_the_causes_of_holds_are_hidden_at_any_depth() {
        let jobs = |secret: &str| {
            json!([{"id": 1, "result": null, "sample": {"error": secret},
                    "reason": format!("probing {DEPENDENCY}{secret}")}])
        };
        assert_eq!(Payloads::Hidden.apply(jobs("secret")), jobs(HIDDEN));
        assert_eq!(Payloads::Shown.apply(jobs("secret")), jobs("secret"));
    }
}
