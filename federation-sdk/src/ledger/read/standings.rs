//! Where many jobs stand, for a caller that has replayed them and wants to know how they ended.

use std::time::Duration;

use federation_core::{
    JobId, JobState,
    internal::{state_named, uuid_of},
};

use crate::{
    error::Error,
    fleet::FleetRecords,
    postgres::{Database, Statements, column, row},
};

/// What the ledger knows of one job.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Standing {
    /// It has no row, or it was handed off.
    Unrecorded,
    /// It has not ended.
    Open,
    /// It succeeded.
    Done,
    /// It has been dead for this long. A length needs no agreement between clocks.
    Dead(Duration),
    /// It was cancelled, alone or with its batch.
    Cancelled,
}

row! {
    /// All null for a job that has no row.
    pub(in crate::ledger) struct Row {
        state: Option<String>,
        pub epoch: Option<i64>,
        ended_ago: Option<f64>,
    }
}

impl Row {
    pub(in crate::ledger) fn state(&self) -> Option<JobState> {
        self.state.as_deref().map(state_named)
    }
}

pub(in crate::ledger) async fn read(
    database: &Database,
    jobs: &[(&str, JobId)],
) -> Result<Vec<Row>, Error> {
    let select = sql!("standings").bind(column(jobs, |(batch, _)| batch.as_bytes()));
    database.all(select.bind(column(jobs, |(_, id)| uuid_of(*id)))).await
}

/// The standing of each job, in order. A job is given with the batch that its envelope names.
pub async fn job_standings(
    records: &FleetRecords,
    jobs: &[(&str, JobId)],
) -> Result<Vec<Standing>, Error> {
    let standing = |row: &Row| match row.state() {
        None | Some(JobState::Sent) => Standing::Unrecorded,
        Some(JobState::Done) => Standing::Done,
        Some(JobState::Cancelled) => Standing::Cancelled,
        Some(JobState::Dead) => Standing::Dead(
            Duration::try_from_secs_f64(row.ended_ago.unwrap_or(0.0)).unwrap_or_default(),
        ),
        Some(_) => Standing::Open,
    };
    Ok(read(&records.database, jobs).await?.iter().map(standing).collect())
}
