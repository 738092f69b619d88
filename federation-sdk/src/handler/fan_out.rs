//! Builds a join: children, and a last step that runs once they are done.

use std::{collections::HashMap, fmt};

use federation_core::{Job, JobError, JobId, internal::same_payload};
use serde_json::value::{RawValue, to_raw_value};

use super::{
    Context, JoinRule, NewJoin,
    follow_ups::{derived_id, key_conflict},
    run_steps::expect_outside_step,
};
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
    /// If this job runs again it makes no second join. The children that it asks for again are
    /// kept, the others are cancelled, and new ones are added. An outage is waited out, as in
    /// [`Context::publish`].
    pub fn then<J: Job>(
        self,
        last_step: &J,
    ) -> impl Future<Output = Result<JobId, JobError>> + Send + use<'a, J> {
        self.then_with(last_step, PublishOptions::new())
    }

    /// As [`then`](Self::then), with a key or another queue. A job's joins are told apart
    /// by their last step's queue and key, or else by their order. One that the successful run
    /// does not ask for is cancelled, unless that run resumed from a checkpoint saved after it.
    pub fn then_with<J: Job>(
        self,
        last_step: &J,
        options: PublishOptions,
    ) -> impl Future<Output = Result<JobId, JobError>> + Send + use<'a, J> {
        let ctx = self.ctx;
        let join = Planned::new(last_step, options).and_then(|last_step| self.encode(&last_step));
        async move {
            let (join, joins) = (join?, ctx.joins()?);
            ctx.retrying(|| joins.add(&join)).await
        }
    }

    /// Every id derives from the parent's, so that a second run finds the same join.
    fn encode(self, last_step: &Planned) -> Result<NewJoin, JobError> {
        let Self { ctx, children, rule } = self;
        expect_outside_step("a join")?;
        ctx.0.services.report.forced().map_or(Ok(()), Err)?;
        let name = last_step.name(ctx.0.asked.lock().count(last_step.queue()));
        let id = derived_id(ctx.id(), &format!("join/{}/{name}", ctx.origin()));
        let (planned, mut seen, mut children) =
            (children?, HashMap::<_, Box<RawValue>>::new(), Vec::new());
        for (position, child) in planned.into_iter().enumerate() {
            let id = derived_id(id, &child.name(position));
            let job = child.encode(id, ctx).map_err(JobError::dead_letter)?;
            let Some(key) = child.options.key() else {
                children.push(job);
                continue;
            };
            match seen.get(&id).map(|first| same_payload(first.get(), child.payload.get())) {
                Some(false) if !child.options.keeps_first => {
                    return Err(JobError::dead_letter(key_conflict(key, &job.queue)));
                }
                Some(_) => {}
                None => {
                    seen.insert(id, child.payload);
                    children.push(job);
                }
            }
        }
        let last_step = last_step.encode(id, ctx).map_err(JobError::dead_letter)?;
        Ok(NewJoin { last_step, children, rule })
    }
}

impl fmt::Debug for FanOut<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FanOut").finish_non_exhaustive()
    }
}
