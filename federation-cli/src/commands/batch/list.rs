//! `fedctl batch list`: one line for each batch.

use anyhow::Result;
use federation_sdk::Config;

use crate::{
    ops::batches::{self, BatchReport},
    output::{self, Form},
    text::time,
};

pub(super) async fn list(config: &Config, form: Form) -> Result<()> {
    let batches = batches::list(config).await?;
    if form == Form::Json {
        return Ok(batches.iter().try_for_each(output::json)?);
    }
    let rows = batches.iter().map(|batch| {
        let BatchReport { name, status, .. } = &batch.report;
        let [total, done, dead, pending, cancelled] =
            [status.total, status.done, status.dead, status.pending, status.cancelled]
                .map(|jobs| jobs.to_string());
        let state = batch.report.state().name().to_owned();
        [name.clone(), time(batch.created_at), total, done, dead, pending, cancelled, state]
    });
    let header = ["BATCH", "SUBMITTED", "TOTAL", "DONE", "DEAD", "PENDING", "CANCELLED", "STATE"];
    Ok(output::line(output::table(header, rows))?)
}
