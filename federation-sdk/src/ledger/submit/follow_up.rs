//! Adds a run's follow-up. Its id comes from its key, or else from its parent and its payload, so
//! a run that asks for it again finds its row.

use federation_core::internal::uuid_of;

use super::insert::{NewJobs, Parent, Role, is_same_payload};
use crate::{
    error::{Error, Refusal},
    ledger::{
        run::Lease,
        state::{BatchId, State},
        steer::{Restart, RestartAnswer, restart},
    },
    postgres::{Database, Statements, Transaction, row},
    publish::{Outgoing, PublishOptions},
};

row! {
    /// The row that has the follow-up's id.
    struct Holder {
        state: State,
        body: Vec<u8>,
        is_withdrawn: bool,
        /// An earlier run of the same job added it.
        is_own: Option<bool>,
        /// An earlier run of the same job asked for it, after another job had added it.
        is_shared: bool,
        /// The job that asks has got a new payload since.
        is_asker_edited: bool,
        /// Its parent or its last step has not ended.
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
    let mut is_new = !row.insert(database, parent, Role::Job).await?.is_empty();
    if let (false, Some(lease), Some(key)) = (is_new, parent.lease(), options.key()) {
        let transaction = database.begin().await?;
        is_new = match meet_holder(&transaction, lease, job, options.keeps_first).await? {
            Meeting::Stands => false,
            Meeting::Gone => !row.insert(&transaction, parent, Role::Job).await?.is_empty(),
            Meeting::Conflict => return Err(conflict(key, job)),
        };
        transaction.commit().await?;
    }
    parent.note_added(uuid_of(job.id), is_new);
    Ok(())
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
    let is_own = holder.is_own == Some(true);
    let has_ended = matches!(holder.state, State::Done | State::Cancelled | State::Sent);
    // Outside a batch a key only gives the id, so a later job may have it once the first has ended.
    let is_free =
        batch == BatchId::TRACKED && has_ended && !(holder.is_needed || is_own || holder.is_shared);
    if is_free || holder.is_withdrawn {
        transaction.execute(sql!("delete_jobs").bind(batch.0).bind([id])).await?;
        return Ok(Meeting::Gone);
    }
    // A parent that only runs again may word its follow-up anew, and the first payload then stands.
    let is_repeat = (is_own || holder.is_shared) && !holder.is_asker_edited;
    if !(keeps_first || is_repeat || is_same_payload(&job.body, &holder.body)) {
        let edit = Restart { body: Some(&job.body), ..Restart::of(batch, id) };
        let is_edited = is_own
            && restart(transaction, &[edit])
                .await?
                .iter()
                .any(|it| it.answer == RestartAnswer::Restarted);
        return Ok(if is_edited { Meeting::Stands } else { Meeting::Conflict });
    }
    if !is_own {
        let share = sql!("share_follow_up").bind(batch.0).bind(lease.job).bind(id);
        transaction.execute(share.bind(lease.root).bind(lease.join)).await?;
    }
    Ok(Meeting::Stands)
}

fn conflict(key: &str, job: &Outgoing) -> Error {
    Error::config(crate::handler::key_conflict(key, &job.queue)).refused(Refusal::Permanent)
}
