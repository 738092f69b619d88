//! Pauses, resumes, cancels and forgets a batch, and keeps a record of who did.

use std::num::NonZeroU64;

use anyhow::Result;
use federation_sdk::{Batch, Config};

use super::{BatchReport, report};
use crate::ops::activity::{self, Actor, NewActivity};

/// Where a batch pauses itself. `None` leaves a limit as it is.
#[derive(Debug, Clone, Copy, Default)]
pub struct Limits {
    pub budget: Option<f64>,
    pub max_dead: Option<NonZeroU64>,
}

impl Limits {
    pub fn parse_budget(text: &str) -> Result<f64, &'static str> {
        let amount = text.parse().ok().filter(|amount: &f64| amount.is_finite() && *amount > 0.0);
        amount.ok_or("write a number above 0, with no currency and no comma, such as 1250.50")
    }

    pub(super) fn apply(self, batch: Batch) -> Batch {
        let batch = self.budget.into_iter().fold(batch, Batch::with_budget);
        self.max_dead.into_iter().fold(batch, Batch::with_max_dead)
    }

    pub fn describe(self) -> Option<String> {
        let budget = self.budget.map(|amount| format!("budget {amount}"));
        let max_dead = self.max_dead.map(|jobs| format!("at most {jobs} dead"));
        budget.into_iter().chain(max_dead).reduce(|all, next| format!("{all}, {next}"))
    }
}

pub async fn pause(config: &Config, actor: &Actor, name: &str) -> Result<BatchReport> {
    Batch::new(config, name)?.pause().await?;
    record(config, actor, "batch pause", name, None).await?;
    report(config, name).await
}

pub async fn resume(
    config: &Config,
    actor: &Actor,
    name: &str,
    limits: Limits,
) -> Result<BatchReport> {
    limits.apply(Batch::new(config, name)?).resume().await?;
    record(config, actor, "batch resume", name, limits.describe().as_deref()).await?;
    report(config, name).await
}

pub async fn cancel(config: &Config, actor: &Actor, name: &str) -> Result<BatchReport> {
    Batch::new(config, name)?.cancel().await?;
    record(config, actor, "batch cancel", name, None).await?;
    report(config, name).await
}

/// Fails as [`Busy`](federation_sdk::ErrorKind::Busy) if jobs are pending, unless `even_if_pending`.
pub async fn forget(
    config: &Config,
    actor: &Actor,
    name: &str,
    even_if_pending: bool,
) -> Result<()> {
    let batch = Batch::new(config, name)?;
    if even_if_pending { batch.abandon().await } else { batch.forget().await }?;
    record(config, actor, "batch forget", name, None).await
}

pub(super) async fn record(
    config: &Config,
    actor: &Actor,
    action: &'static str,
    subject: &str,
    detail: Option<&str>,
) -> Result<()> {
    activity::record(config, actor, NewActivity { action, subject, reason: None, detail }).await
}
