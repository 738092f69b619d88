//! One spelling for each payload, so that equal payloads compare equal.

use std::collections::BTreeMap;

use serde_json::{Value, from_str, value::RawValue};
use sha2::{Digest, Sha256};
use uuid::Uuid;

/// Deeper levels are compared as they are written.
const MAX_DEPTH: usize = 32;
const MAX_INPUT_DEPTH: usize = 128;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Spelling {
    Payload,
    WithoutNulls,
    /// Numbers too have one spelling, since languages write them differently.
    StepInput,
}

/// The JSON with its keys sorted, because a map or a spreadsheet may give them in
/// any order. Numbers keep their digits.
pub fn canonical(json: &str) -> String {
    at_depth(json, 0, Spelling::Payload)
}

/// As [`canonical`], without null members. A record with no key gets its id from this, so
/// that it keeps the id when its type gains an optional field.
pub fn canonical_without_nulls(json: &str) -> String {
    at_depth(json, 0, Spelling::WithoutNulls)
}

/// Whether no handler can tell two payloads apart.
pub fn same_payload(one: &str, other: &str) -> bool {
    one == other || canonical(one) == canonical(other)
}

/// What a step is known by. It is stored, so it must never change. `specs/ledger.md` defines it.
pub fn step_digest(name: &str, input: &str) -> Uuid {
    let text =
        format!("[{},{}]", Value::from(name), at_depth(input.trim(), 0, Spelling::StepInput));
    Uuid::from_bytes(Sha256::digest(text).first_chunk().copied().unwrap_or_default())
}

/// Its digits with no zero at either end, and an exponent: 1.50 and 15e-1 are both `15e-1`.
fn number(json: &str) -> Option<String> {
    let (sign, unsigned) = json.split_at(usize::from(json.starts_with('-')));
    let (mantissa, exponent) = unsigned.split_once(['e', 'E']).unwrap_or((unsigned, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let digits = format!("{whole}{fraction}");
    let short = digits.trim_end_matches('0');
    let exponent = i64::from(exponent.parse::<i32>().ok()?)
        + short.len().abs_diff(digits.len()) as i64
        - fraction.len() as i64;
    Some(match short.trim_start_matches('0') {
        "" => "0".to_owned(),
        digits => format!("{sign}{digits}e{exponent}"),
    })
}

fn at_depth(json: &str, depth: usize, spelling: Spelling) -> String {
    let inner = |json: &RawValue| at_depth(json.get(), depth + 1, spelling);
    // The first character picks the parser, because each one that fails builds an error.
    let max_depth = if spelling == Spelling::StepInput { MAX_INPUT_DEPTH } else { MAX_DEPTH };
    let first = json.trim_start().chars().next().filter(|_| depth <= max_depth);
    if first == Some('{')
        && let Ok(object) = from_str::<BTreeMap<String, &RawValue>>(json)
    {
        let members = object
            .into_iter()
            .filter(|(_, value)| spelling != Spelling::WithoutNulls || value.get() != "null")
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
    } else if spelling == Spelling::StepInput
        && let Some(number) =
            first.filter(|it| matches!(it, '-' | '0'..='9')).and_then(|_| number(json.trim()))
    {
        number
    } else {
        json.to_owned()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_steps_digest_is_the_same_however_a_language_writes_its_input() {
        for input in [
            r#"{"a":[1.5,100,0,null],"b":"é\n"}"#,
            r#" {"b": "\u00e9\u000a", "a": [0.150E+1, 100.0, -0.0, null]}"#,
        ] {
            assert_eq!(
                step_digest("extract", input).to_string(),
                "ae189663-b5f4-846d-785a-d2388c9e6337"
            );
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn numbers_have_one_digest_only_if_they_are_equal(one: i64, other: i64, shift in 0usize..20) {
            let spelt = format!("{one}.{}e{shift}", "0".repeat(shift + 1));
            let plain = if one == 0 { "0".into() } else { format!("{one}{}", "0".repeat(shift)) };
            prop_assert_eq!(step_digest("a", &spelt), step_digest("a", &plain));
            prop_assert_eq!(step_digest("a", &one.to_string()) == step_digest("a", &other.to_string()), one == other);
        }
    }
}
