//! The benchmark's worker. Its arguments are how many milliseconds each job takes,
//! and the number of slots.

use std::time::Duration;

use federation_sdk::{Config, Context, Handler, Job, JobResult, Telemetry, Worker};

#[derive(serde::Serialize, serde::Deserialize)]
struct Any(serde_json::Value);

impl Job for Any {
    const QUEUE: &'static str = "drill.jobs";
}

struct Idler(Option<Duration>);

impl Handler for Idler {
    type Job = Any;

    async fn handle(&self, _: Any, _: &Context) -> JobResult {
        if let Some(time) = self.0 {
            tokio::time::sleep(time).await;
        }
        Ok(())
    }
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let _telemetry = Telemetry::init()?;
    let time = std::env::args().nth(1).map(|ms| ms.parse()).transpose()?;
    let time = time.filter(|ms| *ms > 0).map(Duration::from_millis);
    let slots = std::env::args().nth(2).map_or(Ok(1), |slots| slots.parse())?;
    Ok(Worker::new(Config::from_env()?, Idler(time)).with_slots(slots).run().await?)
}
