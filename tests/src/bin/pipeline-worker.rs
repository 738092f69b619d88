//! Runs the three stages of the tests' pipeline.

use federation_sdk::{Config, Error, Telemetry};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Error> {
    let _telemetry = Telemetry::init()?;
    federation_tests::pipeline::workers(Config::from_env()?).run().await
}
