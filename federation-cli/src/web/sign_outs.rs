//! Ends sessions for good. A process knows which of its own have ended. It accepts one that
//! another process began only if the database can say the same of that.

use std::{collections::HashSet, time::Duration};

use federation_sdk::{Config, JobId};
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};

use super::{
    cache::{Cache, Wait},
    session::{Cookie, Session},
};
use crate::ops::{fresh_id, sessions};

const DATABASE_WAIT: Duration = Duration::from_secs(3);

pub struct SignOuts {
    config: Config,
    process: JobId,
    own: Mutex<HashSet<JobId>>,
    shared: Cache<(), Vec<JobId>>,
}

impl SignOuts {
    pub fn new(config: &Config) -> Self {
        Self {
            config: config.clone(),
            process: fresh_id(),
            own: <_>::default(),
            shared: Cache::new(&<_>::default()),
        }
    }

    pub fn begin(&self, name: Option<String>) -> Session {
        Session { name, id: fresh_id(), process: self.process }
    }

    pub async fn is_open(&self, session: &Session) -> bool {
        let is_own = session.process == self.process;
        if self.own.lock().contains(&session.id) {
            return false;
        } else if !self.config.has_database() {
            return is_own;
        }
        let read = |wait| {
            let config = self.config.clone();
            self.shared.get((), wait, || async move {
                sessions::share_ended(&config, &[], Session::LIFETIME).await
            })
        };
        if !is_own {
            _ = timeout(DATABASE_WAIT, read(Wait::UntilRead)).await;
        }
        read(Wait::Never).await.get().map_or(is_own, |ended| !ended.contains(&session.id))
    }

    /// If the database is away, it is told as soon as it is back.
    pub async fn end(&self, session: &Session) {
        let (config, ended) = (self.config.clone(), [session.id]);
        if self.own.lock().insert(session.id) && config.has_database() {
            let sharing = tokio::spawn(timeout(Session::LIFETIME, async move {
                while sessions::share_ended(&config, &ended, Session::LIFETIME).await.is_err() {
                    sleep(DATABASE_WAIT).await;
                }
            }));
            _ = timeout(DATABASE_WAIT, sharing).await;
        }
    }
}
