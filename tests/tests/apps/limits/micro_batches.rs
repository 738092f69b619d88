use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use federation_sdk::{
    Context, Handler, Job, JobError, JobResult, JobState, Jobs, MicroBatch, Worker,
};
use federation_tests::*;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::batch_site::{BatchSite, assert_fields};

#[derive(Serialize, Deserialize)]
struct Number(u32);

impl Job for Number {
    const QUEUE: &'static str = QUEUE;
}

/// 3 is refused alone, 5 makes its whole call fail, and 6 makes it panic.
struct Doubler(MicroBatch<u32, u32>);

type Calls = Arc<Mutex<Vec<Vec<u32>>>>;

/// Its calls go only when they are full, or at a stop.
fn start(it: &BatchSite, size: usize) -> (Running, Calls) {
    let calls = Calls::default();
    let seen = calls.clone();
    let double =
        MicroBatch::new(size, Duration::from_secs(3600), move |numbers: Vec<u32>, call| {
            seen.lock().unwrap().push(numbers.clone());
            async move {
                call.add_cost(1.0);
                call.add_usage("tokens", 10);
                assert!(!numbers.contains(&6), "six");
                if numbers.contains(&5) {
                    return Err(JobError::dead_letter("five"));
                }
                Ok(numbers
                    .iter()
                    .map(|n| if *n == 3 { Err(JobError::dead_letter("three")) } else { Ok(2 * n) })
                    .collect())
            }
        });
    let handler = Doubler(double.with_limit("embed", |_| 1));
    (Running::start(Worker::new(it.site.config(), handler).with_slots(16)), calls)
}

impl Handler for Doubler {
    type Job = Number;

    async fn handle(&self, Number(number): Number, ctx: &Context) -> JobResult {
        let double = ctx.step("double", &number).run(|step| {
            ctx.progress(1, 2);
            self.0.call(step, number)
        });
        ctx.set_result(&double.await?)
    }
}

#[tokio::test]
async fn each_item_gets_its_value_and_its_share_and_a_bad_one_fails_alone() {
    let it = BatchSite::new().await;
    it.batch.submit((0..7).map(Number)).await.unwrap();
    let (_worker, calls) = start(&it, 7);
    assert_fields(&it.wait(1).await, json!({"done": 4, "dead": 3}));
    assert_eq!(it.results().await, json!([0, 2, 4, 8]));
    let spend = &it.batch.spend().await.unwrap()[0];
    let calls = calls.lock().unwrap().clone();
    assert_eq!(
        (calls[0].len(), spend.cost, spend.usage["tokens"]),
        (7, calls.len() as f64, 10 * calls.len() as u64)
    );
}

#[tokio::test]
async fn a_cancelled_job_leaves_its_batch_and_a_stop_sends_what_is_gathered() {
    let it = BatchSite::new().await;
    let (jobs, (worker, calls)) = (Jobs::new(&it.site.config()).unwrap(), start(&it, 16));
    let ids = [jobs.enqueue(&Number(1)).await.unwrap(), jobs.enqueue(&Number(2)).await.unwrap()];
    for id in ids {
        until("it is gathered", async || jobs.get(id).await.unwrap().unwrap().progress.is_some())
            .await;
    }
    jobs.cancel(ids[0]).await.unwrap();
    assert_eq!(jobs.wait(ids[0]).await.unwrap().state, JobState::Cancelled);
    worker.stop().await;
    assert_eq!(*calls.lock().unwrap(), [[2]]);
    assert_eq!(jobs.wait(ids[1]).await.unwrap().result_json(), Some("4"));
}

#[tokio::test]
async fn a_micro_batch_that_was_throttled_does_not_wait_for_its_own_steps_permit() {
    struct Echo(federation_sdk::MicroBatch<String, String>);
    impl federation_sdk::Handler for Echo {
        type Job = Act;
        async fn handle(&self, _: Act, ctx: &federation_sdk::Context) -> federation_sdk::JobResult {
            ctx.step("echo", &()).run(|step| self.0.call(step, String::new())).await.map(drop)
        }
    }
    let (it, calls) = (BatchSite::new().await, std::sync::atomic::AtomicU32::new(0));
    let echo = federation_sdk::MicroBatch::new(1, Duration::ZERO, move |items: Vec<String>, _| {
        std::future::ready(match calls.fetch_add(1, std::sync::atomic::Ordering::Relaxed) {
            ..3 => Err(JobError::throttled("HTTP 429")),
            _ => Ok(items.into_iter().map(Ok).collect()),
        })
    });
    it.submit([Act::Succeed, Act::Sleep(0), Act::Sleep(1)], "").await;
    let _worker = it.site.work(Echo(echo));
    it.wait(0).await;
}
