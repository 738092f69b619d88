//! The HTTP API and the admin pages.

mod actions;
mod admin;
mod auth;
mod cookie;
mod email;
mod guard;
mod pages;

use std::sync::Arc;

pub use auth::Auth;
use axum::{
    Json, Router,
    http::StatusCode,
    middleware::from_fn_with_state,
    response::{IntoResponse, Redirect, Response},
    routing::{get, post},
};
use serde_json::json;

use crate::{bus::Bus, mailer::Mailer, settings::LoadError};

#[derive(Clone)]
struct App {
    auth: Auth,
    mailer: Arc<Mailer>,
    bus: Option<Arc<Bus>>,
}

pub fn routes(auth: Auth, mailer: Arc<Mailer>, bus: Option<Arc<Bus>>) -> Router {
    let app = App { auth, mailer, bus };
    Router::new()
        .route("/api/v1/email", post(email::submit))
        .route("/api/v1/email/{id}", get(email::describe))
        .route("/api/v1/email/{id}/resend", post(email::resend))
        .route("/api/v1/admin/health", get(admin::health))
        .route("/api/v1/admin/settings", get(admin::settings).put(admin::change_settings))
        .route("/api/v1/admin/email/queue/stats", get(admin::stats))
        .route("/api/v1/admin/email/queue/{action}", post(admin::act))
        .route("/", get(async || Redirect::to("/admin")))
        .route("/admin", get(pages::overview::show).post(pages::overview::act))
        .route("/admin/live", get(pages::overview::live))
        .route("/admin/purge", get(pages::purge::confirm).post(pages::purge::submit))
        .route("/admin/settings", get(pages::settings::show).post(pages::settings::submit))
        .route("/admin/logout", post(pages::sign_in::sign_out))
        .route("/admin/overview.js", get(pages::script))
        .layer(from_fn_with_state(app.clone(), guard::require_admin))
        .route("/admin/login", get(pages::sign_in::show).post(pages::sign_in::submit))
        .route("/admin/", get(async || Redirect::to("/admin")))
        .route("/admin/login/", get(async || Redirect::to("/admin/login")))
        .route("/admin/settings/", get(async || Redirect::to("/admin/settings")))
        .route("/api/v1/status", get(admin::status))
        .with_state(app)
}

/// A status and its cause. The API sends it as JSON, and the pages show the cause.
struct HttpError(StatusCode, String);

impl HttpError {
    fn bad_request(why: impl ToString) -> Self {
        Self(StatusCode::BAD_REQUEST, why.to_string())
    }

    fn unavailable(why: impl ToString) -> Self {
        Self(StatusCode::SERVICE_UNAVAILABLE, why.to_string())
    }
}

impl IntoResponse for HttpError {
    fn into_response(self) -> Response {
        (self.0, Json(json!({"error": self.1}))).into_response()
    }
}

impl From<sqlx::Error> for HttpError {
    fn from(err: sqlx::Error) -> Self {
        tracing::error!(%err, "vetrix: a request failed in the database");
        Self::unavailable("the database is unavailable: try again later")
    }
}

impl From<LoadError> for HttpError {
    fn from(error: LoadError) -> Self {
        match error {
            LoadError::Database(error) => error.into(),
            LoadError::StoredSecret => Self::unavailable(error),
        }
    }
}
