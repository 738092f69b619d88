//! Sends the rows that are due: retries, expired claims, and whatever the broker did not bring.

use std::{
    ops::ControlFlow,
    sync::Arc,
    time::{Duration, Instant},
};

use tokio::{
    sync::oneshot,
    time::{sleep, timeout},
};
use uuid::Uuid;

use crate::{
    courier::Courier,
    deliveries::{self, Claimant, Ending, Turn},
    settings::{self, Settings},
};

/// How often the settings are read, and so how soon a changed interval takes effect.
const TICK: Duration = Duration::from_secs(1);
/// After this long a send goes on in the background, so that it does not delay the others.
const SLOW_SEND: Duration = Duration::from_secs(5);

/// Never returns. Dropping it does not cut a send short, since each runs in its own task.
pub async fn run(courier: &Arc<Courier>) {
    let mut settings = settings::current(&courier.database).await;
    let poll_interval = humantime::format_duration(settings.poll_interval());
    tracing::info!(%poll_interval, "vetrix: email retry worker started");
    let mut last_round: Option<Instant> = None;
    loop {
        if last_round.is_none_or(|at| at.elapsed() >= settings.poll_interval()) {
            if let Err(err) = round(courier, &settings).await {
                tracing::error!(%err, "vetrix: email retry list failed");
            }
            last_round = Some(Instant::now());
        }
        tokio::select! {
            () = sleep(settings.poll_interval().min(TICK)) => {}
            () = courier.wake_poller.notified() => last_round = None,
        }
        settings = settings::load(&courier.database).await.unwrap_or(settings);
    }
}

/// Ends when nothing is due, or at the first sign of an outage.
async fn round(courier: &Arc<Courier>, settings: &Settings) -> sqlx::Result<()> {
    let Courier { database, config, .. } = &**courier;
    deliveries::cap_head_starts(database, settings.head_start(), config.first_backoff).await?;
    loop {
        let due = deliveries::due(database).await?;
        if due.is_empty() {
            return Ok(());
        }
        for id in due {
            let (started, has_started) = oneshot::channel();
            let sending = tokio::spawn(send(courier.clone(), id, started));
            let _ = has_started.await;
            if let Ok(Ok(ControlFlow::Break(())) | Err(_)) = timeout(SLOW_SEND, sending).await {
                return Ok(());
            }
        }
    }
}

/// Says whether the round should go on.
async fn send(courier: Arc<Courier>, id: Uuid, started: oneshot::Sender<()>) -> ControlFlow<()> {
    let Some(_permit) = courier.direct_send_permit().await else { return ControlFlow::Break(()) };
    let _ = started.send(());
    match courier.attempt(id, Claimant::Poller, |_| Turn::Poller).await {
        Ok(Some(Ending::Outage(_))) => ControlFlow::Break(()),
        Ok(_) => ControlFlow::Continue(()),
        Err(err) => {
            tracing::error!(%id, %err, "vetrix: email reconcile claim failed");
            ControlFlow::Break(())
        }
    }
}
