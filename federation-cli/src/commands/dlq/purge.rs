use std::{
    collections::HashSet,
    io::{self, IsTerminal},
    ops::ControlFlow,
};

use anyhow::{Result, ensure};
use federation_sdk::Config;
use serde_json::json;

use crate::{
    interrupt::Interrupt,
    output::{Form, counted, tell},
    selection::Selection,
};

/// Delete dead jobs for good. Asks first
#[derive(clap::Args)]
#[command(after_help = "Example:\n  fedctl dlq purge ocr --group 5f1c9a2e --yes")]
pub struct Purge {
    #[command(flatten)]
    selection: Selection,
    /// Do not ask
    #[arg(long, short)]
    yes: bool,
}

impl Purge {
    pub async fn run(self, form: Form) -> Result<()> {
        let (config, dlq) = (Config::from_env()?, self.selection.domain.dlq());
        let interrupt = Interrupt::default();
        let pass = if self.yes {
            self.selection.open(&config).await?
        } else {
            // Only what was counted in the question goes, whatever arrives meanwhile.
            let (mut agreed, mut count) = (HashSet::new(), 0);
            let browsing = self.selection.browse(|job| {
                agreed.insert((job.id(), job.failed_at()));
                count += 1;
                Ok(ControlFlow::Continue(()))
            });
            browsing.await?;
            if count > 0 {
                confirm(&format!("{} from {dlq}", counted(count, "job")))?;
            }
            let pass = self.selection.open(&config).await?.with_limit(count);
            pass.with_filter(move |job| agreed.contains(&(job.id(), job.failed_at())))
        };
        let purged = interrupt.run(interrupt.attach(pass).purge(), || {}).await?;
        let text = format!("Deleted {} from {dlq}.", counted(purged, "job"));
        form.print(&json!({"purged": purged}), text)?;
        ensure!(!interrupt.cut_short(), "interrupted: the other jobs stay in {dlq}");
        Ok(())
    }
}

/// Fails unless the operator agrees to delete `what`.
pub fn confirm(what: &str) -> Result<()> {
    ensure!(io::stdin().is_terminal(), "this would delete {what} for good: give --yes to go ahead");
    tell(format!("Delete {what} for good? [y/N]"));
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    ensure!(matches!(&*answer.trim().to_lowercase(), "y" | "yes"), "nothing was deleted");
    Ok(())
}
