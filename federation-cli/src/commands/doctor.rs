//! `fedctl doctor`: prints what the checks of the live broker found.

use std::process::ExitCode;

use anyhow::Result;
use federation_sdk::Config;

use super::definitions::DefinitionsFile;
use crate::{
    doctor::{Finding, grouped},
    ops::{self, doctor::Report},
    output::{self, Form},
    text::{counted, plain, short},
};

/// Compare the live broker with the definitions and the fleet's rules
///
/// Changes nothing. Exits 1 if it finds a problem; a note does not count.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  fedctl doctor --file definitions.json")]
pub struct Doctor {
    #[command(flatten)]
    definitions: DefinitionsFile,
}

impl Doctor {
    pub async fn run(self, form: Form) -> Result<ExitCode> {
        let findings =
            ops::doctor::examine(&Config::from_env()?, self.definitions.file.as_deref()).await?;
        let report @ Report { problems, .. } = Report::of(&findings);
        let mut lines = describe(&findings);
        lines.push(format!("Found {}.", counted(problems, "problem")));
        form.print(&report, lines.join("\n"))?;
        Ok(output::exit_status(problems == 0))
    }
}

/// One paragraph for the objects that share a fault and a remedy, problems first.
pub fn describe(findings: &[Finding]) -> Vec<String> {
    let paragraph = |(finding, objects): (&Finding, Vec<&str>)| {
        let label = if finding.is_problem() { "PROBLEM" } else { "note" };
        let error = finding
            .error
            .as_deref()
            .map(|it| format!("\n  error:  {}", short(ops::headline(it), 200)))
            .unwrap_or_default();
        format!(
            "{label}: {}\n  where:  {}{error}\n  remedy: {}\n",
            plain(&finding.fault),
            plain(&objects.join(", ")),
            plain(&finding.remedy)
        )
    };
    grouped(findings).into_iter().map(paragraph).collect()
}
