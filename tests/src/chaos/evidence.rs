//! What a chaos run leaves behind for its audit.

use std::{
    collections::{HashMap, HashSet},
    ops::Range,
    time::SystemTime,
};

use federation_sdk::{DeadJob, JobId, Reason};
use uuid::Uuid;

use super::bill::Bill;
use crate::{Act, Database, Line};

/// What the operator did, each from the time when its command returned.
#[derive(Default)]
pub struct Orders {
    pub cancels: HashMap<JobId, SystemTime>,
    pub batch_cancels: HashMap<String, SystemTime>,
    pub pauses: Vec<Range<SystemTime>>,
    pub batch_pauses: Vec<(String, Range<SystemTime>)>,
    /// When frozen workers went on.
    pub thaws: Vec<SystemTime>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum State {
    Pending,
    Done,
    Dead,
    Cancelled,
}

/// What the ledger says of a job.
#[derive(Clone)]
pub struct Row {
    pub state: State,
    pub batch: Option<String>,
    pub parent: Option<JobId>,
    /// For a last step, how often it was released.
    pub releases: Option<i64>,
    /// Whether its payload makes a join.
    pub is_split: bool,
}

pub struct DeadLetter {
    pub id: JobId,
    pub reason: Reason,
    pub cause: String,
    pub kills_its_process: bool,
}

/// What a wipe of the broker's data took with it.
#[derive(Default)]
pub struct Wipe {
    pub slice: Option<usize>,
    /// The DLQ just before.
    pub dead_letters: Vec<DeadLetter>,
    /// The ledger's dead jobs just after. Their copies may have been in the DLQ.
    pub dead_rows: Vec<JobId>,
}

#[derive(Default)]
pub struct Evidence {
    /// The plain jobs, and the dead jobs' copies, that a wipe may have taken.
    pub wiped: HashSet<JobId>,
    /// The plain and tracked jobs that the producer was told are safe.
    pub confirmed: HashSet<JobId>,
    /// How many records it submitted to each batch.
    pub batches: HashMap<String, usize>,
    pub orders: Orders,
    /// The handlers' own record.
    pub journal: Vec<Line>,
    pub dead_letters: Vec<DeadLetter>,
    pub rows: HashMap<JobId, Row>,
    /// The most duplicates that the faults can account for.
    pub explained: usize,
    pub bill: Option<Bill>,
}

impl DeadLetter {
    pub(super) fn of(job: &DeadJob) -> Self {
        let act = job.envelope().and_then(|it| serde_json::from_str(it.payload_json()).ok());
        let kills_its_process = matches!(act, Some(Act::Abort));
        Self { id: job.id(), reason: job.reason(), cause: job.error().into(), kills_its_process }
    }
}

pub(super) async fn rows(database: &Database) -> HashMap<JobId, Row> {
    let select = "
        SELECT s.id, s.state, s.batch, parent_id, s.queue = $1, CASE WHEN join_rule IS NOT NULL THEN
                   (SELECT count(*) FROM federation.events e WHERE (e.batch_id, e.id, what) = (j.batch_id, j.id, 'joined')) END
        FROM federation.job_status s JOIN federation.batches b ON b.name = coalesce(s.batch, 'federation:tracked-jobs')
        JOIN federation.jobs j ON (j.batch_id, j.id) = (b.id, s.id) WHERE b.rerun_of IS NULL";
    type Columns = (Uuid, String, Option<String>, Option<Uuid>, bool, Option<i64>);
    let select = sqlx::query_as::<_, Columns>(select).bind(super::work::SPLITS);
    let found = select.fetch_all(&mut database.connect().await).await.unwrap();
    let job = |id: Uuid| JobId::from_bytes(id.into_bytes());
    let row = |(id, state, batch, parent, is_split, releases): Columns| {
        let state = match &*state {
            "done" => State::Done,
            "dead" => State::Dead,
            "cancelled" => State::Cancelled,
            _ => State::Pending,
        };
        (job(id), Row { state, batch, parent: parent.map(job), releases, is_split })
    };
    found.into_iter().map(row).collect()
}
