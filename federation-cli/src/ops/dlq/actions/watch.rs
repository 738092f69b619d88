//! Finds out how the jobs of a replay ended.
//!
//! The ledger says so exactly for its jobs. Nothing records a plain job's success, so that
//! is inferred: no queue that could hold the job has any left, and it is not dead again.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use federation_sdk::{
    JobState,
    internal::{FleetRecords, Management, job_standings},
};
use tokio::time::sleep;

use super::{Action, status::Phase, targets::Fate};
use crate::{
    management::Load,
    ops::{
        conditions::OPTIONAL_TIMEOUT,
        dlq::snapshot::{Entry, Snapshot},
    },
};

/// How many jobs one statement asks about.
const CHUNK: usize = 2000;
const SHORTEST_POLL: Duration = Duration::from_millis(250);
const LONGEST_POLL: Duration = Duration::from_secs(15);
const BROKER_POLL: Duration = Duration::from_secs(1);
/// The broker's count of running jobs lags by up to 10 s.
const QUIET_TIME: Duration = Duration::from_secs(12);
/// The watch ends when no job has ended for this long.
const PATIENCE: Duration = Duration::from_secs(24 * 3600);

/// Since when the queues have been seen empty, and how many jobs had been sent by then.
type Quiet = Option<(Instant, usize)>;

impl Action {
    /// Returns once no more jobs will be sent, and all that were have ended.
    pub(super) async fn watch(&self) {
        let records = FleetRecords::optional(&self.config).ok().flatten();
        let (mut quiet, mut seen, mut changed) = (None, (0, 0), Instant::now());
        loop {
            let began = Instant::now();
            let ledger = self.ask_ledger(records.as_ref()).await;
            let pause = (10 * began.elapsed()).max(changed.elapsed() / 20);
            let broker = self.ask_broker(&mut quiet).await;
            let shortest = {
                let mut state = self.state.lock();
                state.watch_error = ledger.and(broker).err().map(|error| format!("{error:#}"));
                let counts = state.targets.counts();
                if seen != (counts.sent, counts.pending) {
                    (seen, changed) = ((counts.sent, counts.pending), Instant::now());
                } else if changed.elapsed() > PATIENCE {
                    return self.stop.cancel();
                }
                if state.phase == Phase::Watching && counts.pending == 0 {
                    return;
                }
                if state.targets.count(Fate::InBroker) > 0 { BROKER_POLL } else { SHORTEST_POLL }
            };
            sleep(if quiet.is_some() { shortest } else { pause.clamp(shortest, LONGEST_POLL) })
                .await;
        }
    }

    async fn ask_ledger(&self, records: Option<&FleetRecords>) -> Result<()> {
        let Some(records) = records else { return Ok(()) };
        let pending = self.state.lock().targets.with(Fate::InLedger);
        for chunk in pending.chunks(CHUNK) {
            let jobs: Vec<_> = {
                let targets = &self.state.lock().targets;
                let jobs = chunk.iter().map(|at| targets.get(*at));
                jobs.map(|job| (job.batch.clone().unwrap_or_default(), job.death.id)).collect()
            };
            let jobs: Vec<_> = jobs.iter().map(|(batch, id)| (batch.as_str(), *id)).collect();
            let standings = job_standings(records, &jobs).await?;
            let targets = &mut self.state.lock().targets;
            for (at, standing) in chunk.iter().zip(standings) {
                let fate = match standing.state {
                    Some(JobState::Done) => Fate::Succeeded,
                    Some(JobState::Cancelled) => Fate::Cancelled,
                    None | Some(JobState::Sent) => Fate::InBroker,
                    // A row shows its earlier death until the replay has restarted it.
                    Some(JobState::Dead)
                        if standing.ended_ago < Some(targets.get(*at).taken_at.elapsed()) =>
                    {
                        Fate::DiedAgain
                    }
                    Some(_) => continue,
                };
                targets.set(*at, fate);
            }
        }
        Ok(())
    }

    async fn ask_broker(&self, quiet: &mut Quiet) -> Result<()> {
        let was_quiet = quiet.take();
        let (phase, pending, sent) = {
            let state = self.state.lock();
            (state.phase, state.targets.count(Fate::InBroker), state.targets.counts().sent)
        };
        if pending == 0 {
            return Ok(());
        }
        if let Some(snapshot) = self.snapshots.view(&self.order.domain).snapshot {
            self.find_deaths(&snapshot);
        }
        if !matches!(phase, Phase::Trying | Phase::Watching) || !self.are_queues_empty().await? {
            return Ok(());
        }
        let since = was_quiet.filter(|(_, then)| *then == sent).map_or(Instant::now(), |it| it.0);
        if since.elapsed() < QUIET_TIME {
            *quiet = Some((since, sent));
            return Ok(());
        }
        let snapshot = self.snapshots.read_all(&self.order.domain).await?;
        self.find_deaths(&snapshot);
        let targets = &mut self.state.lock().targets;
        if targets.counts().sent == sent {
            targets.set_all(Fate::InBroker, Fate::Inferred);
        }
        Ok(())
    }

    fn find_deaths(&self, snapshot: &Snapshot) {
        let targets = &mut self.state.lock().targets;
        for at in targets.with(Fate::InBroker) {
            let job = targets.get(at);
            let is_new = |it: &Entry| it.death != job.death && it.since > self.order.version;
            if snapshot.began > job.taken_at && snapshot.of_job(job.death.id).iter().any(is_new) {
                targets.set(at, Fate::DiedAgain);
            }
        }
    }

    /// Whether no job is ready, running or waiting for a retry where the jobs were sent.
    async fn are_queues_empty(&self) -> Result<bool> {
        let (work, waits) =
            (self.state.lock().targets.queues.clone(), self.order.domain.wait_queues());
        for queue in work.iter().chain(&waits) {
            if self.snapshots.ready_jobs(queue).await? != Some(0) {
                return Ok(false);
            }
        }
        let api = Management::new(&self.config)?.with_timeout(OPTIONAL_TIMEOUT);
        let loads = Load::fetch(&api).await.context("cannot see whether plain jobs still run")?;
        Ok(work.iter().all(|queue| loads.get(queue).is_some_and(|it| it.running == Some(0)))
            && waits.iter().flat_map(|queue| loads.get(queue)?.overdue).all(|jobs| jobs == 0))
    }
}
