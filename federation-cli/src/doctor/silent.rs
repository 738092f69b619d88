//! Workers that have stopped reporting.

use federation_sdk::internal::{FleetSnapshot, ReportedWorker};

use super::{Check, Finding};
use crate::management::Client;

/// `clients` is `None` if the broker did not list them.
pub fn silent_workers(fleet: &FleetSnapshot, clients: Option<&[Client]>) -> Vec<Finding> {
    let finding = |worker: &ReportedWorker| {
        let (name, process) = (&worker.report.name, &worker.report.process);
        match clients.is_none_or(|clients| clients.iter().any(|client| client.is_of(process))) {
            true => Finding::new(
                Check::SilentWorker,
                name,
                "a worker has stopped reporting, and the broker may still keep jobs for it",
                "if its machine is gone, run `fedctl workers evict NAME`; if not, mend its way to Postgres",
            ),
            false => Finding::new(
                Check::LostWorker,
                name,
                "a worker was killed or has vanished, and the broker has taken its jobs back",
                "see why; `fedctl workers evict NAME` takes it off the list",
            ),
        }
    };
    fleet.workers.iter().filter(|worker| worker.is_silent()).map(finding).collect()
}
