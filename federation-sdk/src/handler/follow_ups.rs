//! The part of [`Context`] that publishes follow-ups, and names them so that a job which runs
//! again adds none twice.

use federation_core::{
    Job, JobError, JobId, QueueName,
    internal::{TRACKED_BATCH, bounded, canonical, fresh_id, id_from_uuid, ledger_batch, uuid_of},
};
use serde_json::value::to_raw_value;
use uuid::Uuid;

use super::{Context, asked::digest, run_steps::expect_outside_step};
use crate::publish::{Lineage, Outgoing, PublishOptions};

pub(super) fn derived_id(from: JobId, name: &str) -> JobId {
    id_from_uuid(Uuid::new_v5(&uuid_of(from), name.as_bytes()))
}

pub(crate) fn key_conflict(key: &str, queue: &QueueName) -> String {
    bounded(&format!(
        "key {key:?} already names a job in {queue} with another payload, which this cannot replace: give each follow-up a key \
         of its own, or keep the first with `keeping_first` or `--keep-first`"
    ))
}

impl Context {
    /// Publishes a follow-up job, confirmed. It names this job as its parent, has its
    /// priority, and joins its batch and its trace. That of a tracked job is tracked.
    ///
    /// While the queue is full or the broker is away, this waits, and the job's
    /// timeout stands still. The error is the right verdict, so pass it on with `?`.
    ///
    /// A job of the ledger that runs again adds no follow-up twice. A plain job publishes its
    /// follow-ups again: give them keys so that they keep their ids.
    pub fn publish<'a, J: Job>(
        &'a self,
        job: &J,
    ) -> impl Future<Output = Result<JobId, JobError>> + Send + use<'a, J> {
        self.publish_with(job, PublishOptions::new())
    }

    /// As [`publish`](Self::publish), with a key, a delay or another queue.
    pub fn publish_with<'a, J: Job>(
        &'a self,
        job: &J,
        options: PublishOptions,
    ) -> impl Future<Output = Result<JobId, JobError>> + Send + use<'a, J> {
        let outgoing = self.encode(job, &options);
        async move {
            let mut outgoing = outgoing?;
            self.pass_on(&mut outgoing, &options);
            self.retrying(|| self.0.services.follow_ups.publish(&outgoing, &options)).await?;
            Ok(outgoing.id)
        }
    }

    fn encode<J: Job>(&self, job: &J, options: &PublishOptions) -> Result<Outgoing, JobError> {
        expect_outside_step("a follow-up")?;
        self.0.services.report.forced().map_or(Ok(()), Err)?;
        let (envelope, parent_id) = (self.envelope(), Some(self.id()));
        if !self.0.services.has_row {
            let lineage = Lineage { parent_id, batch: envelope.batch() };
            return Outgoing::within(lineage, J::QUEUE, job, options, fresh_id)
                .map_err(JobError::dead_letter);
        }
        let payload = to_raw_value(job).map_err(|error| {
            JobError::dead_letter(format!("the payload cannot be written as JSON: {error}"))
        })?;
        let (content, mut asked) = (digest(&canonical(payload.get())), self.0.asked.lock());
        let own_id = || {
            let (queue, since) = (
                options.queue.as_deref().unwrap_or(J::QUEUE),
                asked.checkpoint.unwrap_or_default(),
            );
            let name = format!("follow-up/{}/{queue}/{content}/{since}", self.origin());
            derived_id(self.id(), &format!("{name}/{}", asked.count(&name)))
        };
        let lineage = Lineage { parent_id, batch: ledger_batch(envelope) };
        let job = Outgoing::within(lineage, J::QUEUE, &payload, options, own_id)
            .map_err(JobError::dead_letter)?;
        match options.key() {
            Some(key)
                if *asked.keyed.entry(job.id).or_insert(content) != content
                    && !options.keeps_first =>
            {
                Err(JobError::dead_letter(key_conflict(key, &job.queue)))
            }
            _ => Ok(job),
        }
    }

    /// What tells this job from another with its id, which a key can give to several.
    pub(super) fn origin(&self) -> String {
        let made = self.envelope().created_at().duration_since(std::time::UNIX_EPOCH);
        match self.0.services.origin.as_deref().or(self.joined_batch()) {
            Some(batch) if batch != TRACKED_BATCH => format!("batch/{batch}"),
            _ => made.unwrap_or_default().as_millis().to_string(),
        }
    }

    /// Gives a follow-up this job's trace and priority, where it has none of its own.
    pub(super) fn pass_on(&self, job: &mut Outgoing, options: &PublishOptions) {
        job.state.trace = job.state.trace.take().or_else(|| self.0.trace.clone());
        job.state.priority = options.priority.unwrap_or(self.0.priority);
    }
}
