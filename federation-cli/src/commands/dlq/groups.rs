//! `fedctl dlq groups`: prints the groups that `ops::dlq` sorts dead jobs into.

use anyhow::Result;
use federation_sdk::Config;
use serde_json::json;

use super::selection::SelectionArgs;
use crate::{
    ops::dlq::{self, MAX_GROUPS, Selection},
    ops::headline,
    output::{self, Form, tell},
    text::{known, short, time},
};

/// Group dead jobs by queue, reason and the shape of their error
///
/// A stack trace counts by the line that names its error, and ids, numbers, paths
/// and quoted values are masked. A group's id is the same in
/// every run: give it to --group.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  fedctl dlq groups ocr")]
pub struct Groups {
    #[command(flatten)]
    selection: SelectionArgs,
}

impl Groups {
    pub async fn run(self, form: Form) -> Result<()> {
        let (config, selection) = (Config::from_env()?, Selection::from(self.selection));
        let dlq::Groups { groups, ungrouped } = dlq::group(&config, &selection).await?;
        if form == Form::Json {
            for group in &groups {
                output::json(&json!({
                    "group": group.id, "queue": group.queue, "reason": group.reason, "count": group.count,
                    "first": group.first.map(time), "last": group.last.map(time),
                    "shape": group.shape(),
                    "sample": {"id": group.sample_id, "error": group.sample_error},
                }))?;
            }
        } else if groups.is_empty() {
            output::line(format!("No job in {} matches.", selection.domain.dlq()))?;
        } else {
            let rows = groups.iter().map(|group| {
                let [first, last] = [group.first, group.last].map(|at| known(at.map(time)));
                let (queue, sample) =
                    (known(group.queue.as_ref()), short(headline(&group.sample_error), 120));
                [
                    group.id.clone(),
                    group.count.to_string(),
                    queue,
                    group.reason.to_string(),
                    first,
                    last,
                    sample,
                ]
            });
            output::line(output::table(
                ["GROUP", "COUNT", "QUEUE", "REASON", "FIRST", "LAST", "SAMPLE"],
                rows,
            ))?;
        }
        if ungrouped > 0 {
            tell(format!(
                "{ungrouped} more jobs fall outside these {MAX_GROUPS} groups: narrow them with --error."
            ));
        }
        Ok(())
    }
}
