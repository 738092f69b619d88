//! Makes a batch from another's records, results and steps.

use federation_core::{
    Envelope, QueueName,
    internal::{same_payload, with_batch},
};
use serde_json::{
    json,
    value::{RawValue, to_raw_value},
};
use uuid::Uuid;

use super::{
    insert::{NewJobs, Stored, bodies_page},
    last_step,
    manifest::take_turn,
};
use crate::{
    error::{Error, ErrorKind},
    ledger::{
        Batch, BatchStatus,
        pages::Pages,
        pilot,
        settings::Settings,
        state::{BatchId, Transition},
    },
    postgres::{Statements, Transaction, column, row},
    publish::{Lineage, Outgoing, PublishError, PublishOptions},
};

row! {
    struct Begun {
        is_new: bool,
        /// Whether the batch was made by the same request.
        is_same: bool,
        last_queue: Option<String>,
        last_step: Option<Envelope>,
    }
}

row! {
    struct Edge {
        earlier: Option<String>,
        later: String,
    }
}

impl Batch {
    /// Makes this batch a rerun of `old`, which must have ended, and which does not change.
    ///
    /// The stages before the queue `from` keep their results. All else runs again, and reuses each
    /// step of `old` whose name and input are unchanged. It has the limits of `old` unless it is given
    /// others, and can have a [pilot](Self::with_pilot). It records all or nothing, and the same call again adds nothing.
    pub async fn rerun_of(&self, old: &str, from: Option<&QueueName>) -> Result<(), Error> {
        if old == self.name {
            return Err(Error::invalid("a rerun needs a name of its own"));
        }
        let old = Batch::new(&self.config, old)?;
        let (old_id, status) = (old.id().await?, old.status().await?);
        let stages = stages(&old, &status, from)?;
        let (transaction, Settings { id, .. }) = take_turn(self).await?;
        let begin =
            sql!("reruns/begin").bind(id.0).bind(old_id.0).bind(from.map(QueueName::as_str));
        let begun: Option<Begun> = transaction.optional(begin).await?;
        let begun = begun
            .ok_or_else(|| Error::new(ErrorKind::NotFound, "the batch was forgotten meanwhile"))?;
        if !begun.is_new && !begun.is_same {
            return Err(Error::conflict(format!(
                "batch {:?} exists already: give the rerun another name",
                self.name
            )));
        }
        let is_in_pilot = pilot::begin(&transaction, id, self.limits.pilot).await?;
        if begun.is_new {
            self.copy(&transaction, old_id, id, stages, from).await?;
            let last = begun.last_queue.zip(begun.last_step);
            let last =
                last.map(|(queue, job)| self.own_last_step(&old, &queue, &job)).transpose()?;
            last_step::arrange(&transaction, id, &self.name, last).await?;
        }
        if is_in_pilot {
            pilot::draw(&transaction, id, self.limits.pilot).await?;
        }
        self.limits.store(&transaction, id, false).await?;
        transaction.commit().await?;
        let stage = from.map(|queue| format!(", from {queue}")).unwrap_or_default();
        self.record("batch rerun", Some(&format!("of {}{stage}", old.name))).await?;
        let started = self.feeder.feed_batch(id).await;
        started.map_err(|error| {
            error.context("the rerun is recorded, and its workers will send its jobs")
        })
    }

    async fn copy(
        &self,
        transaction: &Transaction,
        old: BatchId,
        id: BatchId,
        mut again: Vec<String>,
        from: Option<&QueueName>,
    ) -> Result<(), Error> {
        transaction.plan_freely().await?;
        if from.is_some() {
            let edges: Vec<Edge> = transaction.all(sql!("reruns/edges").bind(old.0)).await?;
            while let Some(edge) = edges.iter().find(|it| {
                it.earlier.as_ref().is_none_or(|queue| again.contains(queue))
                    && !again.contains(&it.later)
            }) {
                again.push(edge.later.clone());
            }
        }
        transaction.execute(sql!("reruns/select").bind(old.0).bind(&again)).await?;
        transaction.plan_by_index().await?;

        let mut has_joins = false;
        while let ids @ [_, ..] = &transaction.values::<Uuid>(sql!("reruns/fetch")).await?[..] {
            let mut left = ids;
            while !left.is_empty() {
                let stored = bodies_page(transaction, old, left).await?;
                let copy = Transition::Copy.statement().bind(id.0).bind(old.0);
                let copy = copy.bind(column(&stored, |it: &Stored| left[it.n as usize - 1]));
                let copy = copy.bind(column(&stored, |it| with_batch(&it.body, Some(&self.name))));
                has_joins |= transaction.value::<bool>(copy.bind(&again)).await?;
                left = &left[stored.last().map_or(left.len(), |it| it.n as usize)..];
            }
        }
        let mut pages = Pages::of(old);
        while let Some(page) = pages.next(transaction).await? {
            transaction
                .execute(
                    sql!("reruns/inherit").bind(id.0).bind(old.0).bind(page.after).bind(page.up_to),
                )
                .await?;
        }
        // A join whose members all keep their results has no run to end it.
        let mut pages = Pages::of(id);
        while has_joins && let Some(page) = pages.next(transaction).await? {
            transaction
                .execute(
                    Transition::EndJoin.statement().bind(vec![id.0; page.ids.len()]).bind(page.ids),
                )
                .await?;
        }
        NewJobs::refresh_statistics(transaction).await
    }

    /// `batch submit --then` names the batch in the payload, so the copy must name this one.
    fn own_last_step(&self, old: &Batch, queue: &str, job: &Envelope) -> Result<Outgoing, Error> {
        let payload: Result<Box<RawValue>, _> =
            match same_payload(job.payload_json(), &json!({"batch": old.name}).to_string()) {
                true => to_raw_value(&json!({"batch": self.name})),
                false => serde_json::from_str(job.payload_json()),
            };
        let payload = payload.map_err(|error| {
            Error::invalid(format!("the batch's last step is damaged: {error}"))
        })?;
        let lineage = Lineage { parent_id: None, batch: Some(&self.name) };
        Outgoing::with_id(job.id(), lineage, queue, &payload, &PublishOptions::new())
            .map_err(PublishError::into_error)
    }
}

/// The queues from which `old` runs again.
fn stages(
    old: &Batch,
    status: &BatchStatus,
    from: Option<&QueueName>,
) -> Result<Vec<String>, Error> {
    let (name, used) = (&old.name, Vec::from_iter(status.queues.iter().map(|it| it.queue.clone())));
    if status.pending > 0 && !status.is_blocked {
        let advice = match status.paused {
            _ if status.is_cancelled => "wait for them to stop",
            Some(_) => "it is paused, so resume it or cancel it",
            None => "wait for it, or cancel it",
        };
        return Err(Error::conflict(format!(
            "batch {name:?} is still running, with {} jobs pending: {advice}",
            status.pending
        )));
    }
    match from.map(QueueName::to_string) {
        Some(queue) if used.contains(&queue) => Ok(vec![queue]),
        Some(queue) => Err(Error::invalid(format!(
            "batch {name:?} never used queue {queue}, only {}",
            used.join(", ")
        ))),
        None => Ok(used),
    }
}
