//! Goes through a batch's jobs a page at a time, so that each statement ends within its deadline.

use uuid::Uuid;

use super::state::BatchId;
use crate::{error::Error, postgres::Statements};

/// The ids of a batch, in their own order.
pub(super) struct Pages {
    batch: BatchId,
    /// `None` after the last page.
    after: Option<Uuid>,
}

/// The ranges of all pages cover every id. The last page has no job.
pub(super) struct Page {
    pub ids: Vec<Uuid>,
    pub after: Uuid,
    pub up_to: Uuid,
}

impl Pages {
    pub(super) fn of(batch: BatchId) -> Self {
        Self { batch, after: Some(Uuid::nil()) }
    }

    pub(super) async fn next(&mut self, database: &impl Statements) -> Result<Option<Page>, Error> {
        let Some(after) = self.after else { return Ok(None) };
        let ids: Vec<Uuid> =
            database.values(sql!("next_ids").bind(self.batch.0).bind(after)).await?;
        self.after = ids.last().copied();
        Ok(Some(Page { ids, after, up_to: self.after.unwrap_or(Uuid::max()) }))
    }
}
