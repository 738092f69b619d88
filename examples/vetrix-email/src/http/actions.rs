//! What an operator can do to the queue. The API and the admin pages share these.

use axum::http::StatusCode;
use federation_sdk::DeadLetters;
use serde::Deserialize;
use serde_json::{Value, json};
use uuid::Uuid;

use super::{App, HttpError};
use crate::{bus::Bus, deliveries};

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    Pause,
    Resume,
    /// Sends parked jobs back to the work queue.
    Requeue,
    /// Deletes parked jobs.
    Purge,
    /// Queues failed emails again.
    Resend,
}

pub struct Requeued {
    pub requeued: u64,
    pub kept: u64,
    /// Why the first job that was kept could not be requeued.
    pub first_error: Option<String>,
}

impl App {
    fn required_bus(&self) -> Result<&Bus, HttpError> {
        let missing = || HttpError(StatusCode::CONFLICT, "the event bus is not configured".into());
        self.bus.as_deref().ok_or_else(missing)
    }

    pub(super) fn is_paused(&self) -> bool {
        self.bus.as_ref().is_some_and(|bus| bus.is_paused())
    }

    pub(super) async fn parked_jobs<'a>(&self) -> Result<DeadLetters<'a>, HttpError> {
        let bus = self.required_bus()?;
        DeadLetters::open(&bus.config, &bus.domain).await.map_err(HttpError::unavailable)
    }

    pub(super) async fn requeue(&self) -> Result<Requeued, HttpError> {
        let (mut kept, mut first_error) = (0, None);
        let replay = self.parked_jobs().await?.replay(|_, result| {
            if let Err(error) = result {
                kept += 1;
                first_error.get_or_insert_with(|| error.to_string());
            }
        });
        let requeued = replay.await.map_err(HttpError::unavailable)? as u64;
        Ok(Requeued { requeued, kept, first_error })
    }

    /// Queues one failed email again, or all of them. Returns how many.
    pub(super) async fn resend(&self, id: Option<Uuid>) -> Result<u64, HttpError> {
        let queued = deliveries::resend_failed(&self.mailer.database, id).await?;
        self.mailer.wake_poller.notify_one();
        Ok(queued)
    }

    /// Does `action` to everything that it covers, and returns the API's answer.
    pub(super) async fn act(&self, action: Action) -> Result<Value, HttpError> {
        Ok(match action {
            Action::Pause => {
                self.required_bus()?.pause();
                json!({"paused": true})
            }
            Action::Resume => {
                self.required_bus()?.resume();
                json!({"paused": false})
            }
            Action::Requeue => {
                let Requeued { requeued, kept, .. } = self.requeue().await?;
                json!({"requeued": requeued, "kept": kept})
            }
            Action::Purge => {
                let purged = self.parked_jobs().await?.purge().await;
                json!({"purged": purged.map_err(HttpError::unavailable)?})
            }
            Action::Resend => json!({"resent": self.resend(None).await?}),
        })
    }
}
