//! Deletes dead jobs for good.

use std::{collections::HashSet, ops::ControlFlow, time::SystemTime};

use anyhow::Result;
use federation_sdk::{Config, Domain, JobId, internal::stop_pass_on};

use super::{Selection, browse};
use crate::{
    ops::activity::{self, Actor, NewActivity},
    text::counted,
};

/// The jobs that an operator is asked to confirm before a purge.
#[derive(Default)]
pub struct Counted {
    pub count: usize,
    /// Each job's id and time of failure. The time keeps a job that has died again out of
    /// the purge.
    jobs: HashSet<(JobId, Option<SystemTime>)>,
}

pub async fn count(config: &Config, selection: &Selection) -> Result<Counted> {
    let mut counted = Counted::default();
    let browsing = browse(config, selection, |job| {
        counted.jobs.insert((job.id(), job.failed_at()));
        counted.count += 1;
        Ok(ControlFlow::Continue(()))
    });
    browsing.await.map(|()| counted)
}

/// Deletes the selected jobs, and returns how many. Given `only`, it deletes no job that
/// has arrived since that count. It ends early once `stop` resolves.
pub async fn purge(
    config: &Config,
    selection: &Selection,
    only: Option<Counted>,
    stop: impl Future<Output = ()> + Send,
) -> Result<usize> {
    let mut pass = selection.open(config).await?;
    if let Some(Counted { count, jobs }) = only {
        pass = pass
            .with_limit(count)
            .with_filter(move |job| jobs.contains(&(job.id(), job.failed_at())));
    }
    Ok(stop_pass_on(pass, stop).purge().await?)
}

/// Puts a purge that deleted any job on record.
pub async fn record_purge(
    config: &Config,
    actor: &Actor,
    domain: &Domain,
    jobs: usize,
) -> Result<()> {
    if jobs == 0 {
        return Ok(());
    }
    let (subject, detail) = (domain.as_str(), format!("deleted {}", counted(jobs, "job")));
    let purge = NewActivity { action: "dlq purge", subject, reason: None, detail: Some(&detail) };
    activity::record(config, actor, purge).await
}
