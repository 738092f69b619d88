//! `fedctl doctor`: prints what the checks of the live broker found.

use std::process::ExitCode;

use anyhow::Result;
use federation_sdk::Config;
use serde_json::json;

use super::definitions::DefinitionsFile;
use crate::{
    doctor::Finding,
    ops,
    output::{self, Form},
    text::{counted, plain},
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
        let problems = findings.iter().filter(|finding| finding.is_problem()).count();
        let mut lines = describe(&findings);
        lines.push(format!("Found {}.", counted(problems, "problem")));
        form.print(&json!({"problems": problems, "findings": findings}), lines.join("\n"))?;
        Ok(output::exit_status(problems == 0))
    }
}

/// One paragraph for the objects that share a fault and a remedy, problems first.
pub fn describe(findings: &[Finding]) -> Vec<String> {
    let mut groups: Vec<(&Finding, Vec<String>)> = Vec::new();
    for finding in findings {
        let is_alike =
            |other: &Finding| other.fault == finding.fault && other.remedy == finding.remedy;
        match groups.iter_mut().find(|(other, _)| is_alike(other)) {
            Some((_, objects)) => objects.push(plain(&finding.object)),
            None => groups.push((finding, vec![plain(&finding.object)])),
        }
    }
    groups.sort_by_key(|(finding, _)| finding.severity);
    let paragraph = |(finding, objects): (&Finding, Vec<String>)| {
        let label = if finding.is_problem() { "PROBLEM" } else { "note" };
        format!(
            "{label}: {}\n  where:  {}\n  remedy: {}\n",
            plain(&finding.fault),
            objects.join(", "),
            plain(&finding.remedy)
        )
    };
    groups.into_iter().map(paragraph).collect()
}
