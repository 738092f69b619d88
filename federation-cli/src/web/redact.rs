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
    "differences",
    "edits",
    "error",
    "headers",
    "key",
    "log",
    "note",
    "old_payload",
    "payload",
    "result",
    "sample_error",
    "shape",
    "value",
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
            // The reason of a worker that is holding ends with its handler's error.
            if fields.get("cause").is_some_and(Value::is_string)
                && let Some(Value::String(reason)) = fields.get_mut("reason")
                && let Some(at) = reason.find(DEPENDENCY)
            {
                reason.replace_range(at + DEPENDENCY.len().., HIDDEN);
            }
            for (name, value) in fields {
                match PRIVATE.contains(&name.as_str()) && !value.is_null() {
                    true => *value = HIDDEN.into(),
                    false => hide(value),
                }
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
                    "cause": secret, "reason": format!("probing {DEPENDENCY}{secret}")},
                   {"reason": format!("paused for {DEPENDENCY}the scanner")}])
        };
        assert_eq!(Payloads::Hidden.apply(jobs("secret")), jobs(HIDDEN));
        assert_eq!(Payloads::Shown.apply(jobs("secret")), jobs("secret"));
    }
}
