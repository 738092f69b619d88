//! The routes that queue an email, report its status and resend it.

use std::time::{Duration, SystemTime};

use axum::{
    Json,
    body::Bytes,
    extract::{Path, State},
    http::StatusCode,
};
use serde_json::{Map, Value, json};
use uuid::Uuid;

use super::{App, HttpError};
use crate::{
    consumer::enqueue,
    deliveries::{self, NextAttempt},
    message, reports, settings,
};

/// Whether any text in `value` has a NUL character, which Postgres cannot store.
fn has_nul(value: &Value) -> bool {
    match value {
        Value::String(text) => text.contains('\0'),
        Value::Array(items) => items.iter().any(has_nul),
        Value::Object(fields) => {
            fields.iter().any(|(name, value)| name.contains('\0') || has_nul(value))
        }
        _ => false,
    }
}

pub(super) async fn submit(
    State(app): State<App>,
    body: Bytes,
) -> Result<(StatusCode, Json<Value>), HttpError> {
    let App { mailer, bus, .. } = app;
    let mut fields: Map<String, Value> =
        serde_json::from_slice(&body).map_err(HttpError::bad_request)?;
    let Some(Value::String(to)) = fields.remove("to") else {
        return Err(HttpError::bad_request("to must be an address"));
    };
    let content = Value::Object(fields);
    // The message is composed once now, so that the caller learns of a mistake in it.
    message::compose(&mailer.config, Uuid::nil(), &to, &content, SystemTime::now())
        .map_err(HttpError::bad_request)?;
    if has_nul(&content) {
        return Err(HttpError::bad_request("the email holds a NUL character"));
    }

    let next = match bus {
        Some(_) => {
            NextAttempt::Broker(settings::load_or_default(&mailer.database).await.poller_delay())
        }
        None => NextAttempt::Poller,
    };
    let id = deliveries::insert(&mailer.database, &to, &content, next).await?;
    // The row is stored, so the caller waits for neither the broker nor SMTP.
    tokio::spawn(async move {
        let Some(bus) = bus else { return mailer.send_inline(id).await };
        if let Err(err) = enqueue(&bus.publisher, &mailer.database, id, Duration::ZERO).await {
            tracing::warn!(delivery_id = %id, %err, "vetrix: email publish failed; poller will reconcile");
        }
    });
    Ok((StatusCode::ACCEPTED, Json(json!({"id": id}))))
}

pub(super) async fn describe(
    State(app): State<App>,
    Path(id): Path<Uuid>,
) -> Result<Json<Value>, HttpError> {
    let row = reports::email(&app.mailer.database, id).await?;
    row.map(Json).ok_or(HttpError(StatusCode::NOT_FOUND, "there is no such email".into()))
}

pub(super) async fn resend(
    State(app): State<App>,
    Path(id): Path<Uuid>,
) -> Result<(StatusCode, Json<Value>), HttpError> {
    if app.resend(Some(id)).await? == 1 {
        return Ok((StatusCode::ACCEPTED, Json(json!({"id": id}))));
    }
    let Json(row) = describe(State(app), Path(id)).await?;
    let status = row["status"].as_str().unwrap_or_default();
    Err(HttpError(
        StatusCode::CONFLICT,
        format!("this email is {status}: only a failed one is resent"),
    ))
}
