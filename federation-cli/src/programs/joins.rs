//! The worker's side of a program's joins. Children may be too many for one line, so
//! a connection remembers those that it has been sent, and its place in a listing.

use federation_sdk::{Context, JobError, JobId, PublishOptions};
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use super::{
    protocol::{ChildFacts, Join, Listing, NewChild},
    run::Run,
};
use crate::input::Payload;

/// These bound the worker's memory, which holds all of a join until it is recorded.
const MAX_CHILDREN: usize = 1_000_000;
const MAX_CHILDREN_BYTES: usize = 256 << 20;
/// A page of a listing ends with the child that reaches either of these.
const PAGE_CHILDREN: usize = 500;
const PAGE_BYTES: usize = 512 << 10;

/// What one connection holds for one run.
#[derive(Default)]
pub(super) struct Joins {
    run_token: String,
    added: Vec<(Payload, PublishOptions)>,
    added_bytes: usize,
    cursor: Option<Cursor>,
}

impl Joins {
    /// Forgets what an earlier job left, since a persistent program may keep its connection.
    pub(super) fn of(&mut self, run: &Run) -> &mut Self {
        if self.run_token != run.token {
            *self = Self { run_token: run.token.clone(), ..Self::default() };
        }
        self
    }

    pub(super) fn added(&self) -> usize {
        self.added.len()
    }

    pub(super) fn add(
        &mut self,
        children: Vec<NewChild>,
        options: &PublishOptions,
    ) -> Result<(), JobError> {
        for NewChild { payload, key } in children {
            self.added_bytes += payload.0.get().len() + key.as_ref().map_or(0, String::len);
            if self.added.len() == MAX_CHILDREN || self.added_bytes > MAX_CHILDREN_BYTES {
                self.take_added();
                return Err(JobError::dead_letter(
                    "the join is over the limit of 1,000,000 children or 256 MiB: \
                     split it into joins within a join",
                ));
            }
            let options = key.into_iter().fold(options.clone(), PublishOptions::with_key);
            self.added.push((payload, options));
        }
        Ok(())
    }

    fn take_added(&mut self) -> Vec<(Payload, PublishOptions)> {
        self.added_bytes = 0;
        std::mem::take(&mut self.added)
    }

    /// Records the added children with their last step, and returns its id.
    pub(super) async fn join(&mut self, ctx: &Context, join: Join) -> Result<JobId, JobError> {
        let fan_out = ctx.fan_out_with(self.take_added());
        let fan_out = if join.despite_failures { fan_out.despite_failures() } else { fan_out };
        let payload = join.payload.map_or_else(|| ctx.envelope().payload(), Ok)?;
        fan_out.then_with(&payload, join.options).await
    }

    /// The page that follows the first `from` jobs of the listing. It is empty at the end.
    pub(super) async fn page(
        &mut self,
        ctx: &Context,
        listing: Listing,
        from: usize,
    ) -> Result<Vec<ChildFacts>, JobError> {
        let kept = self.cursor.take().filter(|it| it.listing == listing && it.position <= from);
        let mut cursor = kept.unwrap_or_else(|| Cursor::open(ctx.clone(), listing));
        let (mut page, mut bytes) = (Vec::new(), 0);
        while page.len() < PAGE_CHILDREN
            && bytes < PAGE_BYTES
            && let Some(child) = cursor.children.recv().await.transpose()?
        {
            cursor.position += 1;
            if cursor.position > from {
                bytes += child.bytes();
                page.push(child);
            }
        }
        self.cursor = Some(cursor);
        Ok(page)
    }
}

/// A place in a listing. A task does the reading, because the SDK's reader borrows its context.
struct Cursor {
    listing: Listing,
    position: usize,
    children: mpsc::Receiver<Result<ChildFacts, JobError>>,
    _reading: AbortOnDropHandle<()>,
}

impl Cursor {
    fn open(ctx: Context, listing: Listing) -> Self {
        let (sender, children) = mpsc::channel(1);
        let reading = async move {
            if let Err(error) = read(&ctx, listing, &sender).await {
                _ = sender.send(Err(error)).await;
            }
        };
        let reading = AbortOnDropHandle::new(tokio::spawn(reading.in_current_span()));
        Self { listing, position: 0, children, _reading: reading }
    }
}

/// A send cannot fail, because the task ends with its receiver.
async fn read(
    ctx: &Context,
    listing: Listing,
    sender: &mpsc::Sender<Result<ChildFacts, JobError>>,
) -> Result<(), JobError> {
    match listing {
        Listing::Children => {
            let mut children = ctx.children();
            while let Some(child) = children.next().await? {
                _ = sender.send(Ok(ChildFacts::of(&child)?)).await;
            }
        }
        Listing::Failures => {
            for child in ctx.failures().await? {
                _ = sender.send(Ok(ChildFacts::of(&child)?)).await;
            }
        }
    }
    Ok(())
}
