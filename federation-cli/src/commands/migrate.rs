//! `fedctl migrate`: makes the schema for a producer that has no SDK.

use std::process::ExitCode;

use anyhow::Result;

use crate::{ops, output::Form};

/// Make or update the ledger's schema in FEDERATION_DATABASE_URL
///
/// Workers do this when they connect. Run it first for a producer that calls
/// federation.enqueue from SQL. It is safe to run again.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  fedctl migrate --grant shop")]
pub struct Migrate {
    /// Let this Postgres role call federation.enqueue and federation.runnable, and read federation.job_status
    #[arg(long, value_name = "ROLE")]
    grant: Vec<String>,
}

impl Migrate {
    pub async fn run(self, form: Form) -> Result<ExitCode> {
        let migrated =
            ops::ledger::migrate(&federation_sdk::Config::from_env()?, self.grant).await?;
        let mut text = format!("The schema federation is at version {}.", migrated.version);
        for role in &migrated.granted {
            text += &format!("\nRole {role} can enqueue jobs and read their status.");
        }
        form.print(&migrated, text)?;
        Ok(ExitCode::SUCCESS)
    }
}
