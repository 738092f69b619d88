//! The fleet's reports and pauses at one moment, summed up by queue.

use super::{FleetRecords, Pause, ReportedWorker};
use crate::error::Error;

/// The workers that report, and the pauses that are in force.
#[derive(Debug, Clone, Default)]
#[allow(missing_docs)]
pub struct FleetSnapshot {
    pub workers: Vec<ReportedWorker>,
    pub pauses: Vec<Pause>,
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
    /// The jobs that the others are running.
    pub running: u32,
}

impl FleetRecords {
    /// The workers of `queues`, or all if that is empty, and every pause.
    pub async fn snapshot(&self, queues: &[&str]) -> Result<FleetSnapshot, Error> {
        Ok(FleetSnapshot { pauses: self.pauses().await?, workers: self.workers(queues).await? })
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
                    continue;
                }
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
