//! `fedctl init`: starts a project.

use std::{path::PathBuf, process::ExitCode};

use anyhow::Result;

use crate::{
    ops::init::{self, Language},
    output::{Form, tell},
    text::shell_word,
};

/// Write a small project that runs: a handler, its test, definitions and a Dockerfile
#[derive(clap::Args)]
#[command(after_help = "Example:\n  fedctl init notes --language python")]
pub struct Init {
    /// A new or empty folder. Its name is that of the project
    #[arg(value_name = "NAME")]
    folder: PathBuf,
    /// rust, python or node
    #[arg(long)]
    language: Language,
    /// For Rust, take the SDK from this repository [default: the folder that fedctl was built from]
    #[arg(long, value_name = "URL")]
    git: Option<String>,
}

impl Init {
    pub fn run(self, form: Form) -> Result<ExitCode> {
        let project = init::init(&self.folder, self.language, self.git.as_deref())?;
        let test = match self.language {
            Language::Rust => "cargo test",
            Language::Python => "pytest    # where federation-sdk's wheel is installed",
            Language::Node => {
                "npm install PATH/TO/federation-sdk-*.tgz && npm test\n  PATH=$PWD/node_modules/.bin:$PATH"
            }
        };
        let folder = shell_word(&project.folder.to_string_lossy());
        let text = format!(
            "Wrote {folder}. To test it, and run its sample records:\n\n  cd {folder}\n  {test}\n  \
             fedctl dev up --file definitions.json --postgres\n  \
             fedctl batch submit first {} records.jsonl --key id\n  ./work",
            project.queue
        );
        form.print(&project, text)?;
        if self.language == Language::Rust && self.git.is_none() {
            tell(
                "Cargo.toml takes the SDK from a folder of this machine. For other machines and the Dockerfile, put its git URL there.",
            );
        }
        Ok(ExitCode::SUCCESS)
    }
}
