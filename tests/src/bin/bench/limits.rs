//! 200 slots in 10 processes, against a provider that enforces its own quota. All figures are from its log.

use std::{
    sync::{Arc, Mutex},
    time::{Duration, SystemTime},
};

use federation_sdk::{Batch, Context, Handler, JobResult, MicroBatch, Worker};
use federation_tests::{Act, Call, PRICE, Process, Provider, Quota, Running, Site, until};
use futures_util::future::join_all;
use tokio::time::sleep;

use crate::{
    ledger::servers,
    measure::{Filler, filler},
};

const CALL_TIME: Duration = Duration::from_millis(500);
const MINUTE: Duration = Duration::from_secs(60);
const JOBS: u64 = 20_000;

fn worker(site: &Site) -> Process {
    site.start("drill-worker 1 20")
}

/// Submits calls of 500 to 1,500 units, and starts the fleet.
async fn start(site: &Site, batch: &Batch, call: Call) -> [Process; 10] {
    let mut random = fastrand::Rng::with_seed(1);
    let job = |n: u64| {
        Act::from(Call { input: n.to_string(), units: random.u64(500..=1500), ..call.clone() })
    };
    batch.submit((0..JOBS).map(job)).await.unwrap();
    [(); 10].map(|()| worker(site))
}

/// The share of `quota` that the last `length` has used.
fn used(provider: &Provider, quota: Quota, length: Duration) -> f64 {
    let since = SystemTime::now() - length;
    let calls: Vec<_> = provider.bill().into_iter().filter(|it| it.at > since).collect();
    match quota {
        Quota::Window(most, period) | Quota::Bucket(most, period) => {
            calls.iter().map(|it| it.request.units).sum::<u64>() as f64
                / most as f64
                / length.div_duration_f64(period)
        }
        Quota::AtOnce(most) => {
            calls.len() as f64 / most as f64 / length.div_duration_f64(CALL_TIME)
        }
        Quota::Unlimited => 0.0,
    }
}

pub async fn quotas() {
    println!("\nA set quota over a minute in which two workers are killed");
    let measure = async |(quota, flags): (Quota, &str)| {
        let ((site, _database, _server), provider) = (servers().await, Provider::start());
        provider.set(quota, CALL_TIME);
        site.fedctl(&format!("limit set llm {flags}")).await.exits(0);
        let batch = Batch::new(&site.config(), "b").unwrap();
        let mut workers = start(&site, &batch, provider.call("a").under("llm", 0)).await;
        sleep(Duration::from_secs(10)).await;
        for process in &mut workers[..2] {
            sleep(MINUTE / 3).await;
            process.kill();
            *process = worker(&site);
        }
        sleep(MINUTE / 3).await;
        println!(
            "  {:28} {:5.1}% used, {} refused",
            format!("{quota:?}"),
            100.0 * used(&provider, quota, MINUTE),
            provider.refusals()
        );
    };
    measure((Quota::AtOnce(20), "--concurrency 20")).await;
    join_all(
        [Quota::Window(2_000_000, MINUTE), Quota::Bucket(2_000_000, MINUTE)]
            .map(|it| measure((it, "--units 2000000/1m"))),
    )
    .await;
}

pub async fn throttling() {
    println!("\nNo limit set: the share used over 30 s, from 30 s after each change");
    let measure = async |quota: fn(u64) -> Quota| {
        let ((site, _database, _server), provider) = (servers().await, Provider::start());
        let batch = Batch::new(&site.config(), "b").unwrap();
        provider.set(quota(2), CALL_TIME);
        let _workers = start(&site, &batch, provider.call("a").under("llm", 0)).await;
        for quota in [2, 1, 2].map(quota) {
            provider.set(quota, CALL_TIME);
            let before = provider.refusals();
            sleep(MINUTE).await;
            let (share, refused) =
                (100.0 * used(&provider, quota, MINUTE / 2), provider.refusals() - before);
            let dead = batch.status().await.unwrap().dead;
            println!(
                "  {:28} {share:5.1}% used, {refused} refused in the minute, {dead} dead",
                format!("{quota:?}")
            );
        }
    };
    let quotas: [fn(u64) -> Quota; 3] = [
        |size| Quota::AtOnce(8 * size as usize),
        |size| Quota::Window(80_000 * size, Duration::from_secs(5)),
        |size| Quota::Bucket(80_000 * size, Duration::from_secs(5)),
    ];
    join_all(quotas.map(measure)).await;
}

struct Embedder(MicroBatch<(), ()>);

impl Handler for Embedder {
    type Job = Filler;

    async fn handle(&self, _: Filler, ctx: &Context) -> JobResult {
        ctx.step("embed", &()).run(|step| self.0.call(step, ())).await
    }
}

pub async fn budget_and_micro_batches() {
    let ((site, _database, _server), provider) = (servers().await, Provider::start());
    provider.set(Quota::Unlimited, CALL_TIME);
    let batch = Batch::new(&site.config(), "b").unwrap().with_budget(2.0);
    let workers =
        start(&site, &batch, Call { estimate: Some(1.5 * PRICE), ..provider.call("a") }).await;
    until("it stops", async || {
        batch.status().await.is_ok_and(|it| it.paused.is_some() && it.running == 0)
    })
    .await;
    println!(
        "\nA budget of 2, with calls of {PRICE} that are estimated at half more: the bill is {}",
        provider.bill().len() as f64 * PRICE
    );
    drop(workers);

    let sizes = Arc::new(Mutex::new(Vec::new()));
    let seen = sizes.clone();
    let embed = MicroBatch::new(16, Duration::from_millis(200), move |items: Vec<()>, _| {
        seen.lock().unwrap().push(items.len());
        async {
            sleep(CALL_TIME).await;
            Ok(items.into_iter().map(Ok).collect())
        }
    });
    let batch = Batch::new(&site.config(), "small").unwrap();
    batch.submit(vec![filler(); 4000]).await.unwrap();
    let _worker = Running::start(Worker::new(site.config(), Embedder(embed)).with_slots(200));
    batch.wait(|_| {}).await.unwrap();
    let sizes = sizes.lock().unwrap();
    println!(
        "Micro-batches of 16 on 200 slots are {:.1}% full",
        100.0 * sizes.iter().sum::<usize>() as f64 / (16 * sizes.len()) as f64
    );
}
