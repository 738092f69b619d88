//! The cache of steps that jobs share. Of the jobs that ask at once, one has the turn to call.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout};
use uuid::Uuid;

use super::leases::{LEASE, RENEWAL};
use crate::{
    error::Error,
    handler::{Cached, Caching},
    postgres::{Database, Statements, row},
    runtime,
};

const FIRST_POLL: Duration = Duration::from_millis(10);
const LONGEST_POLL: Duration = Duration::from_millis(250);

#[derive(Default)]
pub(super) struct Cache {
    /// Lets one of the process's jobs at a time ask for each step, so that the others cost nothing.
    askers: Mutex<HashMap<Uuid, Weak<tokio::sync::Mutex<()>>>>,
    failed_at: Mutex<Option<Instant>>,
}

row! {
    struct Answer {
        value: Option<Vec<u8>>,
        has_turn: bool,
    }
}

impl Cache {
    /// Waits until there is a value, or `call` has the turn.
    pub(super) async fn ask(
        &self,
        database: &Database,
        caching: Caching,
        call: Uuid,
    ) -> Result<Cached, Error> {
        let asking = self.asker(caching.digest).lock_owned().await;
        let mut pause = FIRST_POLL;
        loop {
            // In an outage no caller could renew its turn, so it gets the time to do that.
            let may_take_over = self.failed_at.lock().is_none_or(|at| at.elapsed() > LEASE);
            let ask =
                sql!("steps/ask_cache").bind(caching.digest).bind(caching.duration.as_secs_f64());
            let answer =
                database.one(ask.bind(call).bind(LEASE.as_secs_f64()).bind(may_take_over)).await;
            match answer.inspect_err(|_| *self.failed_at.lock() = Some(Instant::now()))? {
                Answer { value: Some(value), .. } => return Ok(Cached::Value(value)),
                Answer { has_turn: true, .. } => {
                    let renewing = runtime::spawn(renew(database.clone(), caching.digest, call));
                    return Ok(Cached::Turn(Box::new((renewing, asking))));
                }
                _ => sleep(pause).await,
            }
            pause = LONGEST_POLL.min(2 * pause);
        }
    }

    fn asker(&self, digest: Uuid) -> Arc<tokio::sync::Mutex<()>> {
        let mut askers = self.askers.lock();
        askers.get(&digest).and_then(Weak::upgrade).unwrap_or_else(|| {
            let asker = Arc::default();
            askers.retain(|_, it| it.strong_count() > 0);
            askers.insert(digest, Arc::downgrade(&asker));
            asker
        })
    }
}

async fn renew(database: Database, digest: Uuid, call: Uuid) {
    loop {
        sleep(RENEWAL / 2).await;
        let renew = sql!("steps/renew_turn").bind(digest).bind(call).bind(LEASE.as_secs_f64());
        // The write of the value reports an outage.
        let _ = timeout(RENEWAL, database.execute(renew)).await;
    }
}
