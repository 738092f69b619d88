//! Which dead jobs an operation acts on.

use std::ops::ControlFlow;

use anyhow::Result;
use federation_sdk::{Config, DeadJob, DeadLetters, Domain, JobId, Reason, internal::ledger_batch};

/// A job must pass every filter that is given. An empty list lets every job pass.
#[derive(Debug, Clone)]
pub struct Selection {
    pub domain: Domain,
    pub ids: Vec<JobId>,
    pub queues: Vec<String>,
    pub reasons: Vec<Reason>,
    /// A text that the job's error contains.
    pub error: Option<String>,
    pub groups: Vec<String>,
    pub batch: Option<String>,
    pub limit: Option<usize>,
}

impl Selection {
    pub(super) fn matches(&self, job: &DeadJob) -> bool {
        (self.ids.is_empty() || self.ids.contains(&job.id()))
            && (self.queues.is_empty() || self.queues.iter().any(|it| job.queue() == Some(it)))
            && (self.reasons.is_empty() || self.reasons.contains(&job.reason()))
            && self.error.as_ref().is_none_or(|text| job.error().contains(text))
            && (self.groups.is_empty() || self.groups.contains(&job.group()))
            && self.batch.as_deref().is_none_or(|name| {
                job.envelope().is_some_and(|envelope| ledger_batch(&envelope) == Some(name))
            })
    }

    /// Begins a pass over the selected jobs.
    pub(super) async fn open(&self, config: &Config) -> Result<DeadLetters<'_>> {
        Ok(self.narrow(DeadLetters::open(config, &self.domain).await?))
    }

    pub(super) fn narrow<'a>(&'a self, pass: DeadLetters<'a>) -> DeadLetters<'a> {
        pass.with_filter(|job| self.matches(job)).with_limit(self.limit.unwrap_or(usize::MAX))
    }
}

/// Shows each selected job to `visit`, until that fails or breaks. Changes nothing.
pub async fn browse(
    config: &Config,
    selection: &Selection,
    mut visit: impl FnMut(&DeadJob) -> std::io::Result<ControlFlow<()>>,
) -> Result<()> {
    let mut failure = None;
    let browsing = selection.open(config).await?.browse(|job| {
        visit(job).unwrap_or_else(|error| {
            failure = Some(error);
            ControlFlow::Break(())
        })
    });
    browsing.await?;
    failure.map_or(Ok(()), |error| Err(error.into()))
}
