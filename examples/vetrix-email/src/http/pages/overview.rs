//! The overview page and its buttons.

use axum::{
    Form,
    extract::State,
    http::{HeaderMap, StatusCode},
    response::{IntoResponse, Redirect, Response},
};
use serde::Deserialize;
use serde_json::{Value, json};
use uuid::Uuid;

use super::{
    OVERVIEW, PURGE, count_of,
    flash::{self, Flash},
    render,
};
use crate::{
    http::{
        App, HttpError,
        actions::{Action, Requeued},
    },
    reports,
};

async fn values(app: &App) -> Value {
    let database = &app.mailer.database;
    let reports = tokio::try_join!(
        app.stats(),
        async { Ok(reports::latest_failures(database).await?) },
        async { Ok(reports::retry_error(database).await?) },
    );
    let mut values = match reports {
        Ok((stats, failures, retry_error)) => {
            json!({"stats": stats, "failures": failures, "retry_error": retry_error})
        }
        Err(HttpError(_, why)) => json!({"stats_error": why}),
    };
    values["card"] = json!(app.card());
    values["paused"] = app.is_paused().into();
    values
}

pub async fn show(State(app): State<App>, headers: HeaderMap) -> Response {
    flash::render(&headers, StatusCode::OK, "overview.html", values(&app).await)
}

/// The same page, for the script that updates it. It leaves a flash message to its own tab.
pub async fn live(State(app): State<App>) -> Response {
    render(StatusCode::OK, "overview.html", values(&app).await)
}

#[derive(Deserialize)]
pub struct Button {
    action: Action,
    /// The one email to resend, in place of all failed ones.
    id: Option<Uuid>,
}

pub async fn act(State(app): State<App>, Form(button): Form<Button>) -> Response {
    press(&app, button).await.unwrap_or_else(|HttpError(_, why)| {
        Flash::Error(format!("That failed: {why}")).redirect(OVERVIEW)
    })
}

async fn press(app: &App, Button { action, id }: Button) -> Result<Response, HttpError> {
    let flash = match action {
        Action::Pause | Action::Resume => {
            app.act(action).await?;
            // The card shows the result.
            return Ok(Redirect::to(OVERVIEW).into_response());
        }
        Action::Purge => return Ok(Redirect::to(PURGE).into_response()),
        Action::Requeue => {
            let Requeued { requeued, kept, first_error } = app.requeue().await?;
            let counts = format!("Requeued {} and kept {kept}", count_of(requeued, "parked job"));
            match first_error {
                Some(why) => Flash::Error(format!("{counts}: {why}")),
                None => Flash::Notice(format!("{counts}.")),
            }
        }
        Action::Resend => {
            let emails = count_of(app.resend(id).await?, "failed email");
            Flash::Notice(format!("Queued {emails} to be sent again."))
        }
    };
    Ok(flash.redirect(OVERVIEW))
}
