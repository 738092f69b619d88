//! `fedctl batch finish`: sends dead and lost jobs again.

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
        "Replayed {}, and republished {republished} that the broker may have lost. `fedctl batch wait {}` follows them.",
        counted(replayed, "dead job"),
        shell_word(name),
    );
    if !failing.is_empty() {
        text += &format!(
            "\n\nThese causes still fail, and their jobs stay dead:\n{}",
            causes_table(failing)
        );
    }
    form.print(
        &json!({"replayed": replayed, "republished": republished, "still_failing": failing}),
        text,
    )?;
    Ok(output::exit_status(failing.is_empty()))
}
