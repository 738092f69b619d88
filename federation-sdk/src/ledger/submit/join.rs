//! Records a run's joins. A join belongs to its parent's successful run, so until then a later
//! run may ask for other children, or for no such join.

use std::collections::{HashMap, HashSet, VecDeque};

use federation_core::{
    Envelope,
    internal::{canonical, fresh_id, id_from_uuid, uuid_of},
};
use uuid::Uuid;

use super::insert::{NewJobs, Parent, Role, read_bodies, rule_name};
use crate::{
    error::{Error, Refusal},
    handler::NewJoin,
    ledger::state::{BatchId, State, Transition},
    postgres::{Database, Statements, Transaction, column, row},
};

row! {
    struct LastStep {
        state: State,
        awaits_parent: bool,
        is_withdrawn: bool,
        is_checkpointed: bool,
        children: Vec<Uuid>,
    }
}

/// Records a join in one transaction, and returns its last step's id.
pub(in crate::ledger) async fn add_join(
    database: &Database,
    parent: Parent<'_>,
    join: &NewJoin,
    has_resumed: bool,
) -> Result<Uuid, Error> {
    let (batch, is_large) = (parent.batch(), join.children.len() > NewJobs::MAX_ROWS);
    let _turn = if is_large { Some(database.long_transaction_turn().await?) } else { None };
    let transaction = database.begin().await?;
    let mut last_step = join.last_step.clone();
    let earlier = loop {
        let (id, row) = (uuid_of(last_step.id), NewJobs::of(last_step.clone()));
        if !row.insert(&transaction, parent, Role::LastStep(join.rule)).await?.is_empty() {
            break None;
        }
        let lock = sql!("lock_last_step").bind(batch.0).bind(id).bind(parent.job());
        let earlier: LastStep = transaction.one(lock).await?;
        let kept = equal_children(&transaction, batch, &earlier.children, join).await?;
        let is_same = kept.len() == join.children.len() && kept.len() == earlier.children.len();
        // A run that resumed may have skipped the join that had this place, which then stands.
        if !(earlier.is_withdrawn || earlier.is_checkpointed && has_resumed && !is_same) {
            break Some((earlier, kept, is_same));
        }
        last_step = last_step.renamed(id_from_uuid(Uuid::new_v5(&id, b"again")));
    };
    let step = uuid_of(last_step.id);
    if let Some((earlier, kept, is_same)) = &earlier {
        let is_plain = parent.lease().is_none();
        if earlier.state != State::Waiting || is_plain && !earlier.awaits_parent {
            // A plain job may be delivered again after its success, and that run's join stands.
            if *is_same || is_plain || earlier.state == State::Cancelled {
                return transaction.commit().await.map(|()| step);
            }
            let text = "this job's last step has already been started, with other children than \
                        the job asks for now: cancel the job, and submit it under another key";
            return Err(Error::conflict(text).refused(Refusal::Permanent));
        }
        let places: Vec<_> = kept.iter().collect();
        let replace = sql!("replace_last_step").bind(batch.0).bind(step).bind(&last_step.body);
        let replace = replace.bind(rule_name(join.rule)).bind(column(&places, |(_, id)| **id));
        transaction.execute(replace.bind(column(&places, |(at, _)| **at as i64))).await?;
        let staying: HashSet<_> = kept.values().collect();
        let rest: Vec<_> =
            earlier.children.iter().filter(|id| !staying.contains(id)).copied().collect();
        withdraw(&transaction, batch, &rest).await?;
    }

    // An earlier run's child may have the id of a new one, which comes from its position.
    let are_ids_taken = earlier.is_some() || last_step.id != join.last_step.id;
    let new: Vec<_> = (0..join.children.len())
        .filter(|at| earlier.as_ref().is_none_or(|(_, kept, _)| !kept.contains_key(at)))
        .collect();
    let mut new = new.into_iter().peekable();
    while new.peek().is_some() {
        let mut rows = NewJobs::default();
        while !rows.is_full()
            && let Some(at) = new.next()
        {
            let child = &join.children[at];
            let child = if are_ids_taken { child.renamed(fresh_id()) } else { child.clone() };
            rows.push(child, Some(at as i64));
        }
        rows.insert(&transaction, parent, Role::ChildOf(step)).await?;
    }
    if is_large {
        NewJobs::refresh_statistics(&transaction).await?;
    }
    transaction.commit().await?;
    parent.note_added(database, step).await.map(|()| step)
}

/// For each child of `join` that an earlier run has added, by its position: that row's id.
async fn equal_children(
    transaction: &Transaction,
    batch: BatchId,
    earlier: &[Uuid],
    join: &NewJoin,
) -> Result<HashMap<usize, Uuid>, Error> {
    let digest = |body: &[u8]| {
        let job = Envelope::decode(body).ok()?;
        let text = format!("{} {}", job.queue(), canonical(job.payload_json()));
        Some(Uuid::new_v5(&Uuid::NAMESPACE_OID, text.as_bytes()))
    };
    let mut stored: HashMap<_, VecDeque<Uuid>> = HashMap::new();
    read_bodies(transaction, batch, earlier, |at, body| {
        stored.entry(digest(body)).or_default().push_back(earlier[at]);
    })
    .await?;
    let children = join.children.iter().enumerate();
    Ok(children
        .filter_map(|(at, child)| Some((at, stored.get_mut(&digest(&child.body))?.pop_front()?)))
        .collect())
}

async fn withdraw(transaction: &Transaction, batch: BatchId, jobs: &[Uuid]) -> Result<(), Error> {
    for jobs in jobs.chunks(NewJobs::MAX_ROWS) {
        // A running job may add a child while the statement waits for its row, so it runs again.
        while transaction.value(Transition::Withdraw.statement().bind(batch.0).bind(jobs)).await? {}
    }
    Ok(())
}

row! {
    struct OpenJoin {
        id: Uuid,
        is_checkpointed: bool,
        children: Vec<Uuid>,
    }
}

/// For a run that has succeeded: withdraws the joins of earlier runs that it has not `asked` for,
/// and returns the last steps that stand. A run that resumed has skipped those before its checkpoint.
pub(in crate::ledger) async fn settle_joins(
    database: &Database,
    parent: Parent<'_>,
    asked: &[Uuid],
    has_resumed: bool,
) -> Result<Vec<Uuid>, Error> {
    let (batch, lease) = (parent.batch(), parent.lease());
    let open = sql!("open_joins")
        .bind(batch.0)
        .bind(parent.job())
        .bind(asked)
        .bind(lease.map(|it| it.run));
    let mut standing = asked.to_vec();
    for OpenJoin { id, is_checkpointed, mut children } in database.all(open).await? {
        if is_checkpointed && has_resumed {
            standing.push(id);
            continue;
        }
        children.push(id);
        let transaction = database.begin().await?;
        withdraw(&transaction, batch, &children).await?;
        transaction.commit().await?;
    }
    Ok(standing)
}
