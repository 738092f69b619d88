//! The jobs of a chaos run, and the producer that hands them in, a slice at a time.

use std::{
    collections::{HashMap, HashSet},
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    time::{Duration, Instant, SystemTime},
};

use federation_sdk::{
    Batch, EnqueueOptions, Job, JobId, Jobs, Priority, PublishError, PublishOptions, Publisher,
};
use futures_util::{StreamExt, stream};
use serde::{Deserialize, Serialize};
use sqlx::{Connection, PgConnection};
use tokio::{sync::watch, time::sleep};

use super::{
    PATIENCE, Workload, paid,
    persist::{RETRY, Urls, persist},
};
use crate::{Act, Provider, Site, until_within};

/// The queue of the jobs that make joins.
pub(super) const SPLITS: &str = "drill.splits";
pub(super) const CHILDREN: usize = 5;
/// How many tracked jobs are enqueued in one transaction.
const TRANSACTION: usize = 20;
/// So many jobs are enqueued, so that this many can be cancelled while they run, within this time.
const URGENT_JOBS: usize = 140;
const RUNNING_CANCELS: usize = 20;
const CANCELLING_TIME: Duration = Duration::from_secs(5);

#[derive(Serialize, Deserialize)]
#[serde(transparent)]
struct Split(Act);

impl Job for Split {
    const QUEUE: &'static str = SPLITS;
}

/// Jobs for the ledger.
#[derive(Default)]
struct Records {
    simple: Vec<Act>,
    joins: Vec<Act>,
}

impl Records {
    fn random(random: &mut fastrand::Rng, jobs: usize) -> Self {
        // Half of the jobs belong to joins, each of which has a parent and a last step too.
        let joins: Vec<_> = (0..jobs / 2 / (CHILDREN + 2)).map(|_| join(random)).collect();
        let simple = (joins.len() * (CHILDREN + 2)..jobs).map(|_| act(random, 100)).collect();
        Self { simple, joins }
    }

    /// The arguments that enqueue them, shuffled. `options` gets a job's kind and number.
    fn arguments(
        self,
        random: &mut fastrand::Rng,
        options: impl Fn(&'static str, usize) -> EnqueueOptions,
    ) -> Vec<String> {
        let simple = self.simple.iter().zip(0..);
        let simple = simple.map(|(it, at)| Jobs::enqueue_argument(it, options("simple", at)));
        let joins = self.joins.into_iter().zip(0..);
        let joins = joins.map(|(it, at)| Jobs::enqueue_argument(&Split(it), options("join", at)));
        let mut arguments: Vec<_> = simple.chain(joins).map(Result::unwrap).collect();
        random.shuffle(&mut arguments);
        arguments
    }
}

/// The jobs that are handed in between two faults.
pub(super) struct Slice {
    plain: Vec<Act>,
    tracked: Records,
    batch: Records,
    /// A batch of its own, with a budget.
    paid: Vec<Act>,
    /// For each transaction of tracked jobs, which of its jobs is cancelled just after it.
    cancels: fastrand::Rng,
}

/// What the producer was told has been accepted.
#[derive(Default)]
pub(super) struct Receipts {
    /// Plain and tracked jobs.
    pub confirmed: HashSet<JobId>,
    /// How many records each batch has.
    pub batches: HashMap<String, usize>,
    /// When each cancel of a tracked job had returned.
    pub cancels: HashMap<JobId, SystemTime>,
    /// How many publishes may have doubled a job.
    pub unsure: usize,
}

/// The endings below `kinds` in a hundred. Those below 90 succeed in the end.
fn act(random: &mut fastrand::Rng, kinds: u8) -> Act {
    let ending = match random.u8(0..kinds) {
        0..76 => Act::Succeed,
        76..86 => Act::FailOnce,
        86..90 => Act::Snooze { times: 1, wait: 100 },
        90..98 => Act::Reject("the drill rejects it".into()),
        _ => Act::Panic,
    };
    // Workers spend most of their time in the handler, so that is where a kill finds them.
    Act::All(vec![Act::Sleep(random.u64(4..24)), ending])
}

/// A parent, which may fail once after it has made its join.
fn join(random: &mut fastrand::Rng) -> Act {
    let children = (0..CHILDREN).map(|_| act(random, 90)).collect();
    let join = Act::Join { children, last_step: act(random, 90).into(), despite_failures: false };
    Act::All(vec![join, act(random, 86)])
}

impl Slice {
    pub(super) fn random(
        random: &mut fastrand::Rng,
        workload: Workload,
        provider: &Provider,
        jobs: usize,
    ) -> Self {
        let (paid, third) =
            if workload == Workload::Plain { (0, 0) } else { (jobs / 10, jobs * 3 / 10) };
        Self {
            plain: (2 * third + paid..jobs).map(|_| act(random, 100)).collect(),
            tracked: Records::random(random, third),
            batch: Records::random(random, third),
            paid: (0..paid).map(|_| paid::job(random, provider)).collect(),
            cancels: random.fork(),
        }
    }

