//! A job's steps, one call at a time.
#![allow(missing_docs)]

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use federation_core::{JobId, internal::uuid_of};
use serde::Serialize;

use crate::{
    error::Error,
    ledger::state::BatchId,
    postgres::{Database, Statements, row},
};

const LISTED_CALLS: i64 = 200;
const SHOWN_BYTES: i32 = 4096;

row! {
    /// A call of a step, or a value that the job got without one.
    #[derive(Debug, Serialize)]
    pub struct StepCall {
        pub step: String,
        pub attempt: Option<u32>,
        pub started_at: DateTime<Utc>,
        pub seconds: Option<f64>,
        pub cost: f64,
        pub usage: BTreeMap<String, u64>,
        pub error: Option<String>,
        /// Otherwise its value came from the cache, or from the batch that was rerun.
        pub was_called: bool,
        pub is_wasted: bool,
        /// How often its value has spared a call.
        pub reuses: u64,
        #[serde(skip)]
        bytes: Option<Vec<u8>>,
        /// Whether `value` is only the start.
        pub is_cut: bool,
    } + {
        /// As JSON text.
        pub value: Option<String>,
    }
}

pub(super) async fn read(
    database: &Database,
    batch: BatchId,
    job: JobId,
) -> Result<Vec<StepCall>, Error> {
    let calls =
        sql!("steps/calls").bind(batch.0).bind(uuid_of(job)).bind(LISTED_CALLS).bind(SHOWN_BYTES);
    let text = |call: StepCall| StepCall {
        value: call.bytes.as_deref().map(|it| String::from_utf8_lossy(it).into_owned()),
        ..call
    };
    Ok(database.all(calls).await?.into_iter().map(text).collect())
}
