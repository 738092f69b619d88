//! Scores payments with weighted rules, and keeps the verdicts.

mod report;
mod row;
mod rules;
mod store;

use std::path::PathBuf;

use anyhow::Context as _;
use clap::{Parser, Subcommand};
use federation_sdk::{Config, Context, Handler, JobError, JobResult, Telemetry, Worker};

use crate::{row::Row, rules::Rules, store::Store};

struct Scorer {
    rules: Rules,
    store: Store,
}

impl Handler for Scorer {
    type Job = Row;

    async fn handle(&self, row: Row, ctx: &Context) -> JobResult {
        let assessment = self.rules.assess(&row.payment());
        // Saving by the job's id makes a second run harmless.
        self.store.save(ctx.id(), &row, &assessment).await.map_err(JobError::unavailable)
    }
}

/// Works on fraud.rows: scores each payment and stores its verdict
#[derive(Parser)]
struct Cli {
    /// Where verdicts go: sqlite://FILE or postgres://…
    #[arg(
        long,
        global = true,
        env = "DATABASE_URL",
        hide_env_values = true,
        default_value = "sqlite://fraud.db"
    )]
    database_url: String,
    /// A TOML file of rules [default: the built-in rules.toml]
    #[arg(long, env = "FRAUD_RULES")]
    rules: Option<PathBuf>,
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
enum Command {
    /// Print counts by rule and verdict, with precision and recall where rows had labels
    Report,
    /// Print the payload's JSON Schema
    Schema,
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let cli = Cli::parse();
    let _telemetry = Telemetry::init()?;
    match cli.command {
        None => {
            let rules = match &cli.rules {
                Some(path) => {
                    Rules::load(path).with_context(|| format!("cannot use {}", path.display()))?
                }
                None => Rules::built_in()?,
            };
            let scorer = Scorer { rules, store: Store::new(&cli.database_url)? };
            Worker::new(Config::from_env()?, scorer).run().await?;
        }
        Some(Command::Report) => print!("{}", Store::new(&cli.database_url)?.report().await?),
        Some(Command::Schema) => println!("{}", federation_sdk::json_schema::<Row>()),
    }
    Ok(())
}

#[cfg(test)]
mod tests;