    /// Turns one of its jobs into one that kills its process.
    pub(super) fn add_crash(&mut self, random: &mut fastrand::Rng) {
        let kinds = [&mut self.plain, &mut self.tracked.simple, &mut self.batch.simple];
        let acts = random.choice(kinds).unwrap();
        *random.choice(acts.iter_mut()).unwrap() = Act::Abort;
    }
}

/// Hands in each slice once `allowed` is past its number.
pub(super) async fn produce(
    site: Site,
    databases: Option<Urls>,
    slices: Vec<Slice>,
    mut allowed: watch::Receiver<usize>,
) -> Receipts {
    let (publisher, mut receipts) = (site.publisher().await, Receipts::default());
    for (number, Slice { plain, tracked, batch, paid, mut cancels }) in
        slices.into_iter().enumerate()
    {
        allowed.wait_for(|allowed| number < *allowed).await.unwrap();
        let publishing = publish(&publisher, number, plain);
        let recording = async {
            let Some(urls) = &databases else { return };
            let name = batch_name(number);
            submit(&Batch::new(&site.config(), &name).unwrap(), &batch).await;
            receipts.batches.insert(name, batch.simple.len() + batch.joins.len());
            let (name, records) =
                (paid::batch_name(number), Records { simple: paid, joins: Vec::new() });
            let batch = Batch::new(&site.config(), &name)
                .unwrap()
                .with_budget(paid::first_budget(records.simple.len()));
            until_within(PATIENCE, "a batch is submitted", async || {
                batch.status().await.is_ok_and(|it| it.total > 0)
                    || batch.submit(records.simple.clone()).await.is_ok()
            })
            .await;
            receipts.batches.insert(name, records.simple.len());
            enqueue(urls, number, tracked, &mut cancels, &mut receipts).await;
        };
        let ((confirmed, unsure), ()) = tokio::join!(publishing, recording);
        receipts.confirmed.extend(confirmed);
        receipts.unsure += unsure;
    }
    receipts
}

pub(super) fn batch_name(slice: usize) -> String {
    format!("slice-{slice}")
}

/// The ids that the first `jobs` plain jobs of a slice have.
pub(super) fn plain_ids(slice: usize, jobs: usize) -> impl Iterator<Item = JobId> {
    let queue = crate::QUEUE.parse().unwrap();
    (0..jobs).map(move |number| JobId::for_key(&queue, &format!("{slice}/{number}")))
}

/// Publishes until each job is confirmed. Returns the ids, and how many sends may have doubled one.
async fn publish(publisher: &Publisher, slice: usize, acts: Vec<Act>) -> (Vec<JobId>, usize) {
    let unsure = AtomicUsize::new(0);
    let send = async |(number, act): (usize, Act)| loop {
        let options = PublishOptions::new().with_key(format!("{slice}/{number}"));
        match publisher.publish_with(&act, options).await {
            Ok(id) => return id,
            // A quorum queue that loses its leader may refuse a job that it has stored.
            Err(PublishError::Unconfirmed { .. } | PublishError::Rejected { .. }) => {
                _ = unsure.fetch_add(1, Relaxed)
            }
            Err(_) => {}
        }
        sleep(RETRY).await;
    };
    let sends = stream::iter(acts.into_iter().enumerate()).map(send);
    (sends.buffer_unordered(32).collect().await, unsure.into_inner())
}

/// A submit that is repeated adds nothing, so one that failed is made again.
async fn submit(batch: &Batch, records: &Records) {
    let splits = || records.joins.iter().cloned().map(Split);
    until_within(PATIENCE, "a batch is submitted", async || {
        batch.submit(records.simple.clone()).await.is_ok() && batch.submit(splits()).await.is_ok()
    })
    .await;
}

async fn enqueue(
    urls: &Urls,
    slice: usize,
    records: Records,
    random: &mut fastrand::Rng,
    receipts: &mut Receipts,
) {
    let key = |kind, number| EnqueueOptions::new().with_key(format!("{kind}/{slice}/{number}"));
    let mut connection = None;
    for arguments in records.arguments(random, key).chunks(TRANSACTION) {
        let ids = persist(urls, &mut connection, async |it| enqueue_all(it, arguments).await).await;
        receipts.confirmed.extend(ids.iter().map(|id| id.parse::<JobId>().unwrap()));

        // By now the job may be held or in the broker.
        sleep(Duration::from_millis(random.u64(0..30))).await;
        let id = random.choice(&ids).unwrap();
        receipts.cancels.insert(id.parse().unwrap(), cancel(urls, &mut connection, id).await);
    }
}

/// Enqueues urgent jobs, and cancels some while they or their children run. Returns when
/// each cancel had returned.
pub(super) async fn cancel_running(
    urls: &Urls,
    random: &mut fastrand::Rng,
) -> HashMap<JobId, SystemTime> {
    let (mut connection, mut cancels) = (None, HashMap::new());
    let options = |_, _| EnqueueOptions::new().with_priority(Priority::High);
    let arguments = Records::random(random, URGENT_JOBS).arguments(random, options);
    let mut ids =
        persist(urls, &mut connection, async |it| enqueue_all(it, &arguments).await).await;
    let deadline = Instant::now() + CANCELLING_TIME;
    while cancels.len() < RUNNING_CANCELS && Instant::now() < deadline {
        let running = "SELECT coalesce(parent_id, id)::text FROM federation.job_status
                       WHERE state = 'running' AND coalesce(parent_id, id) = ANY($1::uuid[])";
        let find = || sqlx::query_scalar::<_, String>(running).bind(&ids);
        let found = persist(urls, &mut connection, async |it| find().fetch_all(it).await).await;
        if let Some(id) = random.choice(found) {
            cancels.insert(id.parse().unwrap(), cancel(urls, &mut connection, &id).await);
            ids.retain(|other| *other != id);
        }
        sleep(Duration::from_millis(10)).await;
    }
    cancels
}

/// Enqueues the jobs in one transaction, and returns their ids.
async fn enqueue_all(
    connection: &mut PgConnection,
    arguments: &[String],
) -> sqlx::Result<Vec<String>> {
    let (mut transaction, mut ids) = (connection.begin().await?, Vec::new());
    for argument in arguments {
        let call = sqlx::query_scalar(Jobs::ENQUEUE_SQL).bind(argument);
        ids.push(call.fetch_one(&mut *transaction).await?);
    }
    transaction.commit().await.map(|()| ids)
}

/// Returns when the cancel had returned.
async fn cancel(urls: &Urls, connection: &mut Option<PgConnection>, id: &str) -> SystemTime {
    let cancel = || sqlx::query("SELECT federation.cancel($1::uuid)").bind(id);
    persist(urls, connection, async |it| cancel().execute(it).await).await;
    SystemTime::now()
}
