//! One snapshot of each dead-letter queue, for all viewers. A pass locks and reorders its
//! queue, so a new one is taken only while somebody looks, and when the queue has changed.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use federation_sdk::{
    Config, Domain, Error, ErrorKind,
    internal::{Counter, Depth, Management},
};
use parking_lot::Mutex;
use tokio::{
    sync::{Mutex as AsyncMutex, OwnedMutexGuard, watch},
    time::timeout,
};

use super::Snapshot;
use crate::{
    doctor::drops_browsed_jobs, management::LiveTopology, ops::conditions::OPTIONAL_TIMEOUT,
};

/// How often a queue that is being looked at is counted.
const COUNT_INTERVAL: Duration = Duration::from_secs(2);
/// A pass that nobody asked for ends after this long. Other clients wait 30 s for their turn.
const LONGEST_PASS: Duration = Duration::from_secs(15);
/// A changed queue is read again after this long, or after 20 times the last pass.
const SHORTEST_GAP: Duration = Duration::from_secs(5);
/// A queue of the same length is read again after this long, since changes can cancel out.
const LONGEST_GAP: Duration = Duration::from_secs(300);

/// What is known of one dead-letter queue.
#[derive(Clone, Default)]
pub struct View {
    pub snapshot: Option<Arc<Snapshot>>,
    pub is_reading: bool,
    /// Why the snapshot is missing or may be out of date.
    pub error: Option<String>,
    /// The broker has no such queue.
    pub is_missing: bool,
}

/// Clones share their snapshots.
#[derive(Clone)]
pub struct Snapshots(Arc<Shared>);

struct Shared {
    config: Config,
    counter: AsyncMutex<Option<Counter>>,
    queues: Mutex<HashMap<Domain, Arc<Dlq>>>,
}

#[derive(Default)]
struct Dlq {
    view: watch::Sender<View>,
    /// Holds the time of the last check, and is locked during one.
    checked: Arc<AsyncMutex<Option<Instant>>>,
    /// This process's passes take turns here, in order and with no deadline.
    turn: Arc<AsyncMutex<()>>,
    /// Whether its delivery limit was too low when the management API last answered.
    drops_jobs: AtomicBool,
}

impl Snapshots {
    pub fn new(config: &Config) -> Self {
        let (counter, queues) = <_>::default();
        Self(Arc::new(Shared { config: config.clone(), counter, queues }))
    }

    fn dlq(&self, domain: &Domain) -> Arc<Dlq> {
        let mut queues = self.0.queues.lock();
        if !queues.contains_key(domain) {
            // Any name can be asked for, so those that led to nothing are forgotten.
            queues.retain(|_, it| Arc::strong_count(it) > 1 || it.view.borrow().snapshot.is_some());
        }
        queues.entry(domain.clone()).or_default().clone()
    }

    /// The latest snapshot, at once. If a new one is due, it is taken in the background.
    pub fn view(&self, domain: &Domain) -> View {
        let dlq = self.dlq(domain);
        let view = dlq.view.borrow().clone();
        if let Ok(mut checked) = dlq.checked.clone().try_lock_owned()
            && checked.is_none_or(|at| at.elapsed() >= COUNT_INTERVAL)
        {
            let (this, domain) = (self.clone(), domain.clone());
            tokio::spawn(async move {
                if let Err(error) = this.check(&domain, &dlq).await {
                    dlq.fail(&error);
                }
                *checked = Some(Instant::now());
            });
        }
        view
    }

    /// As [`view`](Self::view), but waits up to `patience` for the queue's first snapshot.
    pub async fn first_view(&self, domain: &Domain, patience: Duration) -> View {
        let dlq = self.dlq(domain);
        let mut views = dlq.view.subscribe();
        self.view(domain);
        let settled = views.wait_for(|view| view.snapshot.is_some() || view.error.is_some());
        _ = timeout(patience, settled).await;
        dlq.view.borrow().clone()
    }

    /// Waits up to `patience` until the queue has been counted, and read again if that was due.
    pub async fn bring_up_to_date(&self, domain: &Domain, patience: Duration) {
        let dlq = self.dlq(domain);
        self.view(domain);
        _ = timeout(patience, dlq.checked.lock()).await;
    }

    /// Has the queue read again in the background, after this process has changed it.
    pub(super) fn read_soon(&self, domain: &Domain) {
        let (this, domain, asked) = (self.clone(), domain.clone(), Instant::now());
        tokio::spawn(async move {
            let dlq = this.dlq(&domain);
            if let Err(error) = this.read(&domain, &dlq, LONGEST_PASS, |it| it.began >= asked).await
            {
                dlq.fail(&error);
            }
        });
    }

