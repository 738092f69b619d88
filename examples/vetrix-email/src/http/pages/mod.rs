//! The admin pages. They work without script, and every value in them is escaped.

mod flash;
pub mod overview;
pub mod purge;
pub mod settings;
pub mod sign_in;

use std::sync::LazyLock;

use axum::{
    http::{StatusCode, header},
    response::{Html, IntoResponse, Response},
};
use minijinja::Environment;
use serde_json::Value;

use super::HttpError;

const OVERVIEW: &str = "/admin";
const SETTINGS: &str = "/admin/settings";
const PURGE: &str = "/admin/purge";

const CONTENT_POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; script-src 'self'; \
                              connect-src 'self'; form-action 'self'; frame-ancestors 'none'";

static TEMPLATES: LazyLock<Result<Environment<'static>, minijinja::Error>> = LazyLock::new(|| {
    let mut templates = Environment::new();
    templates.add_template("layout.html", include_str!("../../../pages/layout.html"))?;
    templates.add_template("overview.html", include_str!("../../../pages/overview.html"))?;
    templates.add_template("purge.html", include_str!("../../../pages/purge.html"))?;
    templates.add_template("settings.html", include_str!("../../../pages/settings.html"))?;
    templates.add_template("sign-in.html", include_str!("../../../pages/sign-in.html"))?;
    templates.add_template("style.css", include_str!("../../../pages/style.css"))?;
    Ok(templates)
});

fn render(status: StatusCode, template: &str, values: Value) -> Response {
    let html = TEMPLATES.as_ref().map_err(ToString::to_string).and_then(|templates| {
        let html = templates.get_template(template).and_then(|template| template.render(values));
        html.map_err(|error| error.to_string())
    });
    let headers =
        [(header::CONTENT_SECURITY_POLICY, CONTENT_POLICY), (header::CACHE_CONTROL, "no-store")];
    match html {
        Ok(html) => (status, headers, Html(html)).into_response(),
        Err(error) => HttpError(StatusCode::INTERNAL_SERVER_ERROR, error).into_response(),
    }
}

pub async fn script() -> impl IntoResponse {
    let headers = [(header::CONTENT_TYPE, "text/javascript"), (header::CACHE_CONTROL, "no-cache")];
    (headers, include_str!("../../../pages/overview.js"))
}

/// Such as "1 parked job" or "3 parked jobs".
fn count_of(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
