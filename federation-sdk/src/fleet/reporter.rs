//! The task that reports a process and passes on its orders, about once a second. All the
//! process's workers that have one database share it.

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use secrecy::{ExposeSecret, SecretString};
use tokio::{
    sync::Notify,
    time::{Instant, MissedTickBehavior, interval, sleep, timeout},
};
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use super::{
    Participant,
    exchange::{self, Orders, promptly},
    outages::Outages,
    report::ProcessReport,
    roster,
};
use crate::{error::Error, postgres::Database, process::identity, runtime};

const REPORT_EVERY: Duration = Duration::from_secs(1);
/// The least time between two reports, however much news there is.
const SHORTEST_GAP: Duration = Duration::from_millis(20);
const SWEEP_EVERY: Duration = Duration::from_secs(60);
/// How long a process that is ending waits for its row to be deleted.
const LEAVE_TIMEOUT: Duration = Duration::from_secs(2);

/// The reporters that have participants.
static REPORTERS: Mutex<Vec<Arc<Reporter>>> = Mutex::new(Vec::new());

struct Reporter {
    /// The key of the process's row.
    id: Uuid,
    url: SecretString,
    database: Database,
    /// Once this is empty, it stays empty.
    participants: Mutex<Vec<Arc<dyn Participant>>>,
    last_orders: Mutex<Orders>,
    wake: Arc<Notify>,
    ended: CancellationToken,
}

/// A worker's participants in a reporter. Dropping it removes them.
pub(super) struct Enrolment {
    reporter: Arc<Reporter>,
    participants: Vec<Arc<dyn Participant>>,
}

/// Adds `participants` to the process's reporter for `url`, which is started if there is none.
pub(super) fn enrol(
    url: &SecretString,
    participants: Vec<Arc<dyn Participant>>,
) -> Result<Enrolment, Error> {
    let mut reporters = REPORTERS.lock();
    let running = reporters.iter().find(|it| it.url.expose_secret() == url.expose_secret());
    let is_new = running.is_none();
    let reporter = running.cloned().map_or_else(|| Reporter::new(url).map(Arc::new), Ok)?;
    for participant in &participants {
        participant.holds().set_reporter(&reporter.wake);
        participant.obey(reporter.last_orders.lock().pauses(participant.queue()));
        reporter.participants.lock().push(participant.clone());
    }
    if is_new {
        reporters.push(reporter.clone());
        runtime::handle().spawn(Rounds::new(reporter.clone()).run());
    }
    reporter.wake.notify_one();
    Ok(Enrolment { reporter, participants })
}

impl Enrolment {
    pub(super) async fn leave(self) {
        let reporter = self.reporter.clone();
        drop(self);
        if reporter.participants.lock().is_empty() {
            // A row that stays is shown as silent, and swept in time.
            let _ = timeout(LEAVE_TIMEOUT, reporter.ended.cancelled()).await;
        }
    }
}

impl Drop for Enrolment {
    fn drop(&mut self) {
        let mut reporters = REPORTERS.lock();
        let mut participants = self.reporter.participants.lock();
        participants.retain(|it| !contains(&self.participants, it));
        if participants.is_empty() {
            reporters.retain(|it| !Arc::ptr_eq(it, &self.reporter));
        }
        self.reporter.wake.notify_one();
    }
}

fn contains(list: &[Arc<dyn Participant>], participant: &Arc<dyn Participant>) -> bool {
    list.iter().any(|it| Arc::ptr_eq(it, participant))
}

impl Reporter {
    fn new(url: &SecretString) -> Result<Self, Error> {
        let (participants, last_orders, wake, ended) = <_>::default();
        let (id, url, database) = (Uuid::new_v4(), url.clone(), Database::shared(url)?);
        Ok(Self { id, url, database, participants, last_orders, wake, ended })
    }

    fn outages<'a>(&'a self, participant: &'a dyn Participant) -> Outages<'a> {
        let (queue, holds) = (participant.queue(), participant.holds());
        Outages { database: &self.database, worker: self.id, queue, holds }
    }
}

/// What the reporter's task keeps from one round to the next.
struct Rounds {
    reporter: Arc<Reporter>,
    /// The participants in the last report that was stored.
    stored: Vec<Arc<dyn Participant>>,
    /// Whether a statement has succeeded, which shows that the schema is up to date.
    is_migrated: bool,
    is_failing: bool,
    next_sweep: Instant,
    /// How many workers of each queue were silent at the last sweep.
    silent: HashMap<String, u32>,
}

