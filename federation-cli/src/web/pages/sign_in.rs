//! Trades the token for a session, by a form or by the link that `fedctl ui` prints.

use std::sync::Arc;

use axum::{
    Router,
    http::StatusCode,
    response::{IntoResponse, Response},
    routing::{get, post},
};
use serde_json::json;

use crate::{
    text::short,
    web::{app::App, failure::Failure, fields::Fields, page::Page, session::Session, view::View},
};

const MAX_NAME_CHARS: usize = 60;

pub fn routes() -> Router<Arc<App>> {
    Router::new().route("/sign-in", get(sign_in).post(sign_in)).route("/sign-out", post(sign_out))
}

async fn sign_in(view: View, fields: Fields) -> Result<Response, Failure> {
    let (next, name) = (fields.text("next").unwrap_or("/"), fields.text("name"));
    let status = match fields.text("token") {
        Some(token) if view.app().options.token.matches(token) => {
            let session = view.app().sign_outs.begin(name.map(|name| short(name, MAX_NAME_CHARS)));
            // The redirect also takes the token out of the address bar.
            return Ok((view.cookies().set(&session), view.redirect(next)).into_response());
        }
        Some(_) => StatusCode::UNAUTHORIZED,
        None if view.is_signed_in() => return Ok(view.redirect(next).into_response()),
        None => StatusCode::OK,
    };
    let values = json!({"next": next, "name": name, "is_wrong": status != StatusCode::OK});
    Page::new("sign-in.html", "Sign in").still().status(status).render(&view, values)
}

async fn sign_out(view: View) -> impl IntoResponse {
    if let Some(session) = view.cookies().get() {
        view.app().sign_outs.end(&session).await;
    }
    (view.cookies().clear::<Session>(), view.redirect("/sign-in"))
}
