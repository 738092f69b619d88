//! River for the benchmark: `insert COUNT`, `work WORKERS`, or `starts WORKERS COUNT`, which
//! prints the microseconds from each insert to its start.

use std::{
    env,
    time::{Duration, Instant},
};

use anyhow::Context;
use riverqueue::{
    BoxError, Client, FETCH_COOLDOWN_MIN, Job, JobArgs, QueueConfig, WorkContext, WorkOutcome,
    Workers, migrate::PostgresMigrator, sqlx::PgPool,
};
use tokio::sync::mpsc::unbounded_channel;

#[derive(Clone, Debug, serde::Serialize, serde::Deserialize, JobArgs)]
#[river(kind = "filler")]
struct Filler {
    text: String,
}

fn filler() -> Filler {
    Filler { text: "x".repeat(370) }
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let number = |at| anyhow::Ok(env::args().nth(at).context("too few arguments")?.parse()?);
    let pool = PgPool::connect(&env::var("FEDERATION_DATABASE_URL")?).await?;
    PostgresMigrator::new(pool.clone()).migrate_up().await?;

    let (mut workers, (started, mut starts)) = (Workers::new(), unbounded_channel());
    workers.add_fn(move |_: WorkContext, _: Job<Filler>| {
        let sent = started.send(Instant::now());
        async move { sent.map(|()| WorkOutcome::Complete).map_err(BoxError::from) }
    })?;
    let command = env::args().nth(1).unwrap_or_default();
    let concurrency = if command == "insert" { 1 } else { number(2)? };
    // The default of 100 ms between fetches would allow only ten jobs a second for each worker.
    let client = Client::builder(pool).fetch_cooldown(FETCH_COOLDOWN_MIN).workers(workers);
    let client = client.queue("default", QueueConfig::new(concurrency)).build()?;
    match &*command {
        "insert" => _ = client.insert_many(vec![filler(); number(2)?]).await?,
        "work" => client.start()?.wait().await?,
        _ => {
            let _running = client.start()?;
            for _ in 0..number(3)? {
                let began = Instant::now();
                client.insert(filler()).await?;
                let started = starts.recv().await.context("the worker ended")?;
                println!("{}", (started - began).as_micros());
                tokio::time::sleep(Duration::from_millis(170)).await;
            }
        }
    }
    Ok(())
}