impl Rounds {
    fn new(reporter: Arc<Reporter>) -> Self {
        let (stored, is_migrated, is_failing, silent) = <_>::default();
        Self { reporter, stored, is_migrated, is_failing, next_sweep: Instant::now(), silent }
    }

    async fn run(mut self) {
        let reporter = self.reporter.clone();
        let _ended = reporter.ended.clone().drop_guard();
        let mut ticks = interval(REPORT_EVERY);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                _ = ticks.tick() => {}
                () = reporter.wake.notified() => {}
            }
            let participants = reporter.participants.lock().clone();
            if participants.is_empty() {
                break;
            }
            let result = self.round(participants).await;
            self.log(result);
            sleep(SHORTEST_GAP).await;
        }
        self.stored.clear();
        if self.is_migrated
            && let Err(error) = promptly(roster::remove(&reporter.database, reporter.id)).await
        {
            tracing::debug!(%error, "cannot leave the list of workers");
        }
    }

    /// Each step is tried even if another has failed, and the first error is returned.
    async fn round(&mut self, participants: Vec<Arc<dyn Participant>>) -> Result<(), Error> {
        let reporter = self.reporter.clone();
        let mut shared = Ok(());
        for participant in participants.iter().filter(|_| self.is_migrated) {
            if shared.is_ok() {
                shared = reporter.outages(&**participant).send_news().await;
            }
        }
        let (orders, reported) = self.exchange(&participants).await;
        if let Some(orders) = &orders {
            self.pass_on_pauses(&participants, orders, reported.is_ok());
            for participant in &participants {
                let outage = orders.outage(participant.queue());
                shared = shared.and(reporter.outages(&**participant).follow(outage.as_ref()).await);
            }
        }
        let is_attached = orders.is_some() && shared.is_ok();
        for participant in &participants {
            participant.holds().update(|state, now| state.set_attached(is_attached, now));
        }
        if let Some(orders) = orders {
            *reporter.last_orders.lock() = orders;
        }
        reported?;
        let swept = self.sweep().await;
        for participant in &participants {
            participant.reported(self.silent.get(participant.queue().as_str()).map_or(0, |n| *n));
        }
        self.stored = participants;
        shared.and(swept)
    }

    /// Returns the orders, if they could be read, and whether the report was stored.
    async fn exchange(
        &mut self,
        participants: &[Arc<dyn Participant>],
    ) -> (Option<Orders>, Result<(), Error>) {
        let Reporter { database, id, .. } = &*self.reporter;
        let report = ProcessReport {
            process: identity::PROCESS_ID.to_string(),
            name: identity::PROCESS.clone(),
            host: identity::host_name(),
            version: env!("CARGO_PKG_VERSION").into(),
            queues: participants.iter().map(|it| it.report()).collect(),
        };
        let reporting = exchange::report_and_read(database, *id, &report);
        // The first statement may have to migrate, so only the pool's own deadlines apply to it.
        let answer = if self.is_migrated { promptly(reporting).await } else { reporting.await };
        let (orders, reported) = match answer {
            Ok(orders) => (Some(orders), Ok(())),
            Err(error) => (promptly(exchange::read(database, *id, &report)).await.ok(), Err(error)),
        };
        self.is_migrated |= orders.is_some();
        (orders, reported)
    }

    /// A new participant starts only on orders that were read after its report was stored. So
    /// either it sees a pause, or `fedctl pause` sees it and waits for it.
    fn pass_on_pauses(
        &self,
        participants: &[Arc<dyn Participant>],
        orders: &Orders,
        is_stored: bool,
    ) {
        for participant in participants {
            let has_changed = participant.obey(orders.pauses(participant.queue()));
            let is_new = is_stored && !contains(&self.stored, participant);
            if !is_new {
                participant.start();
            }
            if has_changed || is_new {
                self.reporter.wake.notify_one();
            }
        }
    }

    async fn sweep(&mut self) -> Result<(), Error> {
        if self.next_sweep <= Instant::now() {
            self.next_sweep = Instant::now() + SWEEP_EVERY;
            self.silent = promptly(roster::sweep(&self.reporter.database)).await?;
        }
        Ok(())
    }

    fn log(&mut self, result: Result<(), Error>) {
        match (std::mem::replace(&mut self.is_failing, result.is_err()), result) {
            (false, Err(error)) => tracing::warn!(%error, "cannot report to the fleet"),
            (true, Ok(())) => tracing::info!("reporting to the fleet again"),
            _ => {}
        }
    }
}
