//! The steps and waits that one run has begun.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
};

use federation_core::JobError;
use parking_lot::Mutex;
use tokio::sync::{Notify, OnceCell};
use uuid::Uuid;

use crate::limits::Limit;

const MAX_STEPS: usize = 100_000;
const MAX_NAME_BYTES: usize = 200;

tokio::task_local! {
    static IN_STEP: Arc<Holdings>;
}

/// A step's value, which the calls that overlap share.
pub(super) type SharedValue = OnceCell<Vec<u8>>;

#[derive(Default)]
pub(super) struct RunSteps {
    begun: Mutex<HashMap<Uuid, Weak<SharedValue>>>,
    busy: Mutex<usize>,
    is_idle: Notify,
}

/// While one exists, a wait does not end the run.
pub(super) struct Busy<'a>(&'a RunSteps);

impl RunSteps {
    pub(super) fn begin(&self, digest: Uuid) -> Result<Arc<SharedValue>, JobError> {
        let mut begun = self.begun.lock();
        if begun.len() == MAX_STEPS && !begun.contains_key(&digest) {
            return Err(JobError::dead_letter(
                "the job is over the limit of 100,000 steps: split it with a join",
            ));
        }
        let known = begun.entry(digest).or_default();
        let value = known.upgrade().unwrap_or_default();
        *known = Arc::downgrade(&value);
        Ok(value)
    }

    pub(super) fn busy(&self) -> Busy<'_> {
        *self.busy.lock() += 1;
        Busy(self)
    }

    pub(super) fn is_idle(&self) -> bool {
        *self.busy.lock() == 0
    }

    pub(super) async fn idle(&self) {
        loop {
            let is_idle = self.is_idle.notified();
            if self.is_idle() {
                return;
            }
            is_idle.await;
        }
    }
}

impl Drop for Busy<'_> {
    fn drop(&mut self) {
        *self.0.busy.lock() -= 1;
        self.0.is_idle.notify_waiters();
    }
}

/// What a step and the steps around it keep from others until they end.
#[derive(Clone, Default)]
pub(super) struct Holdings {
    limits: Vec<String>,
    has_reservation: bool,
    /// How many steps they are.
    pub depth: usize,
}

impl Holdings {
    /// Adds those of the step `name`, which would wait forever for what is already held.
    pub(super) fn with(
        &self,
        name: &str,
        limit: Option<&Limit>,
        reserves: bool,
    ) -> Result<Self, JobError> {
        let fault = match limit.map(|it| &it.name) {
            Some(limit) if self.limits.contains(limit) => format!("limit {limit:?}"),
            _ if reserves && self.has_reservation => "an estimate".into(),
            limit => {
                return Ok(Self {
                    limits: self.limits.iter().chain(limit).cloned().collect(),
                    has_reservation: self.has_reservation || reserves,
                    depth: self.depth + 1,
                });
            }
        };
        Err(JobError::dead_letter(format!(
            "step {name:?} has {fault} both around its call and inside it, so it could wait for itself: \
             keep the inner one"
        )))
    }
}

pub(super) async fn holding<T>(holdings: Arc<Holdings>, call: impl Future<Output = T>) -> T {
    IN_STEP.scope(holdings, call).await
}

/// `None` outside a step's call.
pub(super) fn outer_holdings() -> Option<Arc<Holdings>> {
    IN_STEP.try_with(Arc::clone).ok()
}

/// A later run passes a stored step, so it would never ask for `what` again.
pub(super) fn expect_outside_step(what: &str) -> Result<(), JobError> {
    match IN_STEP.try_with(|_| ()) {
        Ok(()) => Err(JobError::dead_letter(format!(
            "{what} cannot be inside a step: put it after the step"
        ))),
        Err(_) => Ok(()),
    }
}

pub(super) fn check_name(of: &str, name: &str) -> Result<(), JobError> {
    match (1..=MAX_NAME_BYTES).contains(&name.len()) && !name.contains(char::is_control) {
        true => Ok(()),
        false => Err(JobError::dead_letter(format!(
            "a {of}'s name is 1 to {MAX_NAME_BYTES} bytes, with no control characters, and not {name:?}"
        ))),
    }
}
