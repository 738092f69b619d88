//! Health, statistics, settings and the operator's actions, as JSON.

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

use super::{App, Refusal, actions::Action};
use crate::{
    reports,
    settings::{self, Changes},
};

const HEALTH_DEADLINE: Duration = Duration::from_millis(500);
const STATS_DEADLINE: Duration = Duration::from_secs(3);

/// What the broker's card shows.
#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Card {
    NotConfigured,
    Connecting,
    Connected,
    Degraded,
}

impl App {
    pub(super) fn card(&self) -> Card {
        match self.bus.as_ref().map(|bus| bus.down_for()) {
            None => Card::NotConfigured,
            Some(None) => Card::Connected,
            Some(Some(down)) if down < self.courier.config.degraded_after => Card::Connecting,
            Some(Some(_)) => Card::Degraded,
        }
    }

    fn connection_state(&self) -> ConnectionState {
        self.bus.as_ref().map_or(ConnectionState::Disconnected, |bus| bus.state())
    }

    async fn database_answers(&self) -> bool {
        let asked = sqlx::query("SELECT 1").execute(&self.courier.database);
        // With room to send the reply within the deadline.
        matches!(timeout(HEALTH_DEADLINE * 4 / 5, asked).await, Ok(Ok(_)))
    }

    /// A depth that is not known is `null`, never 0.
    pub(super) async fn stats(&self) -> Result<Value, Refusal> {
        let parked = async {
            let bus = self.bus.as_ref().filter(|bus| bus.down_for().is_none())?;
            timeout(STATS_DEADLINE, DeadLetters::count(&bus.config, &bus.domain)).await.ok()?.ok()
        };
        let waiting = async {
            let bus = self.bus.as_ref()?;
            bus.management.as_ref()?.waiting(&bus.domain).await
        };
        let database = &self.courier.database;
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
        json!({"rabbitmq": rabbitmq, "database": {"reachable": app.database_answers().await}});
    ([(header::CACHE_CONTROL, "no-store")], Json(health))
}

/// Public, so it names no host and no error.
pub(super) async fn status(State(app): State<App>) -> Json<Value> {
    let word = |is_up: bool| if is_up { "operational" } else { "degraded" };
    let outage = timeout(HEALTH_DEADLINE * 4 / 5, reports::outage(&app.courier.database));
    let (has_database, outage) = tokio::join!(app.database_answers(), outage);
    // Without the database no email goes out either.
    let can_send = has_database && !matches!(outage, Ok(Ok(Some(_))));
    let card = app.card();
    let queue =
        if card == Card::NotConfigured { "not_configured" } else { word(card == Card::Connected) };
    Json(json!({
        "status": word(can_send && queue != "degraded"),
        "components": [
            {"label": "Database", "status": word(has_database)},
            {"label": "Message Queue", "status": queue},
            {"label": "Outgoing Email", "status": word(can_send)},
        ],
    }))
}

pub(super) async fn stats(State(app): State<App>) -> Result<Json<Value>, Refusal> {
    app.stats().await.map(Json)
}

pub(super) async fn act(
    State(app): State<App>,
    Path(action): Path<Action>,
) -> Result<Json<Value>, Refusal> {
    app.act(action).await.map(Json)
}

pub(super) async fn settings(State(app): State<App>) -> Result<Json<Value>, Refusal> {
    Ok(Json(settings::load(&app.courier.database).await?.to_json()))
}

pub(super) async fn change_settings(
    State(app): State<App>,
    body: Bytes,
) -> Result<Json<Value>, Refusal> {
    // serde's own message would quote what was sent.
    let wanted = serde_json::from_slice(&body)
        .map_err(|_| Refusal::bad_request("send a JSON object, by key"))?;
    Changes::check(wanted).map_err(Refusal::bad_request)?.save(&app.courier.database).await?;
    settings(State(app)).await
}
