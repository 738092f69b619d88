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
    deliveries::{self, AttemptOutcome, Claimant, NextAttempt},
    mailer::Mailer,
    settings::{self, Settings},
};

/// How often the settings are read, and so how soon a changed interval takes effect.
const TICK: Duration = Duration::from_secs(1);
/// After this long a send goes on in the background, so that it does not delay the others.
const SLOW_SEND: Duration = Duration::from_secs(5);

/// Never returns. Dropping it does not cut a send short, since each runs in its own task.
pub async fn run(mailer: &Arc<Mailer>) {
    let mut settings = settings::load_or_default(&mailer.database).await;
    let poll_interval = humantime::format_duration(settings.poll_interval());
    tracing::info!(%poll_interval, "vetrix: email retry worker started");
    let mut last_round: Option<Instant> = None;
    loop {
        if last_round.is_none_or(|at| at.elapsed() >= settings.poll_interval()) {
            if let Err(err) = round(mailer, &settings).await {
                tracing::error!(%err, "vetrix: email retry list failed");
            }
            last_round = Some(Instant::now());
        }
        tokio::select! {
            () = sleep(settings.poll_interval().min(TICK)) => {}
            () = mailer.wake_poller.notified() => last_round = None,
        }
        settings = settings::load(&mailer.database).await.unwrap_or(settings);
    }
}

/// Ends when nothing is due, or at the first sign of an outage.
async fn round(mailer: &Arc<Mailer>, settings: &Settings) -> sqlx::Result<()> {
    let Mailer { database, config, .. } = &**mailer;
    deliveries::cap_poller_delays(database, settings.poller_delay(), config.first_backoff).await?;
    loop {
        let due = deliveries::due(database).await?;
        if due.is_empty() {
            return Ok(());
        }
        for id in due {
            let (started, has_started) = oneshot::channel();
            let sending = tokio::spawn(send(mailer.clone(), id, started));
            let _ = has_started.await;
            if let Ok(Ok(ControlFlow::Break(())) | Err(_)) = timeout(SLOW_SEND, sending).await {
                return Ok(());
            }
        }
    }
}

/// Says whether the round should go on.
async fn send(mailer: Arc<Mailer>, id: Uuid, started: oneshot::Sender<()>) -> ControlFlow<()> {
    let Some(_permit) = mailer.direct_send_permit().await else { return ControlFlow::Break(()) };
    let _ = started.send(());
    match mailer.attempt(id, Claimant::Poller, |_| NextAttempt::Poller).await {
        Ok(Some(AttemptOutcome::Outage(_))) => ControlFlow::Break(()),
        Ok(_) => ControlFlow::Continue(()),
        Err(err) => {
            tracing::error!(%id, %err, "vetrix: email reconcile claim failed");
            ControlFlow::Break(())
        }
    }
}
