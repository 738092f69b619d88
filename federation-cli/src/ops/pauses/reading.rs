//! Judges from one reading of the servers whether every worker obeys a pause.
//!
//! A worker that reports acknowledges the pause. The broker's live count shows whether other
//! consumers remain, and its management API, which lags, gives their names.

use std::{collections::BTreeSet, time::Duration};

use anyhow::Result;
use federation_sdk::internal::{FleetSnapshot, QueueReport, ReportedWorker, Scope};
use serde::Serialize;

use crate::{
    management::Client,
    ops::workers::{Worker, unreported},
    text::counted,
};

/// How long the management API takes to show that a connection has opened or closed.
pub(super) const API_LAG: Duration = Duration::from_secs(6);
/// How long a worker that has just connected takes to report.
const FIRST_REPORT: Duration = Duration::from_secs(2);

#[derive(Debug, Default, Serialize)]
pub struct Obedience {
    /// How many processes have acknowledged the pause.
    pub obeyed: usize,
    /// The jobs that they are still running.
    pub running: usize,
    /// The workers that may go on starting jobs.
    pub disobeying: Vec<Worker>,
    /// Why there may be consumers that are not named.
    pub doubt: Option<String>,
    /// Why workers that neither report nor consume at the moment could not be looked for.
    pub management_error: Option<String>,
}

impl Obedience {
    pub fn is_complete(&self) -> bool {
        self.disobeying.is_empty() && self.doubt.is_none()
    }
}

/// What the servers say at one moment.
pub(super) struct Reading<'a> {
    pub scope: &'a Scope,
    pub fleet: FleetSnapshot,
    /// The live count on the paused queues.
    pub consumers: Result<u32>,
    pub clients: Result<Vec<Client>>,
    /// Whether `clients` may still lack a connection that was open before the pause.
    pub is_lagging: bool,
}

impl Reading<'_> {
    fn covers(&self, queue: &str) -> bool {
        match self.scope {
            Scope::All => self.fleet.pause(queue).is_some(),
            Scope::Queues(queues) => queues.iter().any(|it| it.as_str() == queue),
        }
    }

    fn covered<'w>(&self, worker: &'w ReportedWorker) -> impl Iterator<Item = &'w QueueReport> {
        worker.report.queues.iter().filter(|report| self.covers(&report.queue))
    }

    /// The processes that work on a paused queue, leaving out those that have died.
    fn reporting(&self) -> impl Iterator<Item = &ReportedWorker> {
        let is_gone = |worker: &ReportedWorker| match &self.clients {
            Ok(clients) => {
                worker.silence >= API_LAG
                    && !clients.iter().any(|it| it.is_of(&worker.report.process))
            }
            Err(_) => worker.is_silent() && matches!(self.consumers, Ok(0)),
        };
        let workers = self.fleet.workers.iter();
        workers.filter(move |worker| self.covered(worker).next().is_some() && !is_gone(worker))
    }

    /// The word of a silent worker with jobs does not count, since nobody would see them end.
    fn obeys(&self, worker: &ReportedWorker) -> bool {
        self.covered(worker).all(|report| {
            let mut pauses = self.fleet.pauses.iter().filter(|pause| pause.binds(&report.queue));
            pauses.any(|pause| report.obeyed_pauses.contains(&pause.id))
                && (report.jobs.is_empty() || !worker.is_silent())
        })
    }

    fn clients(&self) -> &[Client] {
        self.clients.as_deref().unwrap_or_default()
    }

    fn unreported(&self) -> Vec<Worker> {
        let mut workers = unreported(&self.fleet, self.clients());
        workers.retain(|worker| worker.queues.iter().any(|queue| self.covers(queue)));
        workers
    }

    fn running(&self) -> usize {
        let obeying = self.reporting().filter(|worker| self.obeys(worker));
        obeying.flat_map(|worker| self.covered(worker)).map(|report| report.jobs.len()).sum()
    }

    /// The live consumers that nothing explains. A quorum queue counts the consumer of a worker
    /// that has obeyed until its job ends.
    fn unnamed(&self) -> u32 {
        let late =
            self.reporting().filter(|it| !self.obeys(it)).map(|it| it.report.process.clone());
        let ids: BTreeSet<_> = late.chain(self.unreported().into_iter().map(|it| it.id)).collect();
        let named = self.clients().iter().filter(|client| ids.contains(client.id()));
        let named = named.flat_map(|client| &client.queues).filter(|(queue, _)| self.covers(queue));
        let live = self.consumers.as_ref().map_or(0, |count| *count);
        let named: u32 = named.map(|(_, consumers)| consumers).sum();
        live.saturating_sub(named).saturating_sub(self.running() as u32)
    }

    /// The count of running jobs is up to a second old, so it could hide a consumer that the
    /// management API does not list yet.
    fn awaits_names(&self) -> bool {
        self.clients.is_ok() && self.is_lagging && !matches!(self.consumers, Ok(0))
    }

    pub(super) fn obedience(&self) -> Obedience {
        let (obeying, late): (Vec<_>, Vec<_>) = self.reporting().partition(|it| self.obeys(it));
        let late = late.into_iter().map(|worker| Worker::reported(worker, &self.fleet));
        let doubt = match (&self.consumers, self.unnamed()) {
            (Err(error), _) => {
                Some(format!("the broker's consumers could not be counted: {error:#}"))
            }
            (Ok(_), 0) if self.awaits_names() => {
                Some("the management API has yet to list some connections".into())
            }
            (Ok(_), 0) => None,
            (Ok(_), unnamed) => Some(format!(
                "the broker has {} that its management API did not name",
                counted(unnamed, "consumer")
            )),
        };
        Obedience {
            obeyed: obeying.len(),
            running: self.running(),
            disobeying: late.chain(self.unreported()).collect(),
            doubt,
            management_error: self.clients.as_ref().err().map(|error| format!("{error:#}")),
        }
    }

    /// Whether more waiting would change nothing, after `waited` without full obedience.
    pub(super) fn is_final(&self, waited: Duration) -> bool {
        let may_yet_obey = self.reporting().any(|it| !it.is_silent() && !self.obeys(it));
        let may_yet_be_named = self.awaits_names() || self.clients.is_ok() && self.unnamed() > 0;
        // With no consumer left, a connection that the API lists may have just closed.
        let least = if matches!(self.consumers, Ok(0)) { API_LAG } else { FIRST_REPORT };
        !may_yet_obey && !may_yet_be_named && waited >= least
    }
}
