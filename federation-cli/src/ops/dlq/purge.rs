//! Deletes dead jobs for good.

use std::{collections::HashSet, ops::ControlFlow, time::SystemTime};

use anyhow::Result;
use federation_sdk::{Config, JobId, internal::stop_pass_on};

use super::{Selection, browse};

/// The jobs that were counted for an operator to agree to.
#[derive(Default)]
pub struct Counted {
    pub count: usize,
    /// A job that dies again has a new time of failure, so it is not among these.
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

/// Returns how many jobs it deleted. Given `only`, it deletes no job that has
/// arrived since that count. It ends early once `stop` resolves.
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
