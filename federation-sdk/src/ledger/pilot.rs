//! A pilot runs some of a batch's records, while the others wait as if for a very long delay.

use std::num::NonZeroU16;

use super::{
    pages::Pages,
    state::{BatchId, Transition},
};
use crate::{
    error::Error,
    postgres::{Statements, Transaction},
};

/// Returns whether the batch is in a pilot, which holds the records that are then added.
pub(super) async fn begin(
    transaction: &Transaction,
    batch: BatchId,
    size: Option<NonZeroU16>,
) -> Result<bool, Error> {
    transaction.value(sql!("pilots/begin").bind(batch.0).bind(size.is_some())).await
}

/// Draws records until the pilot has `size`. It leaves the transaction's plans free.
pub(super) async fn draw(
    transaction: &Transaction,
    batch: BatchId,
    size: Option<NonZeroU16>,
) -> Result<(), Error> {
    transaction.plan_freely().await?;
    let size = size.map_or(0, |it| i64::from(it.get()));
    transaction.execute(Transition::DrawPilot.statement().bind(batch.0).bind(size)).await
}

/// Lets all its records run.
pub(super) async fn end(transaction: &Transaction, batch: BatchId) -> Result<(), Error> {
    let mut pages = Pages::of(batch);
    while let Some(page) = pages.next(transaction).await? {
        transaction.execute(Transition::EndPilot.statement().bind(batch.0).bind(page.ids)).await?;
    }
    transaction.execute(sql!("pilots/end").bind(batch.0)).await
}

pub(super) fn has_started(name: &str) -> Error {
    Error::conflict(format!("batch {name:?} is in no pilot, and has started already"))
}
