//! Sets fields of a dead job's payload. The rest of the body stays as it is, byte for
//! byte, so numbers keep their digits and the ledger recognises the job.

use std::{collections::BTreeMap, str::FromStr};

use federation_sdk::{DeadJob, Envelope, JobId};
use serde::Serialize;
use serde_json::{Value, from_str, value::RawValue};

/// An envelope is nested no deeper than this.
const MAX_LEVELS: usize = 128;

/// `FIELD=VALUE`. Dots lead into objects and arrays, as in `pages.0.language`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Assignment {
    /// Empty for the whole payload.
    field: String,
    json: String,
}

impl Assignment {
    /// Replaces the whole payload.
    pub fn of_payload(json: &str) -> Result<Self, String> {
        let json = from_str::<&RawValue>(json)
            .map_err(|error| format!("the payload is not valid JSON: {error}"))?;
        Ok(Self { field: String::new(), json: json.get().to_owned() })
    }

    /// `None` if it replaces the whole payload.
    pub fn field(&self) -> Option<&str> {
        Some(self.field.as_str()).filter(|field| !field.is_empty())
    }
}

impl FromStr for Assignment {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (field, value) =
            text.split_once('=').ok_or("write FIELD=VALUE, such as language=eng")?;
        if field.split('.').any(|name| name.is_empty() || name.trim() != name) {
            return Err(format!("{field:?} is not a field, such as language or options.language"));
        } else if field.split('.').count() > MAX_LEVELS {
            return Err(format!(
                "the field is nested deeper than the limit of {MAX_LEVELS} levels"
            ));
        }
        let json = match from_str::<&RawValue>(value) {
            Ok(json) => json.get().to_owned(),
            Err(error) if value.starts_with(['{', '[', '"']) => {
                return Err(format!(
                    "the value starts like JSON, but is not ({error}): to set it as text, write {}",
                    Value::from(value)
                ));
            }
            Err(_) => Value::from(value).to_string(),
        };
        Ok(Self { field: field.to_owned(), json })
    }
}

/// What one assignment did to the jobs of a replay.
#[derive(Debug, Clone, Serialize)]
pub struct FieldChanges {
    pub field: String,
    pub value: Box<RawValue>,
    /// Jobs that had another value.
    pub changed: u64,
    /// Jobs that lacked the field.
    pub added: u64,
    /// Jobs that had this value already.
    pub unchanged: u64,
    /// One of the changed jobs.
    pub sample: Option<Sample>,
}

#[derive(Debug, Clone, Serialize)]
pub struct Sample {
    pub id: JobId,
    /// The value that the job had, as JSON text.
    pub was: String,
}

impl FieldChanges {
    pub(super) fn none(assignment: &Assignment) -> Self {
        let value = RawValue::from_string(assignment.json.clone()).unwrap_or_default();
        let field = assignment.field.clone();
        Self { field, value, changed: 0, added: 0, unchanged: 0, sample: None }
    }

    pub(super) fn add(&mut self, other: Self) {
        self.changed += other.changed;
        self.added += other.added;
        self.unchanged += other.unchanged;
        self.sample = self.sample.take().or(other.sample);
    }

    pub(super) fn count(&mut self, id: JobId, before: Option<String>) {
        match before {
            None => self.added += 1,
            Some(was) if was == self.value.get() => self.unchanged += 1,
            Some(was) => {
                self.changed += 1;
                self.sample.get_or_insert(Sample { id, was });
            }
        }
    }
}

pub(super) struct Edit {
    pub envelope: Envelope,
    /// For each assignment, the value that the field had, if it had one.
    pub before: Vec<Option<String>>,
}

/// An error does not name the job, so that jobs with one cause are counted together.
pub(super) fn edit(job: &DeadJob, assignments: &[Assignment]) -> Result<Edit, String> {
    let envelope = job.envelope().ok_or("it is not an envelope, so it has no payload to set")?;
    let (mut payload, mut before) = (envelope.payload_json().to_owned(), Vec::new());
    for Assignment { field, json } in assignments {
        let was;
        (payload, was) = match field.as_str() {
            "" => (json.clone(), Some(payload)),
            _ => set(&payload, field, json).map_err(|why| format!("cannot set {field}: {why}"))?,
        };
        before.push(was);
    }
    let body = replace(envelope.as_json(), envelope.payload_json(), &payload);
    let envelope = Envelope::decode(body.as_bytes()).map_err(|_| {
        "the edited job would be over the limit of 8 MiB, or of 128 levels of nesting".to_owned()
    })?;
    Ok(Edit { envelope, before })
}

