//! Tells an outage from a job that says `unavailable` for reasons of its own.
//!
//! It takes two different jobs to show an outage. The first job that fails after a success
//! is a suspect. While no second job fails, the suspect waits by itself and the others run.

use std::{collections::VecDeque, time::Duration};

use federation_core::JobId;
use tokio::time::Instant;

const MAX_SUSPECTS: usize = 16;
const SHORTEST_WAIT: Duration = Duration::from_secs(1);
const LONGEST_WAIT: Duration = Duration::from_secs(60);

/// How many jobs have failed since the last success, not counting earlier suspects.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Failed {
    #[default]
    None,
    One,
    Several,
}

#[derive(Debug, Default)]
pub(super) struct Suspects {
    /// Each with the time of its first failure, the oldest first.
    jobs: VecDeque<(JobId, Instant)>,
    failed: Failed,
}

impl Suspects {
    /// Counts a failure. If the job alone is to blame, returns how long it should wait: as
    /// long as it has been failing, so that its waits double. `job` is `None` for a failure
    /// that no handler reported.
    pub(super) fn blame(&mut self, job: Option<JobId>, now: Instant) -> Option<Duration> {
        let first_failure = job.and_then(|job| self.first_failure(job));
        match (self.failed, job, first_failure) {
            (Failed::None | Failed::One, _, Some(first)) => {
                return Some((now - first).clamp(SHORTEST_WAIT, LONGEST_WAIT));
            }
            (Failed::None, Some(job), None) => self.suspect(job, now),
            _ => self.failed = Failed::Several,
        }
        None
    }

    /// Notes a job that failed at `at`, here or in another process.
    pub(super) fn suspect(&mut self, job: JobId, at: Instant) {
        self.failed = self.failed.max(Failed::One);
        if self.first_failure(job).is_none() {
            if self.jobs.len() == MAX_SUSPECTS {
                self.jobs.pop_front();
            }
            self.jobs.push_back((job, at));
        }
    }

    /// Other processes have shown that there is an outage.
    pub(super) fn confirm_outage(&mut self) {
        self.failed = Failed::Several;
    }

    /// The dependency works. The suspects stay suspects.
    pub(super) fn end_outage(&mut self) {
        self.failed = Failed::None;
    }

    /// The job's run has got past the dependency.
    pub(super) fn clear(&mut self, job: JobId) {
        self.jobs.retain(|(suspect, _)| *suspect != job);
    }

    fn first_failure(&self, job: JobId) -> Option<Instant> {
        self.jobs.iter().find(|(suspect, _)| *suspect == job).map(|(_, at)| *at)
    }
}
