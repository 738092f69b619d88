//! The harness's steps, sleeps and signals, in memory. Time passes only between runs.

use std::{
    collections::{HashMap, HashSet},
    future::ready,
    sync::Arc,
};

use federation_core::JobId;
use futures_util::FutureExt;
use parking_lot::Mutex;
use rust_decimal::Decimal;
use uuid::Uuid;

use crate::handler::{Cached, Caching, Call, Reply, Steps, Wait, Waited};

type WaitKey = (JobId, String, Option<Uuid>);

#[derive(Default)]
pub(super) struct MemorySteps {
    values: HashMap<(JobId, Uuid), Vec<u8>>,
    cache: HashMap<Uuid, Vec<u8>>,
    /// The waits that have ended a run.
    begun: HashSet<WaitKey>,
    /// The signals that any job gets once it has waited for them.
    pub signals: HashMap<String, Vec<u8>>,
}

/// The steps as one run sees them.
pub(super) struct RunSteps {
    all: Arc<Mutex<MemorySteps>>,
    job: JobId,
    /// The waits that this run has begun.
    own: Mutex<HashSet<WaitKey>>,
}

impl RunSteps {
    pub(super) fn new(all: &Arc<Mutex<MemorySteps>>, job: JobId) -> Self {
        Self { all: all.clone(), job, own: <_>::default() }
    }

    /// Lets the time of this run's waits pass, and returns whether it began any.
    pub(super) fn pass_time(&self) -> bool {
        let own = std::mem::take(&mut *self.own.lock());
        let has_begun = !own.is_empty();
        self.all.lock().begun.extend(own);
        has_begun
    }
}

impl Steps for RunSteps {
    fn find(&self, digest: Uuid) -> Reply<'_, Option<Vec<u8>>> {
        ready(Ok(self.all.lock().values.get(&(self.job, digest)).cloned())).boxed()
    }

    fn ask_cache(&self, caching: Caching, _: Uuid) -> Reply<'_, Cached> {
        let value = self.all.lock().cache.get(&caching.digest).cloned();
        ready(Ok(value.map_or(Cached::Turn(Box::new(())), Cached::Value))).boxed()
    }

    fn reserve(&self, _: Uuid, _: Option<Decimal>) -> Reply<'_, bool> {
        ready(Ok(true)).boxed()
    }

    fn may_spend(&self) -> Reply<'_, bool> {
        ready(Ok(true)).boxed()
    }

    fn record(&self, call: Call) -> Reply<'static, Option<Vec<u8>>> {
        if let Ok(value) = call.value {
            let mut all = self.all.lock();
            all.cache.extend(call.caching.map(|it| (it.digest, value.clone())));
            all.values.insert((self.job, call.digest), value);
        }
        ready(Ok(None)).boxed()
    }

    fn wait<'a>(&'a self, wait: &'a Wait<'_>) -> Reply<'a, Waited> {
        if wait.begins_anew {
            self.all.lock().begun.retain(|(job, name, sleep)| {
                (*job, name.as_str()) != (self.job, wait.name) || sleep.is_none()
            });
        }
        let (all, key) = (self.all.lock(), (self.job, wait.name.to_owned(), wait.sleep));
        let signal = all.signals.get(wait.name).filter(|_| wait.sleep.is_none());
        let waited = match (all.begun.contains(&key), signal) {
            (true, Some(signal)) => Waited::Signal(signal.clone()),
            (true, None) if wait.timeout.is_some() => Waited::TimedOut,
            (true, None) => Waited::Open(None),
            (false, _) => {
                self.own.lock().insert(key);
                Waited::Open(wait.timeout)
            }
        };
        ready(Ok(waited)).boxed()
    }
}
