//! Builds a join: children, and a last step that runs once they are done.

use std::{collections::HashSet, fmt, time::UNIX_EPOCH};

use federation_core::{
    Job, JobError, JobId,
    internal::{TRACKED_BATCH, id_from_uuid, uuid_of},
};
use serde_json::value::{RawValue, to_raw_value};
use uuid::Uuid;

use super::{Context, JoinRule, NewJoin};
use crate::publish::{Lineage, Outgoing, PublishError, PublishOptions};

/// The children of a join, from [`Context::fan_out`]. Nothing is recorded or sent
/// until [`then`](Self::then) names the last step.
#[must_use = "a fan-out publishes nothing until `then` is awaited"]
pub struct FanOut<'a> {
    ctx: &'a Context,
    children: Result<Vec<Planned>, JobError>,
    rule: JoinRule,
}

/// A job whose id is not known yet.
struct Planned {
    payload: Box<RawValue>,
    default_queue: &'static str,
    options: PublishOptions,
}

impl Planned {
    fn new<J: Job>(job: &J, options: PublishOptions) -> Result<Self, JobError> {
        let payload = to_raw_value(job).map_err(|error| {
            JobError::dead_letter(format!("the payload cannot be written as JSON: {error}"))
        })?;
        Ok(Self { payload, default_queue: J::QUEUE, options })
    }

    fn queue(&self) -> &str {
        self.options.queue.as_deref().unwrap_or(self.default_queue)
    }

    /// The job's name among its like: its queue, with its key or else its position.
    fn name(&self, position: usize) -> String {
        match self.options.key() {
            Some(key) => format!("{}/key/{key}", self.queue()),
            None => format!("{}/position/{position}", self.queue()),
        }
    }

    fn encode(&self, id: JobId, ctx: &Context) -> Result<Outgoing, PublishError> {
        let lineage = Lineage { parent_id: Some(ctx.id()), batch: ctx.joined_batch() };
        let mut job = Outgoing::with_id(id, lineage, self.queue(), &self.payload, &self.options)?;
        ctx.pass_on(&mut job, &self.options);
        Ok(job)
    }
}

fn derived_id(from: JobId, name: &str) -> JobId {
    id_from_uuid(Uuid::new_v5(&uuid_of(from), name.as_bytes()))
}

impl<'a> FanOut<'a> {
    pub(super) fn new<J: Job>(
        ctx: &'a Context,
        children: impl Iterator<Item = (J, PublishOptions)>,
    ) -> Self {
        let children = children.map(|(job, options)| Planned::new(&job, options)).collect();
        Self { ctx, children, rule: JoinRule::AllDone }
    }

    /// Runs the last step once every child has ended, even if some are dead or
    /// cancelled. [`Context::failures`] tells it which.
    pub fn despite_failures(self) -> Self {
        Self { rule: JoinRule::AllEnded, ..self }
    }

    /// Records the children and `last_step` in one transaction, and returns the last step's id.
    ///
    /// If this job runs again it makes no second join, and the first run's children
    /// stand. If its payload was edited and it now gives other jobs, this fails it. An outage is waited out, as in [`Context::publish`].
    pub fn then<J: Job>(
        self,
        last_step: &J,
    ) -> impl Future<Output = Result<JobId, JobError>> + Send + use<'a, J> {
        self.then_with(last_step, PublishOptions::new())
    }

    /// As [`then`](Self::then), with a key or another queue. A job's joins are told apart
    /// by their last step's queue and key, or else by their order. So give keys if a
    /// run can skip a join that an earlier run made.
    pub fn then_with<J: Job>(
        self,
        last_step: &J,
        options: PublishOptions,
    ) -> impl Future<Output = Result<JobId, JobError>> + Send + use<'a, J> {
        let ctx = self.ctx;
        let join = Planned::new(last_step, options).and_then(|last_step| self.encode(&last_step));
        async move {
            let (join, joins) = (join?, ctx.joins()?);
            ctx.retrying(|| joins.add(&join)).await?;
            Ok(join.last_step.id)
        }
    }

    /// Every id derives from the parent's, so that a second run finds the same join.
    fn encode(self, last_step: &Planned) -> Result<NewJoin, JobError> {
        let Self { ctx, children, rule } = self;
        let made = ctx.envelope().created_at().duration_since(UNIX_EPOCH).unwrap_or_default();
        let origin = match ctx.joined_batch() {
            Some(batch) if batch != TRACKED_BATCH => format!("batch/{batch}"),
            // A job that is published again under its key has its old id, but is a new parent.
            _ => made.as_millis().to_string(),
        };
        let name = last_step.name(ctx.next_join_to(last_step.queue()));
        let id = derived_id(ctx.id(), &format!("join/{origin}/{name}"));
        let mut seen = HashSet::new();
        let children = children?.into_iter().enumerate().filter_map(|(position, child)| {
            let id = derived_id(id, &child.name(position));
            seen.insert(id).then(|| child.encode(id, ctx))
        });
        let children = children.collect::<Result<_, _>>().map_err(JobError::dead_letter)?;
        let last_step = last_step.encode(id, ctx).map_err(JobError::dead_letter)?;
        Ok(NewJoin { parent: ctx.id(), last_step, children, rule })
    }
}

impl fmt::Debug for FanOut<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FanOut").finish_non_exhaustive()
    }
}
