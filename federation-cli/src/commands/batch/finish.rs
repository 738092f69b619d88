//! `fedctl batch finish`: sends dead jobs again.

use std::{num::NonZeroU16, process::ExitCode};

use anyhow::Result;
use federation_sdk::Batch;
use serde_json::json;

use super::report::causes_table;
use crate::{
    output::{self, Form, tell},
    text::{counted, shell_word},
};

pub(super) async fn finish(
    batch: &Batch,
    name: &str,
    canaries: Option<NonZeroU16>,
    form: Form,
) -> Result<ExitCode> {
    let finished = match canaries {
        Some(count) => {
            tell(format!(
                "Trying {} of each cause first. This needs a worker.",
                counted(count.get(), "dead job")
            ));
            batch.finish_with_canaries(count).await?
        }
        None => batch.finish().await?,
    };
    let (replayed, republished, failing) =
        (finished.replayed, finished.republished, &finished.still_failing);
    let mut text = format!(
        "Replayed {}, and republished {republished} that were in their queue. `fedctl batch wait {}` follows them.",
        counted(replayed, "dead job"),
        shell_word(name),
    );
    if !failing.is_empty() {
        text += &format!(
            "\n\nThese causes still fail, and their jobs stay dead:\n{}",
            causes_table(failing)
        );
    }
    let key_taken = &finished.key_taken;
    if let Some(id) = key_taken.first() {
        text += &format!(
            "\nLeft {} dead, such as {id}: a later job has taken its key.",
            counted(key_taken.len(), "job")
        );
    }
    form.print(
        &json!({"replayed": replayed, "republished": republished, "still_failing": failing, "key_taken": key_taken}),
        text,
    )?;
    Ok(output::exit_status(failing.is_empty() && key_taken.is_empty()))
}
