//! Health, statistics, settings and the operator's actions, as JSON.

use std::time::{Duration, Instant};

use axum::{
    Json,
    body::Bytes,
    extract::{Path, State},
    http::{StatusCode, header},
    response::IntoResponse,
};
use federation_sdk::{ConnectionState, DeadLetters};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::time::timeout;

use super::{App, Refusal};
use crate::{
    deliveries,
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
        let (counts, parked, waiting) =
            tokio::join!(deliveries::counts(&self.courier.database), parked, waiting);
        let mut stats = counts?;
        stats["dlq_depth"] = parked.into();
        stats["retry_delayed_depth"] = waiting.into();
        stats["connection_state"] = self.connection_state().to_string().into();
        stats["paused"] = self.bus.as_ref().is_some_and(|bus| bus.is_paused()).into();
        Ok(stats)
    }

    pub(super) async fn act(&self, action: Action) -> Result<Value, Refusal> {
        let bus = self
            .bus
            .as_ref()
            .ok_or(Refusal(StatusCode::CONFLICT, "the event bus is not configured".into()))?;
        let parked = async || {
            DeadLetters::open(&bus.config, &bus.domain).await.map_err(Refusal::unavailable)
        };
        match action {
            Action::Pause => bus.pause(),
            Action::Resume => bus.resume(),
            Action::Purge => {
                return Ok(
                    json!({"purged": parked().await?.purge().await.map_err(Refusal::unavailable)?}),
                );
            }
            Action::Requeue => {
                let mut kept = 0;
                let requeued =
                    parked().await?.replay(|_, result| kept += u64::from(result.is_err())).await;
                return Ok(
                    json!({"requeued": requeued.map_err(Refusal::unavailable)?, "kept": kept}),
                );
            }
        }
        Ok(json!({"paused": bus.is_paused()}))
    }
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Action {
    Pause,
    Resume,
    Requeue,
    Purge,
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
    let (card, has_database) = (app.card(), app.database_answers().await);
    let queue =
        if card == Card::NotConfigured { "not_configured" } else { word(card == Card::Connected) };
    Json(json!({
        "status": word(has_database && queue != "degraded"),
        "components": [{"label": "Database", "status": word(has_database)}, {"label": "Message Queue", "status": queue}],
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
    Ok(Json(settings::load(&app.courier.database).await.map_err(Refusal::unavailable)?.to_json()))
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
