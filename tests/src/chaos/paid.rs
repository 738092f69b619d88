//! The jobs of a chaos run that make paid calls, and the operator who steers their batches.

use std::{
    collections::HashMap,
    thread::JoinHandle,
    time::{Duration, SystemTime},
};

use federation_sdk::{Batch, JobId};
use tokio::{sync::oneshot, time::sleep};
use uuid::Uuid;

use super::persist::{Urls, persist};
use crate::{Act, Call, PRICE, Provider, Site};

pub(super) const LIMIT: &str = "llm";
/// Fewer than the fleet's slots, so that the limit binds.
pub(super) const AT_ONCE: usize = 6;
pub(super) const CALL_TIME: Duration = Duration::from_millis(4);
/// The name of the batch that reruns the first.
pub(super) const RERUN: &str = "rerun";
const STEPS: usize = 3;

/// Between two of its steps, some jobs fail once, sleep, wait for a signal or time out of a wait.
pub(super) fn job(random: &mut fastrand::Rng, provider: &Provider) -> Act {
    let step = |name| Call { estimate: Some(PRICE), ..provider.call(name).under(LIMIT, 1) }.into();
    let mut acts: Vec<Act> = (1..=STEPS).map(step).collect();
    let between = match random.u8(..100) {
        0..10 => Act::FailOnce,
        10..14 => Act::Nap(100),
        14..18 => Act::WaitFor { signal: "never".into(), timeout: Some(100) },
        18..24 => Act::wait_for("review"),
        _ => Act::Succeed,
    };
    acts.insert(random.usize(1..=STEPS), between);
    Act::All(acts)
}

pub(super) fn batch_name(slice: usize) -> String {
    format!("paid-{slice}")
}

/// It covers half of the batch's calls.
pub(super) fn first_budget(jobs: usize) -> f64 {
    (jobs * STEPS).div_ceil(2) as f64 / (1.0 / PRICE).round()
}

/// What the operator did, each from just before the request.
#[derive(Default)]
pub struct Rulings {
    /// For each batch, when its budget was raised, and how many calls the old one covered.
    pub raises: HashMap<String, (SystemTime, usize)>,
    pub signals: HashMap<JobId, SystemTime>,
}

/// Raises the budget of each batch that has stopped at it, and answers each review.
pub(super) struct Steward(oneshot::Sender<()>, JoinHandle<Rulings>);

impl Steward {
    /// It has a thread of its own, because booting a broker blocks the run's.
    pub(super) fn start(site: &Site, urls: Urls) -> Self {
        let ((stop, stopped), config) = (oneshot::channel(), site.config());
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let steering = async move || {
            let mut rulings = Rulings::default();
            tokio::select! {
                _ = stopped => {}
                () = steer(&config, &urls, &mut rulings) => {}
            }
            rulings
        };
        Self(stop, std::thread::spawn(move || runtime.block_on(steering())))
    }

    pub(super) fn stop(self) -> Rulings {
        drop(self.0);
        self.1.join().unwrap()
    }
}

async fn steer(config: &federation_sdk::Config, urls: &Urls, rulings: &mut Rulings) {
    let mut connection = None;
    loop {
        sleep(Duration::from_secs(1)).await;
        let stopped = "SELECT name, (budget / $1::numeric)::bigint FROM federation.batches WHERE paused = 'budget'";
        let find = || sqlx::query_as::<_, (String, i64)>(stopped).bind(PRICE);
        for (name, calls) in
            persist(urls, &mut connection, async |it| find().fetch_all(it).await).await
        {
            rulings.raises.entry(name.clone()).or_insert((SystemTime::now(), calls as usize));
            // One that fails is found again.
            _ = Batch::new(config, &name).unwrap().with_budget(1e6).resume().await;
        }
        let waiting = "SELECT j.id, b.name FROM federation.jobs j JOIN federation.batches b ON b.id = batch_id
                       WHERE state = 'scheduled' AND waits_for = 'signal' AND not_before > now() + interval '1 h'";
        let find = || sqlx::query_as::<_, (Uuid, String)>(waiting);
        for (id, batch) in
            persist(urls, &mut connection, async |it| find().fetch_all(it).await).await
        {
            rulings.signals.entry(JobId::from_bytes(id.into_bytes())).or_insert(SystemTime::now());
            let signal = || {
                sqlx::query("SELECT federation.signal($1, 'review', 'true', $2)")
                    .bind(id)
                    .bind(&batch)
            };
            persist(urls, &mut connection, async |it| signal().execute(it).await).await;
        }
    }
}
