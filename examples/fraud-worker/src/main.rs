//! Scores payments with weighted rules, and keeps the verdicts.

mod report;
mod row;
mod rules;
mod store;

use std::{path::PathBuf, time::Duration};

use anyhow::Context as _;
use clap::{Parser, Subcommand};
use federation_sdk::{Config, Context, Handler, JobError, JobResult, Telemetry, Worker};

use crate::{
    row::Row,
    rules::{Rules, Verdict},
    store::Store,
};

struct Scorer {
    rules: Rules,
    store: Store,
    /// How long a doubtful payment waits for its review, if it does.
    review_within: Option<Duration>,
}

/// The value of the signal `review`.
#[derive(serde::Deserialize)]
struct Review {
    allow: bool,
}

impl Handler for Scorer {
    type Job = Row;

    async fn handle(&self, row: Row, ctx: &Context) -> JobResult {
        let mut assessment = self.rules.assess(&row.payment());
        // Saving by the job's id makes a second run harmless.
        self.store.save(ctx.id(), &row, &assessment).await.map_err(JobError::unavailable)?;

        let is_doubtful = assessment.verdict == Verdict::Review && ctx.is_tracked();
        let Some(timeout) = self.review_within.filter(|_| is_doubtful) else { return Ok(()) };
        // The run ends here, and starts again at the signal or the timeout.
        assessment.verdict = match ctx.wait_for("review", timeout).await? {
            Some(Review { allow: true }) => Verdict::Allow,
            Some(Review { allow: false }) | None => Verdict::Block,
        };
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
    /// Hold a batch's doubtful payments for a review, and block them if none comes in this time
    #[arg(long, env = "FRAUD_REVIEW_WITHIN", value_name = "D", value_parser = humantime::parse_duration)]
    review_within: Option<Duration>,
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
            let scorer = Scorer {
                rules,
                store: Store::new(&cli.database_url)?,
                review_within: cli.review_within,
            };
            Worker::new(Config::from_env()?, scorer).run().await?;
        }
        Some(Command::Report) => print!("{}", Store::new(&cli.database_url)?.report().await?),
        Some(Command::Schema) => println!("{}", federation_sdk::json_schema::<Row>()),
    }
    Ok(())
}

#[cfg(test)]
mod tests;
