//! The part of [`Context`] that sleeps and waits for signals, with no slot and no attempt spent.

use std::time::Duration;

use federation_core::JobError;
use serde::de::DeserializeOwned;

use super::{
    Context, Wait, Waited,
    asked::digest,
    report::{Suspension, WaitsFor},
    run_steps::{check_name, expect_outside_step},
    services::LONGEST_WAIT,
};

impl Context {
    /// Goes on after `duration`, which may be days. The worker needs a database.
    ///
    /// Until then its error ends the run, so pass it on with `?`. The handler later starts again,
    /// passes its stored [steps](Self::step), and gets `Ok` here. Steps in flight finish first.
    pub async fn sleep(&self, name: &str, duration: Duration) -> Result<(), JobError> {
        check_name("sleep", name)?;
        let (number, begins_anew) = self.0.asked.lock().next_sleep(name);
        // A plain job has no row whose edit would forget its sleeps.
        let payload = if self.is_tracked() { "" } else { self.envelope().payload_json() };
        let sleep = digest(&format!("{number}/{payload}"));
        self.wait(Wait { name, sleep: Some(sleep), timeout: Some(duration), begins_anew })
            .await
            .map(drop)
    }

    /// Gives the value of the [signal](crate::Jobs::signal) `name`, or `None` once `timeout` has
    /// passed without it. `Duration::MAX` is no timeout. A signal that came earlier counts.
    ///
    /// Until then it ends the run, as [`sleep`](Self::sleep) does. Every later run gets the same
    /// answer. Only a tracked job or a batch's job can wait: see [`is_tracked`](Self::is_tracked).
    pub async fn wait_for<T: DeserializeOwned>(
        &self,
        name: &str,
        timeout: Duration,
    ) -> Result<Option<T>, JobError> {
        check_name("signal", name)?;
        if !self.is_tracked() {
            return Err(JobError::dead_letter(format!(
                "a plain job cannot wait for signal {name:?}: enqueue it as a tracked job, or submit it in a batch"
            )));
        }
        let wait = Wait {
            name,
            sleep: None,
            begins_anew: false,
            timeout: Some(timeout).filter(|it| *it < LONGEST_WAIT),
        };
        let value = self.wait(wait).await?.map(|json| serde_json::from_slice(&json)).transpose();
        value.map_err(|error| {
            JobError::dead_letter(format!("the value of signal {name:?} does not decode: {error}"))
        })
    }

    /// Whether the job has a row in the ledger, as a tracked job and a batch's job do.
    pub fn is_tracked(&self) -> bool {
        self.0.services.has_row
    }

    async fn wait(&self, wait: Wait<'_>) -> Result<Option<Vec<u8>>, JobError> {
        expect_outside_step("a sleep or a wait")?;
        self.expect_to_go_on()?;
        let steps = self.0.services.steps.as_deref().ok_or_else(|| {
            JobError::unavailable(
                "a sleep needs a database: set FEDERATION_DATABASE_URL, in a worker that is built \
                 with the SDK's feature `postgres`",
            )
        })?;
        let (report, busy) = (&self.0.services.report, self.0.steps.busy());
        let wait = Wait { timeout: wait.timeout.map(|it| it.min(LONGEST_WAIT)), ..wait };
        let time_left = match self.retrying(|| steps.wait(&wait)).await? {
            Waited::Signal(json) => return Ok(Some(json)),
            Waited::TimedOut => return Ok(None),
            Waited::Open(time_left) => time_left.unwrap_or(LONGEST_WAIT),
        };
        let waits_for = if wait.sleep.is_some() { WaitsFor::Sleep } else { WaitsFor::Signal };
        let own = Suspension::new(waits_for, time_left);
        // Waits that run side by side are all noted, so that the first to end wakes the job.
        let noted = report.note_wait(own);
        drop(busy);
        // A wait that loses a `select!` is dropped here, and then does not end the run.
        loop {
            self.0.steps.idle().await;
            tokio::task::yield_now().await;
            if self.0.steps.is_idle() {
                return Err(report.suspend(noted));
            }
        }
    }
}
