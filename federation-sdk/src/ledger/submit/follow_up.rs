//! Adds a run's follow-up. Its id comes from its key, or else from its parent and its payload, so
//! a run that asks for it again finds its row.

use federation_core::{JobState, internal::uuid_of};

use super::insert::{NewJobs, Parent, Role, is_same_payload};
use crate::{
    error::{Error, Refusal},
    handler::key_conflict,
    ledger::{
        run::Lease,
        state::BatchId,
        steer::{Restart, RestartAnswer, restart},
    },
    postgres::{Database, Statements, Transaction, row},
    publish::{Outgoing, PublishOptions},
};

row! {
    /// The row that has the follow-up's id.
    struct Holder {
        state: JobState,
        body: Vec<u8>,
        /// An earlier run of the same job added it.
        is_own: bool,
        /// An earlier run of the same job asked for it, after another job had added it.
        is_shared: bool,
        /// The job that asks has got a new payload since.
        is_asker_edited: bool,
        /// It is done and its parent may ask for it again, or else its last step has yet to see it.
        is_needed: bool,
    }
}

pub(in crate::ledger) async fn add_follow_up(
    database: &Database,
    parent: Parent<'_>,
    job: &Outgoing,
    options: &PublishOptions,
) -> Result<(), Error> {
    let row = NewJobs::of(job.clone());
    let role = if options.key().is_some() { Role::KeyedFollowUp } else { Role::Job };
    if row.insert(database, parent, role).await?.is_empty()
        && let (Some(lease), Some(key)) = (parent.lease(), options.key())
    {
        let transaction = database.begin().await?;
        match meet_holder(&transaction, lease, job, options.keeps_first).await? {
            Meeting::Stands => {}
            Meeting::Gone => _ = row.insert(&transaction, parent, role).await?,
            Meeting::Conflict => {
                return Err(
                    Error::conflict(key_conflict(key, &job.queue)).refused(Refusal::Permanent)
                );
            }
        }
        transaction.commit().await?;
    }
    parent.note_added(database, uuid_of(job.id)).await
}

enum Meeting {
    /// The row that is there stands for the follow-up.
    Stands,
    Gone,
    Conflict,
}

async fn meet_holder(
    transaction: &Transaction,
    lease: &Lease,
    job: &Outgoing,
    keeps_first: bool,
) -> Result<Meeting, Error> {
    let (batch, id) = (lease.batch, uuid_of(job.id));
    let lock = sql!("lock_follow_up").bind(batch.0).bind(id).bind(lease.job);
    let Some(holder) = transaction.optional::<Holder>(lock).await? else {
        return Ok(Meeting::Gone);
    };
    let (is_asked_again, is_same) =
        (holder.is_own || holder.is_shared, is_same_payload(&job.body, &holder.body));
    // Outside a batch a key only gives the id, so a job that has ended does not stand for a later one.
    let is_past = batch == BatchId::TRACKED && holder.state.has_ended() && !is_asked_again;
    if is_past && holder.state != JobState::Dead && !holder.is_needed {
        transaction.execute(sql!("delete_jobs").bind(batch.0).bind([id])).await?;
        return Ok(Meeting::Gone);
    }
    // A parent that only runs again may word its follow-up anew, and the first payload then stands.
    let stands = keeps_first || is_same || is_asked_again && !holder.is_asker_edited;
    if !stands || is_past && holder.state != JobState::Done {
        let again = Restart { body: (!stands).then_some(&job.body), ..Restart::of(batch, id) };
        if !((stands || holder.is_own)
            && restart(transaction, &[again], &crate::process::identity::PROCESS)
                .await?
                .iter()
                .any(|it| it.answer == RestartAnswer::Restarted))
        {
            return Ok(Meeting::Conflict);
        }
    }
    if !holder.is_own {
        let share = sql!("share_follow_up").bind(batch.0).bind(lease.job).bind(id);
        transaction.execute(share.bind(lease.join)).await?;
    }
    Ok(Meeting::Stands)
}
