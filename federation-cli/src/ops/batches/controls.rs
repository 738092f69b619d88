//! Pauses, resumes, reruns, cancels and forgets a batch.

use std::num::{NonZeroU16, NonZeroU64};

use anyhow::{Result, ensure};
use federation_sdk::{
    Config, QueueName,
    admin::{Admin, Batch},
};

use super::{BatchReport, report};
use crate::ops::activity::Actor;

/// Where a batch pauses itself, and its share of a queue. `None` leaves one as it is.
#[derive(Debug, Clone, Copy, Default, serde::Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Limits {
    pub budget: Option<f64>,
    pub max_dead: Option<NonZeroU64>,
    pub weight: Option<NonZeroU16>,
    /// How many records run before it pauses with a quote.
    pub pilot: Option<NonZeroU16>,
}

impl Limits {
    pub fn parse_budget(text: &str) -> Result<f64, &'static str> {
        let amount = text.parse().ok().filter(|amount: &f64| amount.is_finite() && *amount > 0.0);
        amount.ok_or("write a number above 0, with no currency and no comma, such as 1250.50")
    }

    pub(super) fn apply(self, batch: Batch) -> Batch {
        let batch = self.budget.into_iter().fold(batch, Batch::with_budget);
        let batch = self.weight.into_iter().fold(batch, Batch::with_weight);
        let batch = self.pilot.into_iter().fold(batch, Batch::with_pilot);
        self.max_dead.into_iter().fold(batch, Batch::with_max_dead)
    }
}

/// A batch whose changes are recorded under `actor`.
pub fn open(config: &Config, actor: &Actor, name: &str) -> Result<Batch> {
    Ok(Admin::new(config)?.with_actor(actor.as_str()).batch(name)?)
}

pub async fn pause(config: &Config, actor: &Actor, name: &str) -> Result<BatchReport> {
    open(config, actor, name)?.pause().await?;
    report(config, name).await
}

pub async fn resume(
    config: &Config,
    actor: &Actor,
    name: &str,
    limits: Limits,
) -> Result<BatchReport> {
    limits.apply(open(config, actor, name)?).resume().await?;
    report(config, name).await
}

pub async fn rerun(
    config: &Config,
    actor: &Actor,
    old: &str,
    new: &str,
    from: Option<&QueueName>,
    limits: Limits,
) -> Result<BatchReport> {
    limits.apply(open(config, actor, new)?).rerun_of(old, from).await?;
    report(config, new).await
}

pub async fn cancel(config: &Config, actor: &Actor, name: &str) -> Result<BatchReport> {
    open(config, actor, name)?.cancel().await?;
    let report = report(config, name).await?;
    ensure!(report.status.is_cancelled, "batch {name} has ended, so there was nothing to cancel");
    Ok(report)
}

/// `None` removes a limit. A pause stays.
pub async fn replace_limits(
    config: &Config,
    actor: &Actor,
    name: &str,
    budget: Option<f64>,
    max_dead: Option<NonZeroU64>,
) -> Result<BatchReport> {
    open(config, actor, name)?.replace_limits(budget, max_dead).await?;
    report(config, name).await
}

/// Fails as [`Busy`](federation_sdk::ErrorKind::Busy) if jobs are pending, unless `even_if_pending`.
pub async fn forget(
    config: &Config,
    actor: &Actor,
    name: &str,
    even_if_pending: bool,
) -> Result<()> {
    let batch = open(config, actor, name)?;
    Ok(if even_if_pending { batch.abandon().await } else { batch.forget().await }?)
}