/// `json` with `value` at `path`, and the value that was there.
fn set(json: &str, path: &str, value: &str) -> Result<(String, Option<String>), String> {
    let (mut name, mut rest) = path.split_once('.').map_or((path, None), |it| (it.0, Some(it.1)));
    let existing = if let Ok(members) = from_str::<BTreeMap<String, &RawValue>>(json) {
        // A table's column may have dots in its name.
        if members.contains_key(path) {
            (name, rest) = (path, None);
        }
        let Some(member) = members.get(name) else {
            let (inner, _) = set_below("{}", rest, value)?;
            let open = json.trim_end().strip_suffix('}').unwrap_or(json);
            let comma = if members.is_empty() { "" } else { "," };
            return Ok((format!("{open}{comma}{}:{inner}}}", Value::from(name)), None));
        };
        member.get()
    } else if let Ok(elements) = from_str::<Vec<&RawValue>>(json) {
        let element = name.parse().ok().and_then(|index: usize| elements.get(index));
        element.ok_or(format!("the array has no element {name}"))?.get()
    } else {
        return Err(format!("what would hold {name} is not an object"));
    };
    let (inner, was) = set_below(existing, rest, value)?;
    Ok((replace(json, existing, &inner), was))
}

/// As [`set`]. With no path left, `json` itself is replaced.
fn set_below(
    json: &str,
    path: Option<&str>,
    value: &str,
) -> Result<(String, Option<String>), String> {
    match path {
        None => Ok((value.to_owned(), Some(json.to_owned()))),
        Some(path) => set(if json == "null" { "{}" } else { json }, path, value),
    }
}

/// `part` must be a slice of `whole`.
fn replace(whole: &str, part: &str, with: &str) -> String {
    let start = part.as_ptr().addr() - whole.as_ptr().addr();
    [&whole[..start], with, &whole[start + part.len()..]].concat()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn apply(json: &str, assignment: &str) -> Result<String, String> {
        let Assignment { field, json: value } = assignment.parse()?;
        Ok(set(json, &field, &value)?.0)
    }

    #[test]
    fn only_the_named_value_changes() {
        for (before, assignment, after) in [
            (r#"{"n": 1.10, "a": "x" }"#, "a=y=z", r#"{"n": 1.10, "a": "y=z" }"#),
            (r#"{"a":"12"}"#, "a=12", r#"{"a":12}"#),
            (r#"{"a":12}"#, r#"a="12""#, r#"{"a":"12"}"#),
            (r#"{"a":1}"#, "a=007", r#"{"a":"007"}"#),
            (r#"{"a":1}"#, "a=", r#"{"a":""}"#),
            (r#"{"a":1}"#, "b.c=[true]", r#"{"a":1,"b":{"c":[true]}}"#),
            ("{ }", "a=null", r#"{ "a":null}"#),
            (r#"{"a":null}"#, "a.b=1", r#"{"a":{"b":1}}"#),
            (r#"{"a":[{"b":1},{"b":1}]}"#, "a.1.b=2", r#"{"a":[{"b":1},{"b":2}]}"#),
            (r#"{"a.b":1}"#, "a.b=2", r#"{"a.b":2}"#),
        ] {
            assert_eq!(apply(before, assignment).as_deref(), Ok(after));
        }
    }

    #[test]
    fn what_cannot_be_set_says_why() {
        for (before, assignment, why) in [
            ("{}", "a", "FIELD=VALUE"),
            ("{}", "a..b=1", "not a field"),
            ("{}", "a =1", "not a field"),
            ("{}", "a={oops", r#"write "{oops""#),
            ("7", "a=1", "not an object"),
            (r#"{"a":"text"}"#, "a.b=1", "not an object"),
            (r#"{"a":[]}"#, "a.0=1", "no element 0"),
        ] {
            let error = apply(before, assignment).unwrap_err();
            assert!(error.contains(why), "{assignment}: {error}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn an_edit_agrees_with_one_made_on_a_parsed_value(
            members in proptest::collection::btree_map("[ab\"é]{1,2}", "[{}\",:é ]{0,4}", 0..4),
            name in "[ab\"é]{1,2}",
            text in "x[{}\",:=\\\\]{0,4}",
        ) {
            let mut expected = serde_json::to_value(&members).unwrap();
            let edited = apply(&format!("{expected:#}"), &format!("{name}={text}")).unwrap();
            expected[name] = text.into();
            prop_assert_eq!(from_str::<Value>(&edited).unwrap(), expected);
        }
    }
}
