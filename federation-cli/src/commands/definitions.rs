//! The `--file` option of the commands that read definitions.

use std::path::PathBuf;

#[derive(clap::Args)]
pub struct DefinitionsFile {
    /// A definitions file [default: the built-in definitions]
    #[arg(long, value_name = "F")]
    pub file: Option<PathBuf>,
}
