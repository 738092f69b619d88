//! Hands in jobs while everything fails, then audits them by id.

mod audit;
mod bill;
mod evidence;
mod faults;
mod fleet;
mod journals;
mod paid;
mod persist;
mod work;

use std::time::Duration;

pub use audit::Audit;
use bill::{Bill, Rerun};
use evidence::{DeadLetter, Evidence};
pub use faults::Fault;
use fleet::Fleet;
use tokio::{sync::watch, time::Instant};
use work::{Receipts, Slice, plain_ids};

use crate::{Provider, Quota, until_within};

const PATIENCE: Duration = Duration::from_secs(900);
/// The share of a slice's jobs that is sure to start. The others may be cancelled first.
const SURE_SHARE: f64 = 0.97;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Workload {
    /// Jobs that need no database.
    Plain,
    /// Plain jobs, tracked jobs and batches, with joins, cancels, pauses and a schedule. A tenth of
    /// the jobs make paid calls under a limit and a budget, and some wait for signals.
    Everything,
}

pub struct Plan {
    pub seed: u64,
    pub jobs: usize,
    pub nodes: usize,
    pub workload: Workload,
    /// If this has any, every fault is one of them.
    pub only: Vec<Fault>,
}

pub async fn run(plan: Plan) -> Audit {
    let mut random = fastrand::Rng::with_seed(plan.seed);
    let mut faults = Fault::schedule(&mut random, plan.workload, plan.jobs);
    if !plan.only.is_empty() {
        faults.fill_with(|| plan.only[random.usize(..plan.only.len())]);
    }
    let provider = Provider::start();
    provider.set(Quota::Unlimited, paid::CALL_TIME);
    let jobs_before = |slice: usize| plan.jobs * slice / (faults.len() + 1);
    let slices = (0..=faults.len()).map(|number| {
        let jobs = jobs_before(number + 1) - jobs_before(number);
        let mut slice = Slice::random(&mut random, plan.workload, &provider, jobs);
        if faults.get(number) == Some(&Fault::CrashingJob) {
            slice.add_crash(&mut random);
        }
        slice
    });
    let slices = slices.collect();
    let mut fleet = Fleet::start(&plan, random).await;

    // On a thread of its own, because booting a broker blocks this one.
    let ((allow, allowed), site) = (watch::channel(1), fleet.site.clone());
    let databases = fleet.postgres.as_ref().map(|it| it.urls.clone());
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let producing = move || runtime.block_on(work::produce(site, databases, slices, allowed));
    let producer = std::thread::spawn(producing);

    let steward =
        fleet.postgres.as_ref().map(|it| paid::Steward::start(&fleet.site, it.urls.clone()));
    let (mut explained, began) = (0, Instant::now());
    for (slice, fault) in faults.iter().enumerate() {
        let due =
            ((jobs_before(slice) + jobs_before(slice + 1)) as f64 / 2.0 * SURE_SHARE) as usize;
        until_within(PATIENCE, "the workers get on", async || fleet.tend() >= due).await;
        // The next slice starts now, so that the fault hits the producer too.
        allow.send_replace(slice + 2);
        eprintln!("after {due} jobs and {:.0?}: {fault:?}", began.elapsed());
        explained += fault.inject(&mut fleet, slice).await;
    }
    until_within(PATIENCE, "all is handed in", async || {
        fleet.tend();
        producer.is_finished()
    })
    .await;
    let Receipts { confirmed, batches, cancels, unsure } = producer.join().unwrap();
    fleet.orders.cancels.extend(cancels);
    fleet.drain().await;
    let rulings = steward.map(paid::Steward::stop);

    let rows = match &fleet.postgres {
        Some(postgres) => evidence::rows(&postgres.database).await,
        None => <_>::default(),
    };
    let mut dead_letters = fleet.site.dead(DeadLetter::of).await;
    let wipe = fleet.wipe.unwrap_or_default();
    dead_letters.extend(wipe.dead_letters);
    // Only the ledger outlasts a wipe. The next slice may have been on its way already.
    let plain = wipe
        .slice
        .into_iter()
        .flat_map(|last| 0..=last + 1)
        .flat_map(|slice| plain_ids(slice, plan.jobs));
    let (mut journal, mut bill) = (fleet.journals.lines, None);
    if let Some((postgres, rulings)) = fleet.postgres.as_ref().zip(rulings) {
        let rerun = Rerun::take(&postgres.database, fleet.rerun_at, &mut journal).await;
        bill = Some(Bill::of(&provider, &postgres.database, &faults, rulings, rerun).await);
    }
    Audit::of(&Evidence {
        bill,
        wiped: plain.chain(wipe.dead_rows).collect(),
        confirmed,
        batches,
        orders: fleet.orders,
        dead_letters,
        journal,
        rows,
        explained: explained + unsure,
    })
}
