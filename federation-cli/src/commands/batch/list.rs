//! `fedctl batch list`: one line for each batch.

use anyhow::Result;
use federation_sdk::Config;

use super::report::status_json;
use crate::{
    ops::{self, batches::BatchSummary},
    output::{self, Form},
    text::time,
};

pub(super) async fn list(config: &Config, form: Form) -> Result<()> {
    let mut rows = Vec::new();
    for BatchSummary { name, created_at, status } in ops::batches::list(config).await? {
        let at = time(created_at);
        if form == Form::Json {
            let mut value = status_json(&name, &status);
            value["created_at"] = at.as_str().into();
            output::json(&value)?;
        }
        let [total, done, dead, pending] =
            [status.total, status.done, status.dead, status.pending].map(|n| n.to_string());
        rows.push([name, at, total, done, dead, pending]);
    }
    if form == Form::Text {
        output::line(output::table(
            ["BATCH", "SUBMITTED", "TOTAL", "DONE", "DEAD", "PENDING"],
            rows,
        ))?;
    }
    Ok(())
}
