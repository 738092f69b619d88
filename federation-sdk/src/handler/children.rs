//! How a join's last step reads its children.

use std::{collections::VecDeque, fmt};

use federation_core::{JobError, JobId};

use super::{Child, Context, Members};

/// The most children that are read at once.
const PAGE: usize = 500;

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
