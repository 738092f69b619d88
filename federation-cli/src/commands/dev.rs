//! `fedctl dev`: starts and stops private servers for development.

use std::process::ExitCode;

use anyhow::Result;
use serde_json::json;

use super::definitions::DefinitionsFile;
use crate::{
    ops::dev::{self, Servers, UpProgress},
    output::{Form, tell},
};

/// Run a private RabbitMQ for this folder
#[derive(clap::Args)]
#[command(after_help = "Example:\n  fedctl dev up")]
pub struct Dev {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Start the installed RabbitMQ on loopback, and point .env at it
    ///
    /// Its data is in .federation/. No other broker is touched.
    #[command(after_help = "Example:\n  fedctl dev up --postgres")]
    Up {
        #[command(flatten)]
        definitions: DefinitionsFile,
        /// Also start a private Postgres, for batches and checkpoints
        #[arg(long)]
        postgres: bool,
    },
    /// Stop what `dev up` started. Its jobs are kept for the next start
    #[command(after_help = "Example:\n  fedctl dev down --wipe")]
    Down {
        /// Also delete its data, and its lines in .env
        #[arg(long)]
        wipe: bool,
    },
}

impl Dev {
    pub fn run(self, form: Form) -> Result<ExitCode> {
        match self.action {
            Action::Up { definitions, postgres } => {
                let servers = if postgres { Servers::BrokerAndPostgres } else { Servers::Broker };
                let up = dev::up(definitions.file.as_deref(), servers, show)?;
                let text = format!(
                    "RabbitMQ is up on {}, with its UI at {} (user federation).{}\n\
                     Programs in this folder find the addresses and passwords in .env. `fedctl dev down` stops all.",
                    up.amqp,
                    up.management,
                    if postgres { " Postgres is up too." } else { "" }
                );
                form.print(&up, text)?;
            }
            Action::Down { wipe } => {
                let stopped = dev::down()?;
                let text = match (stopped, wipe) {
                    (false, _) => "Nothing was started in this folder.",
                    (true, false) => "Stopped.",
                    (true, true) => dev::wipe().map(|()| "Stopped and wiped.")?,
                };
                form.print(&json!({"stopped": stopped}), text)?;
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn show(progress: UpProgress<'_>) {
    match progress {
        UpProgress::Setting(name, value) if std::env::var(name).is_ok_and(|set| set != value) => {
            tell(format!(
                "warning: {name} is set in the environment, which overrides .env: unset it"
            ));
        }
        UpProgress::Setting(..) => {}
        UpProgress::MadeEnvPrivate => {
            tell("Made .env readable by its owner alone, since it gets a password.")
        }
        UpProgress::StartingPostgres => tell("Starting Postgres…"),
        UpProgress::StartingBroker => tell("Starting RabbitMQ…"),
        UpProgress::FileNotLoaded => tell(
            "The broker was running already: load the file with `fedctl topology apply --file`.",
        ),
    }
}
