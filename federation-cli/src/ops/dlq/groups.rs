//! Groups dead jobs by queue, reason and the shape of their error.

use std::{cmp::Reverse, collections::HashMap, ops::ControlFlow, time::SystemTime};

use anyhow::Result;
use federation_sdk::{Config, DeadJob, JobId, Reason, internal::error_shape};

use super::{Selection, browse};

/// The most groups that are kept. It bounds memory when errors have no shape in common.
pub const MAX_GROUPS: usize = 10_000;

pub struct Groups {
    /// The groups, largest first.
    pub groups: Vec<Group>,
    /// Jobs that would have needed more than [`MAX_GROUPS`] groups.
    pub ungrouped: u64,
}

pub struct Group {
    pub id: String,
    pub queue: Option<String>,
    pub reason: Reason,
    pub count: u64,
    pub first: Option<SystemTime>,
    pub last: Option<SystemTime>,
    pub sample_id: JobId,
    pub sample_error: String,
}

impl Group {
    fn empty(id: String, job: &DeadJob) -> Self {
        Self {
            id,
            queue: job.queue().map(str::to_owned),
            reason: job.reason(),
            count: 0,
            first: None,
            last: None,
            sample_id: job.id(),
            sample_error: job.error().to_owned(),
        }
    }

    fn add(&mut self, job: &DeadJob) {
        self.count += 1;
        self.first = self.first.into_iter().chain(job.failed_at()).min();
        self.last = self.last.max(job.failed_at());
        // The sample is the job with the lowest id, because browsing reorders the queue.
        if job.id() < self.sample_id {
            (self.sample_id, self.sample_error) = (job.id(), job.error().to_owned());
        }
    }

    /// The error that its jobs share, with ids, numbers and paths masked.
    pub fn shape(&self) -> String {
        error_shape(&self.sample_error)
    }
}

pub async fn group(config: &Config, selection: &Selection) -> Result<Groups> {
    let (mut groups, mut ungrouped) = (HashMap::new(), 0);
    let browsing = browse(config, selection, |job| {
        let id = job.group();
        if groups.len() < MAX_GROUPS || groups.contains_key(&id) {
            groups.entry(id).or_insert_with_key(|id| Group::empty(id.clone(), job)).add(job);
        } else {
            ungrouped += 1;
        }
        Ok(ControlFlow::Continue(()))
    });
    browsing.await?;
    let mut groups: Vec<Group> = groups.into_values().collect();
    groups.sort_by_cached_key(|group| (Reverse(group.count), group.id.clone()));
    Ok(Groups { groups, ungrouped })
}
