use std::process::ExitCode;

use anyhow::Result;
use federation_sdk::{Config, internal::Counter};
use serde_json::json;

use crate::{
    definitions,
    inspect::{self, Change, ConsumerTimeouts, Finding, Shape},
    management::Management,
    output::{self, Form, counted},
};

/// Compare the live broker with the definitions and the fleet's rules
///
/// Changes nothing. Exits 1 if it finds a problem; a note does not count.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  fedctl doctor --file definitions.json")]
pub struct Doctor {
    #[command(flatten)]
    definitions: definitions::Source,
}

impl Doctor {
    pub async fn run(self, form: Form) -> Result<ExitCode> {
        let config = Config::from_env()?;
        let api = Management::new(&config)?;
        let file = self.definitions.load(&api.vhost)?;
        let live = Shape::fetch(&api).await?;
        let mut wanted = live.complete(file);
        inspect::keep_live_timeouts(&mut wanted, &live);

        let mut findings = inspect::hazards(&live);
        findings.extend(inspect::changes(&wanted, &live).iter().map(Change::finding));
        findings.extend(inspect::mismatches(&wanted, &live));
        findings.extend(inspect::backlogs(&live, &api, &Counter::connect(&config).await?).await?);
        findings.extend(ConsumerTimeouts::fetch(&api).await?.findings(&live));
        findings.extend(inspect::alarms_and_clients(&api).await);

        let problems = findings.iter().filter(|finding| Finding::is_problem(finding)).count();
        let mut lines = inspect::describe(&findings);
        lines.push(format!("Found {}.", counted(problems, "problem")));
        form.print(&json!({"problems": problems, "findings": findings}), lines.join("\n"))?;
        Ok(output::exit_status(problems == 0))
    }
}
