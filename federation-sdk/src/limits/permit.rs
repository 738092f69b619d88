//! The right to make one call, and the inbox to which it is given back.

use std::{sync::Arc, time::Duration};

use federation_core::{
    JobError, JobErrorKind,
    internal::{CallEnd, Ended},
};
use parking_lot::Mutex;
use tokio::{sync::Notify, time::Instant};

use super::limit::LONGEST_PERIOD;

/// A permit that has lain unused for longer may have lost its lease.
const LONGEST_UNUSED: Duration = Duration::from_secs(2);

/// A process's permits of one limit.
#[derive(Default)]
pub(super) struct Permits {
    /// How many are out, and those that have come back since the last visit.
    counts: Mutex<(u32, Vec<Ended>)>,
    pub has_news: Notify,
}

impl Permits {
    pub(super) fn give(
        self: &Arc<Self>,
        started_at: f64,
        units: u64,
        opens: Instant,
        closes: Option<Instant>,
    ) -> Permit {
        self.counts.lock().0 += 1;
        let ended = Ended { started_at, units, used: 0, end: CallEnd::Unused };
        Permit { permits: self.clone(), ended, opens, closes }
    }

    /// Moves those that have come back to `ended`, and returns how many are out.
    pub(super) fn collect(&self, ended: &mut Vec<Ended>) -> u32 {
        let (held, back) = &mut *self.counts.lock();
        ended.append(back);
        *held
    }

    pub(super) fn are_all_collected(&self) -> bool {
        matches!(&*self.counts.lock(), (0, back) if back.is_empty())
    }
}

/// Dropping it gives it back.
pub(crate) struct Permit {
    permits: Arc<Permits>,
    ended: Ended,
    pub(super) opens: Instant,
    /// A call that starts later than this would crowd the ones after it.
    closes: Option<Instant>,
}

impl Permit {
    /// Whether its call may still start.
    pub(crate) fn is_fresh(&self) -> bool {
        Instant::now() <= self.closes.unwrap_or(self.opens + LONGEST_UNUSED)
    }

    pub(crate) fn give_back_unused(mut self) {
        (self.ended.used, self.ended.end) = (0, CallEnd::Unused);
    }

    pub(super) fn begin(&mut self) {
        (self.ended.used, self.ended.end) = (self.ended.units, CallEnd::Failed);
    }

    /// Gives it back with what its call returned, and the units that it used if they are known.
    pub(crate) fn end(mut self, error: Option<&JobError>, used: Option<u64>) {
        self.ended.end = match error {
            None => CallEnd::Succeeded,
            Some(error) if error.kind() == JobErrorKind::Throttled => {
                // A service counts no units for a call that it refuses.
                self.ended.used = 0;
                let wait = error.wait().unwrap_or_default().min(LONGEST_PERIOD).as_secs_f64();
                CallEnd::Throttled { wait, cause: error.to_string() }
            }
            Some(_) => CallEnd::Failed,
        };
        self.ended.used = used.unwrap_or(self.ended.used);
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let (held, back) = &mut *self.permits.counts.lock();
        *held -= 1;
        back.push(self.ended.clone());
        self.permits.has_news.notify_one();
    }
}
