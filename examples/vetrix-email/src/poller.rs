//! Sends the rows that are due: retries, expired claims, and whatever the broker did not bring.

use std::time::{Duration, Instant};

use tokio::{sync::watch, time::timeout};

use crate::{
    courier::Courier,
    deliveries::{self, Claimant, Ending, Turn},
    settings,
};

/// How soon a changed interval takes effect.
const TICK: Duration = Duration::from_secs(1);

pub async fn run(courier: &Courier, mut stopping: watch::Receiver<bool>) {
    let mut interval = settings::current(&courier.database).await.poll_interval();
    tracing::info!(poll_interval = %humantime::format_duration(interval), "vetrix: email retry worker started");
    let mut last_round: Option<Instant> = None;
    while !*stopping.borrow() {
        if last_round.is_none_or(|at| at.elapsed() >= interval) {
            round(courier, &stopping).await;
            last_round = Some(Instant::now());
        }
        let _ = timeout(interval.min(TICK), stopping.changed()).await;
        interval = settings::load(&courier.database)
            .await
            .map_or(interval, |settings| settings.poll_interval());
    }
    tracing::info!("vetrix: email retry worker stopping");
}

/// Ends when nothing is due, or at the first sign of an outage.
async fn round(courier: &Courier, stopping: &watch::Receiver<bool>) {
    loop {
        let due = match deliveries::due(&courier.database).await {
            Ok(due) if due.is_empty() => return,
            Ok(due) => due,
            Err(err) => return tracing::error!(%err, "vetrix: email retry list failed"),
        };
        for id in due {
            if *stopping.borrow() {
                return;
            }
            match courier.attempt(id, Claimant::Poller, |_| Turn::Poller).await {
                Ok(Some(Ending::Outage(_))) => return,
                Ok(_) => {}
                Err(err) => {
                    return tracing::error!(%id, %err, "vetrix: email reconcile claim failed");
                }
            }
        }
    }
}
