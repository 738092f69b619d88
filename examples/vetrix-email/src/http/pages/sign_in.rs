//! Signing in and out.

use axum::{
    Form,
    extract::State,
    http::{HeaderMap, Method, StatusCode, header},
    response::{AppendHeaders, IntoResponse, Redirect, Response},
};
use serde::Deserialize;
use serde_json::json;

use super::{
    OVERVIEW, PURGE, SETTINGS,
    flash::{self, Flash},
    render,
};
use crate::http::{App, auth::Denial};

/// Where to go after signing in. Only our own pages count, so a link cannot lead elsewhere.
fn return_page(asked_for: &str) -> &'static str {
    let is_asked_for = |page: &&str| *page == asked_for.trim_end_matches('/');
    [SETTINGS, PURGE].into_iter().find(is_asked_for).unwrap_or(OVERVIEW)
}

fn refuse(error: Option<&str>, asked_for: &str) -> Response {
    let values = json!({"error": error, "next": return_page(asked_for)});
    render(StatusCode::UNAUTHORIZED, "sign-in.html", values)
}

/// Shows the form in place of the page at `path`, and says why.
pub fn ask(denial: Denial, method: &Method, path: &str) -> Response {
    let error = match (denial, method.is_safe()) {
        (Denial::NotSignedIn, true) => None,
        (Denial::SessionEnded, true) => Some("Your session has ended. Sign in again."),
        (Denial::NotSignedIn | Denial::SessionEnded, false) => {
            Some("Nothing was changed, because you are not signed in. Sign in and try again.")
        }
        (Denial::ForeignOrigin, _) => Some(
            "Nothing was changed, because the request came from another address than the one \
             where you signed in. If it was yours, sign in here and try again.",
        ),
    };
    refuse(error, path)
}

pub async fn show(headers: HeaderMap) -> Response {
    flash::render(&headers, StatusCode::OK, "sign-in.html", json!({"next": OVERVIEW}))
}

#[derive(Deserialize)]
pub struct SignIn {
    token: String,
    #[serde(default)]
    next: String,
}

pub async fn submit(
    State(app): State<App>,
    headers: HeaderMap,
    Form(SignIn { token, next }): Form<SignIn>,
) -> Response {
    if !app.auth.is_token(&token) {
        return refuse(Some("That is not the admin token."), &next);
    }
    let session = [(header::SET_COOKIE, app.auth.sign_in(&headers))];
    (session, Redirect::to(return_page(&next))).into_response()
}

pub async fn sign_out(State(app): State<App>, headers: HeaderMap) -> Response {
    let removal = AppendHeaders([(header::SET_COOKIE, app.auth.sign_out(&headers))]);
    (removal, Flash::Notice("You are signed out.".into()).redirect("/admin/login")).into_response()
}
