//! The fleet's reports and pauses at one moment, summed up by queue.

use super::{FleetRecords, LastRun, Pause, ReportedWorker};
use crate::error::Error;

/// The workers that report, and the pauses that are in force.
#[derive(Debug, Clone, Default)]
#[allow(missing_docs)]
pub struct FleetSnapshot {
    pub workers: Vec<ReportedWorker>,
    pub pauses: Vec<Pause>,
    /// Those that were evicted, and have not reported since.
    pub evicted: Vec<ReportedWorker>,
}

/// What the reports say of one queue. Workers that are stopping or have lost the broker
/// count only for their jobs.
#[derive(Debug, Clone, Default)]
pub struct QueueSummary {
    /// The pause that binds it and lasts longest.
    pub pause: Option<Pause>,
    /// The workers that are neither holding nor paused by their own handle.
    pub active: u32,
    /// The workers that their own handle has paused.
    pub self_paused: u32,
    /// The workers that are holding.
    pub holding: u32,
    /// Why one of them is.
    pub hold_cause: Option<String>,
    /// The workers that have stopped reporting.
    pub silent: u32,
    /// Their slots.
    pub silent_slots: u32,
    /// The latest run of a plain job in any of the others.
    pub last_plain_run: Option<LastRun>,
    /// The jobs that the others are running.
    pub running: u32,
}

impl FleetRecords {
    /// The workers of `queues`, or all if that is empty, and every pause.
    pub async fn snapshot(&self, queues: &[&str]) -> Result<FleetSnapshot, Error> {
        let pauses = self.pauses().await?;
        let (evicted, workers) =
            self.workers(queues).await?.into_iter().partition(|it| it.closed_connections.is_some());
        Ok(FleetSnapshot { pauses, workers, evicted })
    }
}

impl FleetSnapshot {
    /// The pause that binds `queue` and lasts longest.
    pub fn pause(&self, queue: &str) -> Option<&Pause> {
        let binding = self.pauses.iter().filter(|pause| pause.binds(queue));
        binding.max_by_key(|pause| (pause.until.is_none(), pause.until, pause.age))
    }

    /// Sums up the reports on `queue`.
    pub fn summary(&self, queue: &str) -> QueueSummary {
        let mut summary = QueueSummary { pause: self.pause(queue).cloned(), ..<_>::default() };
        for worker in &self.workers {
            for report in worker.report.queues.iter().filter(|it| it.queue == queue) {
                if worker.is_silent() {
                    summary.silent += 1;
                    summary.silent_slots += report.slots as u32;
                    continue;
                }
                let runs =
                    summary.last_plain_run.take().into_iter().chain(report.last_plain_run.clone());
                summary.last_plain_run = runs.reduce(LastRun::merge);
                summary.running += report.jobs.len() as u32;
                if report.is_stopping || !report.is_connected {
                    continue;
                } else if report.is_self_paused {
                    summary.self_paused += 1;
                } else if let Some(cause) = &report.hold {
                    summary.holding += 1;
                    summary.hold_cause.get_or_insert_with(|| cause.clone());
                } else {
                    summary.active += 1;
                }
            }
        }
        summary
    }
}
