//! Runs the drill handler, with its journal in the current folder. An argument
//! gives the number of workers.

use federation_sdk::{Config, Telemetry, Worker};
use federation_tests::{Drill, Journal};

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let _telemetry = Telemetry::init()?;
    let (config, journal) = (Config::from_env()?, Journal::in_folder(&std::env::current_dir()?));
    let count: usize = std::env::args().nth(1).map_or(Ok(1), |count| count.parse())?;
    let workers =
        (0..count).map(|_| Worker::new(config.clone(), Drill::new(journal.clone())).run());
    futures_util::future::try_join_all(workers).await?;
    Ok(())
}
