//! `fedctl dlq purge`: deletes dead jobs.

use anyhow::{Result, ensure};
use federation_sdk::Config;
use serde_json::json;

use super::{interrupt::Interrupt, selection::SelectionArgs};
use crate::{
    commands::actor,
    ops::dlq::{self, Selection},
    output::{Form, confirm, tell},
    text::counted,
};

/// Delete dead jobs for good. Asks first
#[derive(clap::Args)]
#[command(after_help = "Example:\n  fedctl dlq purge ocr --group 5f1c9a2e --yes")]
pub struct Purge {
    #[command(flatten)]
    selection: SelectionArgs,
    /// Do not ask
    #[arg(long, short)]
    yes: bool,
}

impl Purge {
    pub async fn run(self, form: Form) -> Result<()> {
        let (config, selection) = (Config::from_env()?, Selection::from(self.selection));
        let (dlq, interrupt) = (selection.domain.dlq(), Interrupt::default());
        let agreed = if self.yes { None } else { Some(dlq::count(&config, &selection).await?) };
        if let Some(dlq::Counted { count: count @ 1.., .. }) = agreed {
            confirm(&format!("{} from {dlq}", counted(count, "job")))?;
        }
        let purged =
            interrupt.run(dlq::purge(&config, &selection, agreed, interrupt.stop()), || {}).await?;
        let text = format!("Deleted {} from {dlq}.", counted(purged, "job"));
        form.print(&json!({"purged": purged}), text)?;
        // A purge needs no database, so one that is down does not fail it.
        if let Err(error) =
            dlq::record_purge(&config, &actor::current(), &selection.domain, purged).await
        {
            tell(format!("warning: {error:#}"));
        }
        ensure!(!interrupt.cut_short(), "interrupted: the other jobs stay in {dlq}");
        Ok(())
    }
}
