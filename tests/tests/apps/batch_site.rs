//! A site with one batch, named `b`, for the tests of joins, limits, progress and results.

use federation_sdk::{Batch, BatchStatus, Worker};
use federation_tests::*;
use serde_json::{Value, json};

pub const NEXT: &str = "drill.next";

pub struct BatchSite {
    pub site: Site,
    pub database: Database,
    pub batch: Batch,
}

impl BatchSite {
    /// It has the drill's queue and [`NEXT`].
    pub async fn new() -> Self {
        let (site, database) = crate::site_with_ledger(&[QUEUE, NEXT]).await;
        Self { batch: Batch::new(&site.config(), "b").unwrap(), site, database }
    }

    pub async fn submit(&self, acts: impl IntoIterator<Item = Act>, flags: &str) -> Ran {
        self.site.write("jobs.json", json!(Vec::from_iter(acts)).to_string());
        self.site.fedctl(&format!("batch submit b {QUEUE} jobs.json {flags}")).await.exits(0)
    }

    /// Starts a drill worker in this process.
    pub fn work(&self, slots: usize) -> Running {
        Running::start(Worker::new(self.site.config(), self.site.drill()).with_slots(slots))
    }

    /// As [`work`](Self::work), but a job that fails waits an hour for its retry.
    pub fn work_with_slow_retries(&self, slots: usize) -> Running {
        let hour = std::time::Duration::from_secs(3600);
        let drill = self.site.drill().with_policy(|it| it.with_backoff(hour, hour));
        Running::start(Worker::new(self.site.config(), drill).with_slots(slots))
    }

    /// What `fedctl batch status --json` prints.
    pub async fn status(&self) -> Value {
        self.site.fedctl("batch status b --json").await.exits(0).json()
    }

    pub async fn until(&self, what: &str, holds: impl Fn(&BatchStatus) -> bool) {
        until(what, async || holds(&self.batch.status().await.unwrap())).await;
    }

    /// What `fedctl batch wait --json` prints before it exits with `code`.
    pub async fn wait(&self, code: i32) -> Value {
        self.site.fedctl("batch wait b --json").await.exits(code).json()
    }

    /// The results, without their jobs.
    pub async fn results(&self) -> Value {
        let lines = self.site.fedctl("batch results b").await.exits(0).lines();
        lines.iter().map(|line| line["result"].clone()).collect()
    }

    pub fn runs(&self) -> usize {
        self.site.journal.count(Mark::Started)
    }
}

pub fn result(value: impl Into<Value>) -> Act {
    Act::SetResult(value.into())
}

pub fn follow_up(queue: &str, act: Act) -> Act {
    Act::FollowUp { queue: queue.into(), act: act.into() }
}

/// Asserts that `actual` has each field of the object `expected`.
#[track_caller]
pub fn assert_fields(actual: &Value, expected: Value) {
    for (name, value) in expected.as_object().unwrap() {
        assert_eq!(&actual[name], value, "{name} in {actual:#}");
    }
}
