//! Runs the drill handler, with its journal in the current folder. Its arguments
//! are the number of workers, the number of each one's slots, and another queue to serve.

use std::time::Duration;

use federation_sdk::{Config, RetryPolicy, Telemetry, Worker, internal::dev::with_rescue_interval};
use federation_tests::{Drill, Journal};

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let _telemetry = Telemetry::init()?;
    let (config, journal) = (Config::from_env()?, Journal::in_folder(&std::env::current_dir()?));
    // The tests that lose many tickets cannot wait the usual time for each.
    let config = match std::env::var("DRILL_RESCUE_MS") {
        Ok(ms) => with_rescue_interval(config, Duration::from_millis(ms.parse()?)),
        Err(_) => config,
    };
    let argument = |at| std::env::args().nth(at).map_or(Ok(1), |number| number.parse::<usize>());
    let (count, slots) = (argument(1)?, argument(2)?);
    let number = |name, default| std::env::var(name).map_or(Ok(default), |it| it.parse::<u32>());
    let (attempts, timeout) =
        (number("DRILL_ATTEMPTS", 3)?, number("DRILL_TIMEOUT_MS", 3_600_000)?);
    let policy = |it: RetryPolicy| {
        it.with_max_attempts(attempts).with_timeout(Duration::from_millis(timeout.into()))
    };
    let worker = || Worker::new(config.clone(), Drill::new(journal.clone()).with_policy(policy));
    let other = std::env::args().nth(3).map(|queue| worker().with_queue(queue));
    let workers = (0..count).map(|_| worker().with_slots(slots)).chain(other);
    futures_util::future::try_join_all(workers.map(Worker::run)).await?;
    Ok(())
}
