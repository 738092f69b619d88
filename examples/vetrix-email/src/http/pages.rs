//! The admin pages. They need no script, and every value in them is escaped.

use std::{collections::HashMap, sync::LazyLock};

use axum::{
    Form,
    extract::State,
    http::{StatusCode, header},
    response::{Html, IntoResponse, Redirect, Response},
};
use minijinja::Environment;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{App, Refusal, admin::Action};
use crate::settings::{self, BROKER_RETRY, Changes, EVENTS_ENABLED, POLL_INTERVAL};

const POLICY: &str =
    "default-src 'none'; style-src 'unsafe-inline'; form-action 'self'; frame-ancestors 'none'";

static PAGES: LazyLock<Result<Environment<'static>, minijinja::Error>> = LazyLock::new(|| {
    let mut pages = Environment::new();
    pages.add_template("layout.html", include_str!("../../pages/layout.html"))?;
    pages.add_template("overview.html", include_str!("../../pages/overview.html"))?;
    pages.add_template("settings.html", include_str!("../../pages/settings.html"))?;
    pages.add_template("sign-in.html", include_str!("../../pages/sign-in.html"))?;
    Ok(pages)
});

fn page(name: &str, values: Value) -> Response {
    let pages = PAGES.as_ref().map_err(ToString::to_string);
    match pages.and_then(|pages| {
        pages.get_template(name).and_then(|it| it.render(values)).map_err(|it| it.to_string())
    }) {
        Ok(html) => (
            [(header::CONTENT_SECURITY_POLICY, POLICY), (header::CACHE_CONTROL, "no-store")],
            Html(html),
        )
            .into_response(),
        Err(error) => Refusal(StatusCode::INTERNAL_SERVER_ERROR, error).into_response(),
    }
}

pub(super) async fn sign_in_form() -> Response {
    page("sign-in.html", json!({}))
}

#[derive(Deserialize)]
pub(super) struct SignIn {
    token: String,
}

pub(super) async fn sign_in(
    State(app): State<App>,
    Form(SignIn { token }): Form<SignIn>,
) -> Response {
    match app.gate.is_token(&token) {
        true => ([(header::SET_COOKIE, app.gate.cookie())], Redirect::to("/admin")).into_response(),
        false => (
            StatusCode::UNAUTHORIZED,
            page("sign-in.html", json!({"error": "That is not the admin token."})),
        )
            .into_response(),
    }
}

async fn overview_with(app: &App, error: Option<String>) -> Response {
    let (stats, error) = match app.stats().await {
        Ok(stats) => (stats, error),
        Err(Refusal(_, why)) => (Value::Null, Some(why)),
    };
    page("overview.html", json!({"card": app.card(), "stats": stats, "error": error}))
}

pub(super) async fn overview(State(app): State<App>) -> Response {
    overview_with(&app, None).await
}

#[derive(Deserialize)]
pub(super) struct Button {
    action: Action,
}

pub(super) async fn act(State(app): State<App>, Form(Button { action }): Form<Button>) -> Response {
    match app.act(action).await {
        Ok(_) => Redirect::to("/admin").into_response(),
        Err(Refusal(status, why)) => (status, overview_with(&app, Some(why)).await).into_response(),
    }
}

async fn settings_with(app: &App, mut values: Value) -> Result<Response, Refusal> {
    let settings = settings::load(&app.courier.database).await.map_err(Refusal::unavailable)?;
    values["settings"] = settings.to_json();
    values["interval"] = humantime::format_duration(settings.poll_interval()).to_string().into();
    values["is_pending"] = (settings.events_enabled() != app.bus.is_some()).into();
    Ok(page("settings.html", values))
}

pub(super) async fn settings(State(app): State<App>) -> Result<Response, Refusal> {
    settings_with(&app, json!({})).await
}

pub(super) async fn change_settings(
    State(app): State<App>,
    Form(form): Form<HashMap<String, String>>,
) -> Result<Response, Refusal> {
    // A box that is not ticked is not sent.
    let toggles =
        [EVENTS_ENABLED, BROKER_RETRY].map(|key| (key.to_owned(), form.contains_key(key).into()));
    let wanted =
        toggles.into_iter().chain([(POLL_INTERVAL.to_owned(), json!(form.get(POLL_INTERVAL)))]);
    match Changes::check(wanted.collect()) {
        Ok(changes) => changes.save(&app.courier.database).await?,
        Err(why) => {
            return Ok((
                StatusCode::BAD_REQUEST,
                settings_with(&app, json!({"error": why})).await?,
            )
                .into_response());
        }
    }
    settings_with(&app, json!({"notice": "Saved."})).await
}
