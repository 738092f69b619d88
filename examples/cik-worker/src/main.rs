//! Lists a company's SEC filings, downloads each, and sums them up.

mod ciks;
mod edgar;
mod filings;
mod ids;
mod summary;

use std::path::PathBuf;

use clap::{Args, Parser, Subcommand, ValueEnum};
use federation_sdk::{Config, Telemetry, Worker, WorkerGroup};

use crate::{
    ciks::{Company, Lister},
    edgar::{Edgar, Settings},
    filings::{Downloader, Filing},
};

/// Fetches filings from SEC's EDGAR
#[derive(Parser)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Work on both queues in one process
    All {
        #[command(flatten)]
        downloads: Downloads,
        /// How many filings are downloaded at once
        #[arg(long, env = "EDGAR_SLOTS", default_value_t = 4)]
        slots: usize,
    },
    /// Work on edgar.ciks: publish one edgar.filings job for each of a company's filings
    Ciks(Settings),
    /// Work on edgar.filings: download each filing
    Filings(Downloads),
    /// Print a payload's JSON Schema
    Schema { of: Payload },
}

#[derive(Args)]
struct Downloads {
    #[command(flatten)]
    settings: Settings,
    /// Where filings go, as CIK/ACCESSION_NUMBER.txt
    #[arg(long, env = "EDGAR_OUTPUT_DIR", default_value = "edgar-output")]
    output_dir: PathBuf,
}

#[derive(Clone, ValueEnum)]
enum Payload {
    Ciks,
    Filings,
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let _telemetry = Telemetry::init()?;
    match Cli::parse().command {
        Command::All { downloads: Downloads { settings, output_dir }, slots } => {
            let config = Config::from_env()?;
            let edgar = Edgar::new(settings, &config)?;
            WorkerGroup::new(config)
                .with(Lister { edgar: edgar.clone() })
                .with_slots(Downloader { edgar, output_dir }, slots)
                .run()
                .await?;
        }
        Command::Ciks(settings) => {
            let config = Config::from_env()?;
            let edgar = Edgar::new(settings, &config)?;
            Worker::new(config, Lister { edgar }).run().await?;
        }
        Command::Filings(Downloads { settings, output_dir }) => {
            let config = Config::from_env()?;
            let edgar = Edgar::new(settings, &config)?;
            Worker::new(config, Downloader { edgar, output_dir }).run().await?;
        }
        Command::Schema { of: Payload::Ciks } => {
            println!("{}", federation_sdk::json_schema::<Company>())
        }
        Command::Schema { of: Payload::Filings } => {
            println!("{}", federation_sdk::json_schema::<Filing>())
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests;
