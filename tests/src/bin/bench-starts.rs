//! Enqueues tracked jobs to its own idle worker, and prints the microseconds until each starts.
//! Its arguments are the numbers of slots and of jobs.

use std::time::{Duration, Instant};

use anyhow::Context as _;
use federation_sdk::{Config, Context, Handler, Job, JobResult, Jobs, Worker};
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};

#[derive(serde::Serialize, serde::Deserialize)]
struct Filler(String);

impl Job for Filler {
    const QUEUE: &'static str = "drill.jobs";
}

struct Stopwatch(UnboundedSender<Instant>);

impl Handler for Stopwatch {
    type Job = Filler;

    async fn handle(&self, _: Filler, _: &Context) -> JobResult {
        Ok(self.0.send(Instant::now())?)
    }
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let number = |at| anyhow::Ok(std::env::args().nth(at).context("too few arguments")?.parse()?);
    let (config, (started, mut starts)) = (Config::from_env()?, unbounded_channel());
    let jobs = Jobs::new(&config)?;
    tokio::spawn(Worker::new(config, Stopwatch(started)).with_slots(number(1)?).run());
    for _ in 0..number(2)? {
        let began = Instant::now();
        jobs.enqueue(&Filler("x".repeat(370))).await?;
        println!("{}", (starts.recv().await.context("the worker ended")? - began).as_micros());
        tokio::time::sleep(Duration::from_millis(170)).await;
    }
    Ok(())
}
