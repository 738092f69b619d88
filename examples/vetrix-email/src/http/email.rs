//! Taking an email, and telling how it fared.

use std::time::{Duration, SystemTime};

use axum::{
    Json,
    body::Bytes,
    extract::{Path, State},
    http::StatusCode,
};
use serde_json::{Map, Value, json};
use uuid::Uuid;

use super::{App, Refusal};
use crate::{
    consumer::enqueue,
    deliveries::{self, Turn},
    mail, reports, settings,
};

/// Postgres cannot store it.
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
) -> Result<(StatusCode, Json<Value>), Refusal> {
    let App { courier, bus, .. } = app;
    let mut fields: Map<String, Value> =
        serde_json::from_slice(&body).map_err(Refusal::bad_request)?;
    let Some(Value::String(to)) = fields.remove("to") else {
        return Err(Refusal::bad_request("to must be an address"));
    };
    let content = Value::Object(fields);
    // What cannot be sent is refused now, while the caller can still mend it.
    mail::compose(&courier.config, Uuid::nil(), &to, &content, SystemTime::now())
        .map_err(Refusal::bad_request)?;
    if has_nul(&content) {
        return Err(Refusal::bad_request("the email holds a NUL character"));
    }

    let turn = match bus {
        Some(_) => Turn::Broker(settings::current(&courier.database).await.head_start()),
        None => Turn::Poller,
    };
    let id = deliveries::insert(&courier.database, &to, &content, turn).await?;
    // The row is safe, so the caller waits for neither the broker nor SMTP.
    tokio::spawn(async move {
        let Some(bus) = bus else { return courier.send_inline(id).await };
        if let Err(err) = enqueue(&bus.publisher, &courier.database, id, Duration::ZERO).await {
            tracing::warn!(delivery_id = %id, %err, "vetrix: email publish failed; poller will reconcile");
        }
    });
    Ok((StatusCode::ACCEPTED, Json(json!({"id": id}))))
}

pub(super) async fn describe(
    State(app): State<App>,
    Path(id): Path<Uuid>,
) -> Result<Json<Value>, Refusal> {
    let row = reports::email(&app.courier.database, id).await?;
    row.map(Json).ok_or(Refusal(StatusCode::NOT_FOUND, "there is no such email".into()))
}

pub(super) async fn resend(
    State(app): State<App>,
    Path(id): Path<Uuid>,
) -> Result<(StatusCode, Json<Value>), Refusal> {
    if app.resend(Some(id)).await? == 1 {
        return Ok((StatusCode::ACCEPTED, Json(json!({"id": id}))));
    }
    let Json(row) = describe(State(app), Path(id)).await?;
    let status = row["status"].as_str().unwrap_or_default();
    Err(Refusal(
        StatusCode::CONFLICT,
        format!("this email is {status}: only a failed one is resent"),
    ))
}
