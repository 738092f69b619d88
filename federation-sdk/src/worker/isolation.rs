//! Finds the job that kills a process, among the jobs that only shared it.
//!
//! A crash counts against every job that the process held. So the more crashes a
//! job has, the fewer others may run beside it, until it runs alone. The limit is
//! for the whole process, whatever workers it has.

use std::sync::LazyLock;

use tokio::sync::watch;

/// From this many crashes on, fewer jobs run beside a job.
pub(super) const SUSPECT_FROM: u32 = 2;
/// From this many crashes on, a job runs alone.
pub(super) const ALONE_FROM: u32 = 4;
/// From this many crashes on, a job is dead if the last one happened while it was alone.
pub(super) const MAX_CRASHES: u32 = 5;

static PROCESS: LazyLock<Isolation> = LazyLock::new(Isolation::default);

pub(super) fn of_this_process() -> &'static Isolation {
    &PROCESS
}

/// The most jobs that may run at once while one with so many crashes does, itself
/// included. One crash changes nothing, since any SIGKILL gives every job one.
fn limit(crashes: u32, slots: usize) -> Option<usize> {
    match crashes {
        ..SUSPECT_FROM => None,
        SUSPECT_FROM => Some((slots / 4).max(2)),
        3 => Some((slots / 16).max(2)),
        ALONE_FROM.. => Some(1),
    }
}

#[derive(Default)]
pub(super) struct Isolation(watch::Sender<Occupancy>);

#[derive(Default)]
pub(super) struct Occupancy {
    slots: usize,
    running: usize,
    /// The limits of the running jobs that have one.
    limits: Vec<usize>,
    /// Whether a job waits for others to end. Only one may, because a delivery that
    /// waits is charged with a crash as if it had run.
    has_waiter: bool,
}

impl Occupancy {
    /// Whether a slot may take another job.
    pub(super) fn has_room(&self) -> bool {
        !self.has_waiter && self.is_below(None)
    }

    fn is_below(&self, limit: Option<usize>) -> bool {
        self.limits.iter().chain(&limit).all(|limit| self.running < *limit)
    }
}

/// A job's place in the process, which it gives up when this is dropped.
pub(super) struct Permit<'a> {
    isolation: &'a Isolation,
    limit: Option<usize>,
    is_waiting: bool,
}

/// Counts a worker's slots among the process's, until it is dropped.
pub(super) struct Slots<'a>(&'a Isolation, usize);

impl Isolation {
    pub(super) fn add_slots(&self, count: usize) -> Slots<'_> {
        self.update(|it| it.slots += count);
        Slots(self, count)
    }

    pub(super) fn slots(&self) -> usize {
        self.0.borrow().slots
    }

    pub(super) fn watch(&self) -> watch::Receiver<Occupancy> {
        self.0.subscribe()
    }

    /// Waits until a job with so many crashes may run. `None` if it must go back to its queue.
    pub(super) async fn enter(&self, crashes: u32) -> Option<Permit<'_>> {
        let mut permit = self.update(|it| {
            it.has_room().then(|| {
                let limit = limit(crashes, it.slots);
                let mut permit = Permit { isolation: self, limit, is_waiting: true };
                it.has_waiter = true;
                permit.start_if_possible(it);
                permit
            })
        })?;
        if permit.is_waiting {
            // This holds the sender, so the wait cannot fail. No job can start meanwhile.
            let _ = self.watch().wait_for(|it| it.is_below(permit.limit)).await;
            self.update(|it| permit.start_if_possible(it));
        }
        Some(permit)
    }

    /// Wakes the slots only if the change matters to them, which an ordinary job's never does.
    fn update<T: Default>(&self, change: impl FnOnce(&mut Occupancy) -> T) -> T {
        let mut result = T::default();
        self.0.send_if_modified(|it| {
            let had_room = it.has_room();
            result = change(it);
            it.has_waiter || it.has_room() != had_room
        });
        result
    }
}

impl Permit<'_> {
    fn start_if_possible(&mut self, occupancy: &mut Occupancy) {
        if occupancy.is_below(self.limit) {
            occupancy.running += 1;
            occupancy.limits.extend(self.limit);
            (occupancy.has_waiter, self.is_waiting) = (false, false);
        }
    }

    /// Whether other slots may just have got deliveries that they must now send back.
    pub(super) fn displaces_others(&self) -> bool {
        self.limit.is_some_and(|limit| limit < self.isolation.slots())
    }
}

impl Drop for Permit<'_> {
    fn drop(&mut self) {
        self.isolation.update(|it| match self.is_waiting {
            true => it.has_waiter = false,
            false => {
                it.running -= 1;
                if let Some(at) = it.limits.iter().position(|limit| Some(*limit) == self.limit) {
                    it.limits.swap_remove(at);
                }
            }
        });
    }
}

impl Drop for Slots<'_> {
    fn drop(&mut self) {
        self.0.update(|it| it.slots -= self.1);
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use proptest::{collection::vec, prelude::*};

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]
        /// Each step starts a job with so many crashes, or ends the oldest running one.
        #[test]
        fn no_job_has_more_company_than_its_limit_and_none_waits_for_ever(
            steps in vec(proptest::option::weighted(0.6, 0u32..6), 0..60),
        ) {
            let isolation = Isolation::default();
            let _slots = isolation.add_slots(20);
            let (mut running, mut waiting) = (Vec::new(), Vec::new());
            for step in steps.into_iter().chain([None; 61]) {
                match step {
                    Some(crashes) => waiting.push((crashes, Box::pin(isolation.enter(crashes)))),
                    None => drop(running.drain(..running.len().min(1))),
                }
                waiting.retain_mut(|(crashes, entering)| {
                    let entered = entering.now_or_never();
                    entered.map(|permit| running.extend(permit.map(|it| (*crashes, it)))).is_none()
                });
                prop_assert!(waiting.len() <= 1);
                prop_assert!(running.iter().all(|(crashes, _)| running.len() <= limit(*crashes, 20).unwrap_or(60)));
            }
            prop_assert!(running.is_empty() && waiting.is_empty() && isolation.watch().borrow().has_room());
        }
    }
}
