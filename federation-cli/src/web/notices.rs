//! The pages that stand in for another: a question, a missing database, and a failure.

use axum::{
    http::{HeaderValue, StatusCode, header},
    response::{IntoResponse, Response},
};
use serde_json::json;

use super::{
    failure::Failure,
    options::Access,
    page::{Page, Section},
    view::{Confirmation, Door, View, json_response},
};

impl View {
    pub fn confirm(&self, confirmation: Confirmation) -> Result<Response, Failure> {
        if self.is_api() {
            return Err(Failure::new(StatusCode::METHOD_NOT_ALLOWED, "an action takes POST"));
        } else if self.app().options.access == Access::ReadOnly {
            return Ok(self.redirect(&confirmation.back).into_response());
        }
        let page = Page::new("confirm.html", &confirmation.question).still();
        page.render(self, json!({"it": confirmation, "action": self.uri().path()}))
    }

    /// The answer of a page that has nothing to show without a database.
    pub fn needs_database(&self, section: Section, title: &str) -> Result<Response, Failure> {
        if self.is_api() {
            let text =
                "FEDERATION_DATABASE_URL is not set: set it, or run `fedctl dev up --postgres`";
            return Err(Failure::new(StatusCode::NOT_IMPLEMENTED, text));
        }
        let page = Page::new("no-database.html", title).section(section).still();
        page.command("fedctl dev up --postgres").render(self, json!({}))
    }

    pub fn fail(&self, failure: &Failure, is_reading: bool) -> Response {
        let Failure { status, text, .. } = failure;
        let mut response = if self.is_api() {
            json_response(json!({"error": text}).to_string())
        } else {
            let page = Page::new("failure.html", status.canonical_reason().unwrap_or("Failed"));
            // What is missing may appear, and a server may come back.
            let may_mend = *status == StatusCode::NOT_FOUND
                || status.is_server_error() && self.door() == Door::Page;
            let page =
                if may_mend && is_reading && self.is_signed_in() { page } else { page.still() };
            let page = page.render(self, json!({"text": text}));
            page.unwrap_or_else(|_| text.clone().into_response())
        };
        *response.status_mut() = *status;
        if *status == StatusCode::UNAUTHORIZED {
            let challenge = HeaderValue::from_static("Bearer");
            response.headers_mut().insert(header::WWW_AUTHENTICATE, challenge);
        }
        response
    }
}
