//! `fedctl`: the operator's tool for Federation work queues.

mod commands;
mod doctor;
mod input;
mod management;
mod ops;
mod output;
mod programs;
mod spreadsheet;
mod text;
mod web;

use std::process::ExitCode;

use clap::Parser;
use federation_sdk::{Error, ErrorKind};

/// Operates Federation work queues on RabbitMQ.
///
/// The broker comes from AMQP_URL, in the environment or in .env. Results go to
/// standard output, and progress to standard error. Exit status: 0 fine,
/// 1 failed or found a problem, 2 wrong usage.
#[derive(Parser)]
#[command(name = "fedctl", version)]
#[command(
    after_help = "Example:\n  fedctl dev up && fedctl publish ocr.jobs jobs.csv && fedctl status"
)]
struct Cli {
    /// Print results as JSON
    #[arg(long, global = true, display_order = 100)]
    json: bool,
    #[command(subcommand)]
    command: commands::Command,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    federation_sdk::Program::init();
    let Cli { json, command } = Cli::parse();
    let form = if json { output::Form::Json } else { output::Form::Text };
    command.run(form).await.unwrap_or_else(|error| {
        output::tell_error(&error);
        if let Some(hint) = database_hint(&error) {
            output::tell(hint);
        }
        ExitCode::FAILURE
    })
}

/// Why `.env` may be behind an error from Postgres.
fn database_hint(error: &anyhow::Error) -> Option<String> {
    error.downcast_ref().filter(|error: &&Error| {
        matches!(error.kind(), ErrorKind::Database | ErrorKind::Unavailable)
    })?;
    ops::database_url_hint()
}

#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    fn check(command: &clap::Command) {
        let help = command.get_after_help().map(ToString::to_string).unwrap_or_default();
        assert!(help.contains("Example"), "{} has no example", command.get_name());
        command.get_subcommands().for_each(check);
    }

    #[test]
    fn every_command_has_an_example() {
        super::Cli::command().debug_assert();
        check(&super::Cli::command());
    }
}