    /// Every snapshot that there is. It takes none.
    pub fn all(&self) -> Vec<(Domain, Arc<Snapshot>)> {
        let queues = self.0.queues.lock();
        let latest = |dlq: &Dlq| dlq.view.borrow().snapshot.clone();
        queues.iter().filter_map(|(domain, dlq)| Some((domain.clone(), latest(dlq)?))).collect()
    }

    /// Reads the whole queue now, however long that takes. Callers that wait together share
    /// one pass, and it goes on if they leave.
    pub async fn read_all(&self, domain: &Domain) -> Result<Arc<Snapshot>> {
        let (this, domain, asked) = (self.clone(), domain.clone(), Instant::now());
        let reading = tokio::spawn(async move {
            let dlq = this.dlq(&domain);
            let is_enough = |it: &Snapshot| it.began >= asked && it.is_complete();
            let read = this.read(&domain, &dlq, Duration::MAX, is_enough).await;
            read.inspect_err(|error| dlq.fail(error))
        });
        reading.await?
    }

    /// Keeps this process's other passes off the queue.
    pub(super) async fn turn(&self, domain: &Domain) -> Result<OwnedMutexGuard<()>> {
        let dlq = self.dlq(domain);
        let turn = dlq.turn.clone().lock_owned().await;
        self.ensure_passes_are_safe(domain, &dlq).await.map(|()| turn)
    }

    async fn check(&self, domain: &Domain, dlq: &Dlq) -> Result<()> {
        let (asked, last) = (Instant::now(), dlq.view.borrow().snapshot.clone());
        if let Some(last) = last {
            let length = self.ready_jobs(&domain.dlq()).await?;
            let gap = match length {
                Some(0) if last.total == 0 => Duration::MAX,
                Some(length) if length != last.total => SHORTEST_GAP.max(20 * last.took),
                _ => LONGEST_GAP.max(200 * last.took),
            };
            if last.began.elapsed() < gap {
                dlq.view.send_modify(|view| view.error = None);
                return Ok(());
            }
        }
        self.read(domain, dlq, LONGEST_PASS, |it| it.began >= asked).await.map(drop)
    }

    async fn read(
        &self,
        domain: &Domain,
        dlq: &Dlq,
        patience: Duration,
        is_enough: impl Fn(&Snapshot) -> bool,
    ) -> Result<Arc<Snapshot>> {
        let _turn = dlq.turn.lock().await;
        let last = dlq.view.borrow().snapshot.clone();
        if let Some(last) = last.as_ref().filter(|last| is_enough(last)) {
            return Ok(last.clone());
        }
        self.ensure_passes_are_safe(domain, dlq).await?;
        dlq.view.send_modify(|view| view.is_reading = true);
        let taken = Snapshot::take(&self.0.config, domain, last.as_deref(), patience).await;
        dlq.view.send_modify(|view| view.is_reading = false);
        let snapshot = Arc::new(taken?);
        dlq.view.send_replace(View { snapshot: Some(snapshot.clone()), ..View::default() });
        Ok(snapshot)
    }

    /// Counts any queue. `None` if it is slow to answer, and 0 if it does not exist.
    pub(super) async fn ready_jobs(&self, queue: &str) -> Result<Option<usize>> {
        let mut kept = self.0.counter.lock().await;
        // A connection that fails is not put back.
        let counter = match kept.take() {
            Some(counter) => counter,
            None => Counter::connect(&self.0.config).await?,
        };
        let depth = counter.depth(queue).await?;
        *kept = Some(counter);
        Ok(match depth {
            Depth::Counted { ready, .. } => Some(ready as usize),
            Depth::Missing => Some(0),
            Depth::Unknown => None,
        })
    }

    /// Each pass counts as a delivery of the jobs that it puts back, and a dashboard makes
    /// many. If the management API has never answered, the shipped topology is assumed.
    async fn ensure_passes_are_safe(&self, domain: &Domain, dlq: &Dlq) -> Result<()> {
        if let Ok(api) = Management::new(&self.0.config)
            && let Ok(live) = LiveTopology::fetch(&api.with_timeout(OPTIONAL_TIMEOUT)).await
        {
            dlq.drops_jobs.store(drops_browsed_jobs(&live, &domain.dlq()), Relaxed);
        }
        ensure!(
            !dlq.drops_jobs.load(Relaxed),
            "the dashboard leaves {} alone, because its delivery limit drops jobs that are \
             looked at too often: `fedctl doctor` has the remedy",
            domain.dlq()
        );
        Ok(())
    }
}

impl Dlq {
    fn fail(&self, error: &anyhow::Error) {
        let kind = error.downcast_ref().map(Error::kind);
        self.view.send_modify(|view| {
            view.error = Some(format!("{error:#}"));
            view.is_missing = kind == Some(ErrorKind::Topology);
        });
    }
}
