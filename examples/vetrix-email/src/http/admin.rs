//! The JSON routes for health, statistics, settings and the operator's actions.

use std::time::{Duration, Instant};

use axum::{
    Json,
    body::Bytes,
    extract::{Path, State},
    http::header,
    response::IntoResponse,
};
use federation_sdk::{ConnectionState, DeadLetters};
use serde::Serialize;
use serde_json::{Value, json};
use tokio::time::timeout;

use super::{App, HttpError, actions::Action};
use crate::{
    reports,
    settings::{self, Changes},
};

const HEALTH_DEADLINE: Duration = Duration::from_millis(500);
const STATS_DEADLINE: Duration = Duration::from_secs(3);

/// The broker's state, as its card on the overview page shows it.
#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum CardState {
    NotConfigured,
    Connecting,
    Connected,
    Degraded,
}

impl App {
    pub(super) fn card(&self) -> CardState {
        match self.bus.as_ref().map(|bus| bus.down_for()) {
            None => CardState::NotConfigured,
            Some(None) => CardState::Connected,
            Some(Some(down)) if down < self.mailer.config.degraded_after => CardState::Connecting,
            Some(Some(_)) => CardState::Degraded,
        }
    }

    fn connection_state(&self) -> ConnectionState {
        self.bus.as_ref().map_or(ConnectionState::Disconnected, |bus| bus.state())
    }

    async fn is_database_up(&self) -> bool {
        let ping = sqlx::query("SELECT 1").execute(&self.mailer.database);
        // The query gets only part of the deadline, which leaves time to send the reply.
        matches!(timeout(HEALTH_DEADLINE * 4 / 5, ping).await, Ok(Ok(_)))
    }

    /// The queue's figures. An unknown depth is `null`, because 0 would claim an empty queue.
    pub(super) async fn stats(&self) -> Result<Value, HttpError> {
        let parked = async {
            let bus = self.bus.as_ref().filter(|bus| bus.down_for().is_none())?;
            timeout(STATS_DEADLINE, DeadLetters::count(&bus.config, &bus.domain)).await.ok()?.ok()
        };
        let waiting = async {
            let bus = self.bus.as_ref()?;
            bus.wait_queue_depth().await
        };
        let database = &self.mailer.database;
        let (counts, outage, parked, waiting) =
            tokio::join!(reports::counts(database), reports::outage(database), parked, waiting);
        let mut stats = counts?;
        stats["outage"] = outage?.into();
        stats["dlq_depth"] = parked.into();
        stats["retry_delayed_depth"] = waiting.into();
        stats["connection_state"] = self.connection_state().to_string().into();
        stats["paused"] = self.is_paused().into();
        Ok(stats)
    }
}

pub(super) async fn health(State(app): State<App>) -> impl IntoResponse {
    let began = Instant::now();
    let (configured, reachable) =
        (app.bus.is_some(), app.connection_state() == ConnectionState::Connected);
    let latency_ms = if configured { began.elapsed().as_millis() } else { 0 };
    let mut rabbitmq =
        json!({"configured": configured, "reachable": reachable, "latency_ms": latency_ms});
    if configured && !reachable {
        rabbitmq["ping_err"] = "events: amqpBus not connected".into();
    }
    let health =
        json!({"rabbitmq": rabbitmq, "database": {"reachable": app.is_database_up().await}});
    ([(header::CACHE_CONTROL, "no-store")], Json(health))
}

/// This route needs no token, so its answer names no host and no error.
pub(super) async fn status(State(app): State<App>) -> Json<Value> {
    let status_of = |is_up: bool| if is_up { "operational" } else { "degraded" };
    let outage = timeout(HEALTH_DEADLINE * 4 / 5, reports::outage(&app.mailer.database));
    let (has_database, outage) = tokio::join!(app.is_database_up(), outage);
    // Without the database no email goes out either.
    let can_send = has_database && !matches!(outage, Ok(Ok(Some(_))));
    let card = app.card();
    let queue = if card == CardState::NotConfigured {
        "not_configured"
    } else {
        status_of(card == CardState::Connected)
    };
    Json(json!({
        "status": status_of(can_send && queue != "degraded"),
        "components": [
            {"label": "Database", "status": status_of(has_database)},
            {"label": "Message Queue", "status": queue},
            {"label": "Outgoing Email", "status": status_of(can_send)},
        ],
    }))
}

pub(super) async fn stats(State(app): State<App>) -> Result<Json<Value>, HttpError> {
    app.stats().await.map(Json)
}

pub(super) async fn act(
    State(app): State<App>,
    Path(action): Path<Action>,
) -> Result<Json<Value>, HttpError> {
    app.act(action).await.map(Json)
}

pub(super) async fn settings(State(app): State<App>) -> Result<Json<Value>, HttpError> {
    Ok(Json(settings::load(&app.mailer.database).await?.to_json()))
}

pub(super) async fn change_settings(
    State(app): State<App>,
    body: Bytes,
) -> Result<Json<Value>, HttpError> {
    // serde's message would quote the request, which may hold a secret, so we write our own.
    let wanted = serde_json::from_slice(&body)
        .map_err(|_| HttpError::bad_request("send a JSON object, by key"))?;
    Changes::check(wanted).map_err(HttpError::bad_request)?.save(&app.mailer.database).await?;
    settings(State(app)).await
}
