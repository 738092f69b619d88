//! A message that is shown once, on the page that follows a form.
//!
//! A form that changes something answers with a redirect, so that a reload cannot post it
//! again. A cookie carries the message across that redirect.

use axum::{
    http::{HeaderMap, StatusCode, header},
    response::{IntoResponse, Redirect, Response},
};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::http::cookie;

const COOKIE: &str = "vetrix_flash";
/// Keeps the cookie under a browser's limit of 4 KiB.
const LONGEST_BYTES: usize = 1000;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Flash {
    Notice(String),
    Error(String),
}

impl Flash {
    /// Redirects to `path`, which shows this message.
    pub fn redirect(mut self, path: &str) -> Response {
        let (Self::Notice(text) | Self::Error(text)) = &mut self;
        text.truncate(text.floor_char_boundary(LONGEST_BYTES));
        let value = BASE64_URL_SAFE_NO_PAD.encode(json!(self).to_string());
        ([(header::SET_COOKIE, cookie::set(COOKIE, &value))], Redirect::to(path)).into_response()
    }
}

/// Renders a page with the request's message, if it has one, and removes the message.
pub fn render(
    request: &HeaderMap,
    status: StatusCode,
    template: &str,
    mut values: Value,
) -> Response {
    let flash = cookie::values(request, COOKIE).iter().find_map(|value| {
        serde_json::from_slice::<Flash>(&BASE64_URL_SAFE_NO_PAD.decode(value).ok()?).ok()
    });
    values["flash"] = json!(flash);
    let removal = flash.map(|_| [(header::SET_COOKIE, cookie::clear(COOKIE))]);
    (removal, super::render(status, template, values)).into_response()
}
