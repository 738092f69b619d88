//! A request's named values, from its query and from a form or a JSON object.

use std::{collections::BTreeMap, fmt::Display, str::FromStr};

use axum::{
    body::to_bytes,
    extract::{FromRequest, Request},
};
use serde_json::value::RawValue;
use url::form_urlencoded;

use super::{failure::Failure, guard::MAX_BODY_BYTES};
use crate::text::short;

/// An empty value counts as absent, since a form sends the fields that were left blank.
pub struct Fields(BTreeMap<String, String>);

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
        fields.retain(|_, value| !value.trim().is_empty());
        Ok(Self(fields))
    }
}

/// A string gives its content, and any other value its JSON.
fn from_json(body: &[u8]) -> Result<impl Iterator<Item = (String, String)>, Failure> {
    let object: BTreeMap<String, Option<Box<RawValue>>> = serde_json::from_slice(body)
        .map_err(|error| Failure::bad_request(format!("the body is not a JSON object: {error}")))?;
    let text = |json: &str| serde_json::from_str(json).unwrap_or_else(|_| json.to_owned());
    Ok(object.into_iter().filter_map(move |(name, value)| Some((name, text(value?.get())))))
}

impl Fields {
    pub fn text(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(|value| value.trim())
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
        let is_unknown = |name: &&String| *name != "back" && !known.contains(&name.as_str());
        let Some(name) = self.0.keys().find(is_unknown) else { return Ok(()) };
        let known = if known.is_empty() { "none".to_owned() } else { known.join(", ") };
        let name = short(name, 40);
        Err(Failure::bad_request(format!("there is no field `{name}`; this action takes {known}")))
    }
}
