//! What a rerun pays, and what starting and comparing a large one takes.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use federation_sdk::{
    Batch, Context, Handler, Job, JobResult, PublishOptions, WorkerGroup, testing::TestDatabase,
};
use federation_tests::{Broker, Database, Provider, QUEUE, Queues, Site};
use serde::{Deserialize, Serialize};

use crate::{ledger::servers, measure::filler};

const STAGES: [&str; 3] = ["r.one", "r.two", "r.three"];

#[derive(Serialize, Deserialize)]
struct Number(u32);

impl Job for Number {
    const QUEUE: &'static str = STAGES[0];
}

/// The second stage has two steps. The new prompt of one changes a tenth of its answers.
struct Stage {
    at: usize,
    provider: Arc<Provider>,
    has_new_prompt: Arc<AtomicBool>,
}

impl Handler for Stage {
    type Job = Number;

    async fn handle(&self, Number(mut number): Number, ctx: &Context) -> JobResult {
        for name in [&["first"][..], &["kept", "changed"], &["last"]][self.at] {
            let is_new = *name == "changed" && self.has_new_prompt.load(Relaxed);
            let call = |step| async move {
                self.provider.charge(ctx, name, &step).await?;
                Ok(number + u32::from(is_new && number % 10 == 0) * 1_000_000)
            };
            number = ctx.step(name, &(is_new, number)).run(call).await?;
        }
        if let Some(next) = STAGES.get(self.at + 1) {
            ctx.publish_with(&Number(number), PublishOptions::new().with_queue(*next)).await?;
        }
        ctx.set_result(&number)
    }
}

async fn bill() {
    let server = TestDatabase::start().unwrap();
    let site = Site::on(Broker::shared(), Queues::Quorum, &STAGES)
        .await
        .with("FEDERATION_DATABASE_URL", &server.url());
    let (provider, has_new_prompt) =
        (Arc::new(Provider::start()), Arc::new(AtomicBool::new(false)));
    let stage =
        |at| Stage { at, provider: provider.clone(), has_new_prompt: has_new_prompt.clone() };
    let group = (0..3).fold(WorkerGroup::new(site.config()).with_observer(|_| ()), |group, at| {
        group.with_slots_on(STAGES[at], stage(at), 8)
    });
    let playing = async {
        let [old, new] = ["old", "new"].map(|name| Batch::new(&site.config(), name).unwrap());
        old.submit((0..10_000).map(Number)).await.unwrap();
        old.wait(|_| ()).await.unwrap();
        let (before, paid) =
            (site.fedctl("batch results old").await.stdout, provider.steps().len());
        has_new_prompt.store(true, Relaxed);
        new.rerun_of("old", None).await.unwrap();
        new.wait(|_| ()).await.unwrap();
        let steps = provider.steps().split_off(paid);
        let calls = ["first", "kept", "changed", "last"]
            .map(|name| (name, steps.iter().filter(|it| *it == name).count()));
        assert!(site.fedctl("batch results old").await.stdout == before);
        println!(
            "\n10,000 records made {paid} calls, and their rerun {calls:?}. The old results are as before."
        );
        print!("  {}", site.fedctl("batch diff old new --json").await.stderr);
    };
    group.run_until(playing).await.unwrap();
}

/// Runs `fedctl`, and prints its time and its peak memory.
async fn timed(site: &Site, arguments: &str) {
    let (began, mut process, mut peak) =
        (Instant::now(), site.start(&format!("fedctl {arguments}")), 0);
    while !process.has_ended() {
        peak = process.figure("VmHWM").max(peak);
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    println!("  {arguments}: {:.1?} and {} MiB", began.elapsed(), peak / 1024);
    process.ended().await.exits(0);
}

/// Writes the results and steps of a batch's jobs directly. One in a hundred depends on the batch.
async fn finish(database: &Database, batch: u32) {
    database
        .execute(&format!(
            "UPDATE federation.jobs SET state = 'done', finished_at = now() WHERE batch_id = {batch};
             INSERT INTO federation.job_results SELECT batch_id, id, to_json(CASE WHEN hashtext(id::text) % 100 = 0 THEN batch_id ELSE 0 END)
             FROM federation.jobs WHERE batch_id = {batch};
             INSERT INTO federation.steps SELECT batch_id, id, id, queue, 'ask', '1', 0 FROM federation.jobs WHERE batch_id = 1 AND {batch} = 1"
        ))
        .await;
    database.execute("VACUUM ANALYZE").await;
}

pub async fn run() {
    bill().await;
    for jobs in [100_000, 1_000_000] {
        let (site, database, _server) = servers().await;
        Batch::new(&site.config(), "old")
            .unwrap()
            .submit((0..jobs).map(|_| filler()))
            .await
            .unwrap();
        finish(&database, 1).await;
        println!("\n{jobs} jobs with a step each");
        let mut killed = site.start("fedctl batch rerun old new");
        tokio::time::sleep(Duration::from_secs(2)).await;
        killed.kill();
        site.fedctl("batch status new").await.exits(1);
        timed(&site, &format!("batch rerun old new --from {QUEUE}")).await;
        finish(&database, 3).await;
        timed(&site, "batch diff old new --json").await;
    }
}
