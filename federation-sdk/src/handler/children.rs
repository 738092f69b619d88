//! How a join's last step reads its children.

use std::{collections::VecDeque, fmt};

use federation_core::{DecodeError, Envelope, JobError, JobId, JobState, internal::decode_result};
use serde::de::DeserializeOwned;

use super::{Context, Members};

/// The most children that are read at once.
const PAGE: usize = 500;

/// A job that a last step has waited for.
///
/// If it set no result and made a join of its own, then the state, result and
/// error are those of that join's last step.
#[derive(Debug, Clone)]
pub struct Child {
    pub(crate) envelope: Envelope,
    pub(crate) state: JobState,
    pub(crate) result: Option<String>,
    pub(crate) error: Option<String>,
}

impl Child {
    /// The job's id.
    pub fn id(&self) -> JobId {
        self.envelope.id()
    }

    /// The job's queue, parent and payload.
    pub fn envelope(&self) -> &Envelope {
        &self.envelope
    }

    /// Done, unless the join runs [despite failures](crate::FanOut::despite_failures).
    pub fn state(&self) -> JobState {
        self.state
    }

    /// Decodes the result. No result counts as JSON's `null`, which an `Option` accepts.
    pub fn result<T: DeserializeOwned>(&self) -> Result<T, DecodeError> {
        decode_result(self.result_json())
    }

    /// The result as JSON, if the job set one.
    pub fn result_json(&self) -> Option<&str> {
        self.result.as_deref()
    }

    /// The cause, if the job is dead.
    pub fn error(&self) -> Option<&str> {
        self.error.as_deref()
    }
}

/// A last step's children, a page at a time, from [`Context::children`].
pub struct Children<'a> {
    ctx: &'a Context,
    members: Members,
    /// The ids that have not been read yet, once they are known.
    unread: Option<VecDeque<JobId>>,
    page: std::vec::IntoIter<Child>,
}

impl<'a> Children<'a> {
    pub(super) fn new(ctx: &'a Context, members: Members) -> Self {
        Self { ctx, members, unread: None, page: <_>::default() }
    }

    /// The next child, or `None` after the last. An outage is waited out.
    pub async fn next(&mut self) -> Result<Option<Child>, JobError> {
        if let Some(child) = self.page.next() {
            return Ok(Some(child));
        }
        let (ctx, members, joins) = (self.ctx, self.members, self.ctx.joins()?);
        let unread = match &mut self.unread {
            Some(unread) => unread,
            none => none.insert(ctx.retrying(|| joins.members(members)).await?.into()),
        };
        let ids: Vec<_> = unread.iter().take(PAGE).copied().collect();
        if ids.is_empty() {
            return Ok(None);
        }
        let page = ctx.retrying(|| joins.read(&ids)).await?;
        // A short page is one that reached its limit in bytes. A gap is a child that is gone.
        if page.is_empty() || page.iter().zip(&ids).any(|(child, id)| child.id() != *id) {
            return Err(JobError::dead_letter("the ledger no longer has this job's children"));
        }
        unread.drain(..page.len());
        self.page = page.into_iter();
        Ok(self.page.next())
    }
}

impl fmt::Debug for Children<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Children").finish_non_exhaustive()
    }
}
