//! `fedctl completions`: prints a shell's completion script.

use std::process::ExitCode;

use anyhow::Result;
use clap::CommandFactory;

/// Print a completion script for your shell
#[derive(clap::Args)]
#[command(after_help = "Example:\n  source <(fedctl completions bash)")]
pub struct Completions {
    shell: clap_complete::Shell,
}

impl Completions {
    pub fn run(self) -> Result<ExitCode> {
        // The script is buffered, because the generator panics if it writes to a closed pipe.
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut crate::Cli::command(), "fedctl", &mut script);
        crate::output::raw(&script)?;
        Ok(ExitCode::SUCCESS)
    }
}
