//! Deletes a batch from the ledger.

use crate::{
    error::{Error, ErrorKind},
    ledger::{
        Batch,
        pages::{Page, Pages},
        state::State,
    },
    postgres::{Statements, row},
};

row! {
    struct DeletedBatch {
        is_cancelled: bool,
        pending: i64,
    }
}

row! {
    struct DeletedJob {
        state: State,
        is_running: bool,
    }
}

impl Batch {
    /// Deletes the batch from the ledger. It is refused, as
    /// [`ErrorKind::Busy`], while jobs are pending.
    pub async fn forget(&self) -> Result<(), Error> {
        self.delete(|pending| {
            let text =
                format!("batch {:?} has {pending} jobs pending, which would be lost", self.name);
            (pending == 0).then_some(()).ok_or_else(|| Error::new(ErrorKind::Busy, text))
        })
        .await
    }

    /// Deletes the batch even with jobs pending. Those never run, and the running ones
    /// are [told to stop](crate::Context::cancelled).
    pub async fn abandon(&self) -> Result<(), Error> {
        self.delete(|_| Ok(())).await
    }

    async fn delete(
        &self,
        check_pending: impl Fn(usize) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let (id, transaction) = (self.id().await?, self.database.begin().await?);
        let batch: DeletedBatch = transaction.one(sql!("delete_batch").bind(id.0)).await?;
        check_pending(batch.pending as usize)?;
        let mut pages = Pages::of(id);
        while let Some(Page { ids, after, up_to }) = pages.next(&transaction).await? {
            transaction.execute(sql!("reruns/forget").bind(id.0).bind(after).bind(up_to)).await?;
            let jobs: Vec<DeletedJob> =
                transaction.all(sql!("delete_jobs").bind(id.0).bind(ids)).await?;
            // A replay may have made a dead job pending since the count.
            let is_pending = |job: &&DeletedJob| {
                job.state.is_pending() && (job.is_running || !batch.is_cancelled)
            };
            check_pending(jobs.iter().filter(is_pending).count())?;
        }
        transaction.commit().await?;
        self.record("batch forget", None).await
    }
}
