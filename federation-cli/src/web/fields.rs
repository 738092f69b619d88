//! A request's named values, from its query and from a form or a JSON object.

use std::{collections::BTreeMap, fmt::Display, num::NonZeroUsize, str::FromStr};

use axum::{
    body::to_bytes,
    extract::{FromRequest, Request},
    http::StatusCode,
};
use serde_json::value::RawValue;
use url::form_urlencoded;

use super::{failure::Failure, guard::MAX_BODY_BYTES};
use crate::text::short;

pub struct Fields(BTreeMap<String, String>);

/// Refuses a request that has any field.
pub struct NoFields;

impl<S: Sync> FromRequest<S> for NoFields {
    type Rejection = Failure;

    async fn from_request(request: Request, state: &S) -> Result<Self, Failure> {
        Fields::from_request(request, state).await?.only(&[]).map(|()| Self)
    }
}

impl<S: Sync> FromRequest<S> for Fields {
    type Rejection = Failure;

    async fn from_request(request: Request, _: &S) -> Result<Self, Failure> {
        let (parts, body) = request.into_parts();
        let body = to_bytes(body, MAX_BODY_BYTES).await;
        let body = body.map_err(|error| Failure::bad_request(error.to_string()))?;
        let query = parts.uri.query().unwrap_or_default();
        let mut fields: BTreeMap<_, _> =
            form_urlencoded::parse(query.as_bytes()).into_owned().collect();
        // `curl -d` calls any body a form, so a body's first character counts too.
        let kind = parts.headers.get("content-type").map(|it| it.as_bytes()).unwrap_or_default();
        match body.trim_ascii() {
            [] => {}
            text if text.starts_with(b"{") || kind.starts_with(b"application/json") => {
                fields.extend(from_json(text)?);
            }
            form => fields.extend(form_urlencoded::parse(form).into_owned()),
        }
        Ok(Self(fields))
    }
}

/// A string gives its content, `null` nothing, and any other value its JSON. A payload or a signal's value is
/// always JSON, since it may be a string or `null` itself.
fn from_json(body: &[u8]) -> Result<impl Iterator<Item = (String, String)>, Failure> {
    let object: BTreeMap<String, Box<RawValue>> = serde_json::from_slice(body)
        .map_err(|error| Failure::bad_request(format!("the body is not a JSON object: {error}")))?;
    Ok(object.into_iter().map(|(name, value)| match serde_json::from_str(value.get()) {
        Ok(text) if !["payload", "value"].contains(&name.as_str()) => {
            (name, Option::unwrap_or_default(text))
        }
        _ => (name, value.get().to_owned()),
    }))
}

impl Fields {
    /// An empty value counts as absent, since a form sends the fields that were left blank.
    pub fn text(&self, name: &str) -> Option<&str> {
        self.exact(name).map(str::trim).filter(|value| !value.is_empty())
    }

    /// With its spaces, which may be part of a name or a key.
    pub fn exact(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    /// A field that narrows an action. An empty one is refused, or a script's unset variable
    /// would select every job.
    pub fn filter(&self, name: &str) -> Result<Option<String>, Failure> {
        match self.exact(name) {
            Some("") => Err(Failure::bad_request(format!(
                "`{name}` is empty: give it a value, or leave it out to cover every job"
            ))),
            value => Ok(value.map(str::to_owned)),
        }
    }

    /// Refuses an action whose page showed something else than `now`. A request that names nothing passes.
    pub fn expect_seen(&self, now: &str, what: &str) -> Result<(), Failure> {
        match self.exact("seen").is_none_or(|seen| seen == now) {
            true => Ok(()),
            false => Err(Failure::new(
                StatusCode::CONFLICT,
                format!(
                    "{what} has changed since that page was drawn, so nothing was done. Look at it again"
                ),
            )),
        }
    }

    /// As [`parse`](Self::parse), with the words that a person needs if `label` was typed wrongly.
    pub fn typed<T>(
        &self,
        name: &str,
        label: &str,
        parse: impl Fn(&str) -> Result<T, &'static str>,
    ) -> Result<Option<T>, Failure> {
        let parsed = self.text(name).map(parse).transpose();
        parsed.map_err(|advice| Failure::bad_request(format!("{label} is not valid: {advice}")))
    }

    /// A whole number above 0.
    pub fn count<T: FromStr>(&self, name: &str, label: &str) -> Result<Option<T>, Failure> {
        self.typed(name, label, |text| {
            text.parse().map_err(|_| "write a whole number above 0, with no comma")
        })
    }

    /// The number of a list's page, from 1.
    pub fn page(&self) -> Result<usize, Failure> {
        let number = self.parse("page").map(|it| it.map_or(1, NonZeroUsize::get));
        number.map_err(|_| Failure::bad_request("`page` is a whole number, from 1"))
    }

    pub fn parse<T: FromStr<Err: Display>>(&self, name: &str) -> Result<Option<T>, Failure> {
        let parsed = self.text(name).map(str::parse).transpose();
        parsed.map_err(|error| Failure::bad_request(format!("`{name}` is not valid: {error}")))
    }

    /// Whether a box was ticked, or a JSON field is `true`.
    pub fn flag(&self, name: &str) -> Result<bool, Failure> {
        match self.text(name) {
            None | Some("false" | "0") => Ok(false),
            Some("true" | "on" | "1") => Ok(true),
            Some(_) => Err(Failure::bad_request(format!("`{name}` is true or false"))),
        }
    }

    /// Refuses any other field, so that an action does not run without a mistyped limit.
    pub fn only(&self, known: &[&str]) -> Result<(), Failure> {
        let is_unknown = |name: &&String| {
            !["back", "seen"].contains(&name.as_str()) && !known.contains(&name.as_str())
        };
        let Some(name) = self.0.keys().find(is_unknown) else { return Ok(()) };
        let known = if known.is_empty() { "none".to_owned() } else { known.join(", ") };
        let name = short(name, 40);
        Err(Failure::bad_request(format!("there is no field `{name}`; this action takes {known}")))
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_a_payload_keeps_the_json_of_a_string_or_null() {
        for (value, as_other) in [(r#""123""#, "123"), ("null", ""), ("[1]", "[1]")] {
            let body = format!(r#"{{"other": {value}, "payload": {value}}}"#);
            let fields = super::from_json(body.as_bytes()).ok().unwrap();
            assert!(fields.map(|(_, text)| text).eq([as_other, value]), "{value}");
        }
    }
}
