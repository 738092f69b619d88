//! The part of [`Context`] that makes and reads joins.

use federation_core::{Job, JobError, JobState, internal::TRACKED_BATCH};
use serde::de::DeserializeOwned;

use super::{Child, Children, Context, FanOut, Joins, Members};
use crate::publish::PublishOptions;

impl Context {
    /// Starts a join: `children` run, and then a last step runs once, when this
    /// job, they and all their descendants are done. The worker needs a database.
    ///
    /// A dead child blocks the last step until a replay gets it done. A cancelled
    /// child cancels it.
    ///
    /// ```no_run
    /// # use federation_sdk::*;
    /// # #[derive(serde::Serialize, serde::Deserialize)]
    /// # struct Page { number: u32 }
    /// # impl Job for Page { const QUEUE: &'static str = "docs.page"; }
    /// # #[derive(serde::Serialize, serde::Deserialize)]
    /// # struct Assemble;
    /// # impl Job for Assemble { const QUEUE: &'static str = "docs.assemble"; }
    /// # async fn example(ctx: &Context) -> JobResult {
    /// ctx.fan_out((1..=10).map(|number| Page { number })).then(&Assemble).await?;
    /// # Ok(()) }
    /// ```
    pub fn fan_out<J: Job>(&self, children: impl IntoIterator<Item = J>) -> FanOut<'_> {
        self.fan_out_with(children.into_iter().map(|job| (job, PublishOptions::new())))
    }

    /// As [`fan_out`](Self::fan_out), with options for each child. A key holds within
    /// this join alone: children with one key are one child, and must have one payload.
    pub fn fan_out_with<J: Job>(
        &self,
        children: impl IntoIterator<Item = (J, PublishOptions)>,
    ) -> FanOut<'_> {
        FanOut::new(self, children.into_iter())
    }

    /// In a last step, its children in the order they were given. It keeps only a
    /// page of them in memory. Any other job has none.
    pub fn children(&self) -> Children<'_> {
        Children::new(self, Members::Children)
    }

    /// In a last step, the results of its children that are done, in order.
    /// One that does not decode as `T` gives an error that parks this job.
    pub async fn results<T: DeserializeOwned>(&self) -> Result<Vec<T>, JobError> {
        let (mut children, mut results) = (self.children(), Vec::new());
        while let Some(child) = children.next().await? {
            if child.state() == JobState::Done {
                let fault = |error| JobError::dead_letter(format!("child {}: {error}", child.id()));
                results.push(child.result().map_err(fault)?);
            }
        }
        Ok(results)
    }

    /// In a last step that runs [despite failures](FanOut::despite_failures), the
    /// children and their descendants that are dead or cancelled.
    pub async fn failures(&self) -> Result<Vec<Child>, JobError> {
        let (mut failed, mut failures) = (Children::new(self, Members::Failures), Vec::new());
        while let Some(child) = failed.next().await? {
            failures.push(child);
        }
        Ok(failures)
    }

    /// A worker that lacks a database needs an operator, so it holds.
    pub(super) fn joins(&self) -> Result<&dyn Joins, JobError> {
        self.0.services.joins.as_deref().ok_or_else(|| {
            JobError::unavailable(
                "a join needs a database: set FEDERATION_DATABASE_URL, in a worker that is built \
                 with the SDK's feature `postgres`",
            )
        })
    }

    /// The batch that this job's joins belong to. Those of a plain job are tracked.
    pub(super) fn joined_batch(&self) -> Option<&str> {
        let own = self.envelope().batch().filter(|_| self.0.services.has_row);
        own.or(Some(TRACKED_BATCH))
    }
}
