//! The benchmark's worker. Its arguments are how many milliseconds each job takes,
//! the number of slots, and how many steps each job has.

use std::time::Duration;

use federation_sdk::{Config, Context, Handler, Job, JobResult, Step, Telemetry, Worker};

#[derive(serde::Serialize, serde::Deserialize)]
struct Any(serde_json::Value);

impl Job for Any {
    const QUEUE: &'static str = "drill.jobs";
}

struct Idler {
    time: Option<Duration>,
    steps: u32,
}

impl Handler for Idler {
    type Job = Any;

    async fn handle(&self, _: Any, ctx: &Context) -> JobResult {
        for number in 0..self.steps {
            let call = |step: Step| async move {
                step.add_cost(0.001);
                Ok("x".repeat(200))
            };
            ctx.step("call", &number).run(call).await?;
        }
        if let Some(time) = self.time {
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
    let steps = std::env::args().nth(3).map_or(Ok(0), |steps| steps.parse())?;
    Ok(Worker::new(Config::from_env()?, Idler { time, steps }).with_slots(slots).run().await?)
}
