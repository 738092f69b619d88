//! Where many jobs stand, for a caller that has replayed them and wants to know how they ended.

use std::time::Duration;

use federation_core::{JobId, JobState, internal::uuid_of};

use crate::{
    error::Error,
    fleet::FleetRecords,
    postgres::{Database, Statements, column, row},
};

row! {
    /// What the ledger knows of one job. It is all `None` for a job that has no row.
    #[derive(Debug)]
    pub struct Standing {
        /// Its state.
        pub state: Option<JobState>,
        /// For how long it has been done or dead. A length needs no agreement between clocks.
        pub ended_ago: Option<Duration>,
        pub(in crate::ledger) epoch: Option<i64>,
    }
}

pub(in crate::ledger) async fn read(
    database: &Database,
    jobs: &[(&str, JobId)],
) -> Result<Vec<Standing>, Error> {
    let select = sql!("standings").bind(column(jobs, |(batch, _)| batch.as_bytes()));
    database.all(select.bind(column(jobs, |(_, id)| uuid_of(*id)))).await
}

/// The standing of each job, in order. A job is given with the batch that its envelope names.
pub async fn job_standings(
    records: &FleetRecords,
    jobs: &[(&str, JobId)],
) -> Result<Vec<Standing>, Error> {
    read(&records.database, jobs).await
}
