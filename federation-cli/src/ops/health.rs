//! Whether the broker and Postgres answer, for a front end that stays up.

use std::time::Duration;

use anyhow::{Context, Result};
use federation_sdk::{
    Config,
    internal::{Counter, FleetRecords, with_shared_pool},
};
use serde::Serialize;
use tokio::{sync::Mutex, time::timeout};

/// Longer than a login takes on a busy machine.
const PATIENCE: Duration = Duration::from_secs(10);

/// Why each server does not answer, if it does not.
#[derive(Debug, Default, Serialize)]
pub struct Health {
    pub broker_error: Option<String>,
    pub database_error: Option<String>,
}

/// The servers of a program that runs for long. It keeps its connections open.
pub struct Servers {
    config: Config,
    /// Keeps the shared pool open between requests.
    records: Option<FleetRecords>,
    counter: Mutex<Option<Counter>>,
}

impl Servers {
    /// Connects on first use.
    pub fn new(config: Config) -> Result<Self> {
        let config = with_shared_pool(config);
        Ok(Self { records: FleetRecords::optional(&config)?, config, counter: <_>::default() })
    }

    /// Settings with which all queries and actions share one pool of connections to Postgres.
    pub fn config(&self) -> &Config {
        &self.config
    }

    pub async fn health(&self) -> Health {
        let (broker_error, database_error) =
            tokio::join!(fault(self.ask_broker()), fault(self.ask_database()));
        Health { broker_error, database_error }
    }

    /// A connection is kept only if it has answered.
    async fn ask_broker(&self) -> Result<()> {
        let mut kept = self.counter.lock().await;
        let counter = match kept.take() {
            Some(counter) if counter.depth("federation.health").await.is_ok() => counter,
            _ => Counter::connect(&self.config).await?,
        };
        *kept = Some(counter);
        Ok(())
    }

    async fn ask_database(&self) -> Result<()> {
        if let Some(records) = &self.records {
            records.activity(None, 0).await?;
        }
        Ok(())
    }
}

async fn fault(request: impl Future<Output = Result<()>>) -> Option<String> {
    let answer = timeout(PATIENCE, request).await.ok();
    let answer = answer.with_context(|| format!("it did not answer within {PATIENCE:?}"));
    answer.flatten().err().map(|error| error.to_string())
}
