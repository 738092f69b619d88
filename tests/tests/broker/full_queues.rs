//! Routes that are missing or full, and publishes that cannot go.

use std::time::Duration;

use federation_sdk::{JobId, PublishError, PublishOptions};
use federation_tests::*;
use futures_util::future::join_all;
use serde_json::json;

/// Caps a queue and fills it. Returns the jobs that went in.
pub async fn fill(site: &Site, queue: &str) -> Vec<JobId> {
    site.set_policy(queue, json!({"max-length": 3, "overflow": "reject-publish"})).await;
    let (publisher, mut ids) = (site.publisher().await, Vec::new());
    loop {
        match publisher.publish_with(&Act::Succeed, PublishOptions::new().with_queue(queue)).await {
            Ok(id) => ids.push(id),
            Err(PublishError::Rejected { .. }) => return ids,
            Err(error) => panic!("{error}"),
        }
        assert!(ids.len() < 1000, "the queue is never full");
    }
}

#[tokio::test]
async fn a_job_is_kept_while_its_dlq_or_wait_queue_is_missing() {
    for (route, missing, act, outcome) in [
        ("drill.dlq", "queues/{}/drill.dlq", Act::Reject("no".into()), "dead"),
        ("drill.wait.1s", "queues/{}/drill.wait.1s", Act::FailOnce, "retry"),
        ("drill.dlq", "exchanges/{}/federation.dlx", Act::Panic, "dead"),
    ] {
        let site = Site::new().await;
        // One requeue would discard the job.
        site.set_policy(QUEUE, json!({"delivery-limit": 1})).await;
        let worker = site.work(site.drill());
        worker.until(Seen::Connected, 1).await;
        site.delete(missing).await;
        let id = site.publish(act).await;
        worker.until(Seen::Error(&format!("no route to queue {route}")), 3).await;
        assert_eq!(site.journal.attempts(id), [1]);
        site.apply().await;
        worker.until(Seen::Finished, 1).await;
        assert!(worker.count(Seen::SettleFailed) <= 6 && worker.count(Seen::Outcome(outcome)) > 3);
        until("it has ended", async || {
            site.journal.count(Mark::Done) + site.count("drill.dlq").await.0 as usize == 1
        })
        .await;
    }
}

#[tokio::test]
async fn a_job_is_kept_while_its_dlq_refuses() {
    let site = Site::on(Broker::shared(), Queues::Classic, &[QUEUE]).await;
    site.set_policy("drill.dlq", json!({"max-length": 1, "overflow": "reject-publish"})).await;
    let worker = site.work(site.drill());
    site.publish_all(vec![Act::Reject("no".into()); 2]).await;
    worker.until(Seen::Error("queue drill.dlq is full"), 2).await;
    site.delete("policies/{}/test").await;
    site.until_ready("drill.dlq", 2).await;
    assert_eq!(site.journal.count(Mark::Started), 2);
}

#[tokio::test]
async fn of_1000_concurrent_publishes_exactly_the_unroutable_ones_fail() {
    let site = Site::new().await;
    let publisher = site.publisher().await;
    let queue = |number: u32| if number % 10 == 3 { "drill.nowhere" } else { QUEUE };
    let sends = (0..1000).map(|number| {
        publisher.publish_with(&Act::Succeed, PublishOptions::new().with_queue(queue(number)))
    });
    for (number, result) in (0..).zip(join_all(sends).await) {
        assert_eq!(
            matches!(result, Err(PublishError::Unroutable { .. })),
            queue(number) != QUEUE,
            "{number}: {result:?}"
        );
    }
    assert_eq!(site.count(QUEUE).await.0, 900);
    let delayed =
        PublishOptions::new().with_queue("drill.nowhere").with_delay(Duration::from_secs(1));
    assert!(matches!(
        publisher.publish_with(&Act::Succeed, delayed).await,
        Err(PublishError::Unroutable { .. })
    ));
}

#[tokio::test]
async fn a_full_queue_drops_nothing_old_and_keeps_a_retry_that_comes_due() {
    for site in Site::of_both_kinds().await {
        let mut ids = fill(&site, QUEUE).await;
        let soon = PublishOptions::new().with_delay(Duration::from_millis(10));
        ids.push(site.publisher().await.publish_with(&Act::Succeed, soon).await.unwrap());
        site.until_ready("drill.wait.1s", 0).await;
        let _worker = site.work(site.drill());
        until("all are done", async || ids.iter().all(|id| !site.journal.attempts(*id).is_empty()))
            .await;
    }
}

#[tokio::test]
async fn a_refused_follow_up_waits_past_the_timeout_and_spends_no_attempt() {
    let site = Site::on(Broker::shared(), Queues::Classic, &[QUEUE, "drill.next"]).await;
    fill(&site, "drill.next").await;
    let worker =
        site.work(site.drill().with_policy(|policy| policy.with_timeout(Duration::from_secs(1))));
    let id =
        site.publish(Act::FollowUp { queue: "drill.next".into(), act: Act::Succeed.into() }).await;
    site.journal.until(Mark::Started, 1).await;
    let began = site.journal.lines(Mark::Started)[0].at;
    until("its timeout has passed", async || began.elapsed().unwrap() > Duration::from_secs(3))
        .await;
    site.delete("queues/{}/drill.next/contents").await;
    worker.until(Seen::Done, 1).await;
    assert_eq!((site.journal.attempts(id), site.count("drill.next").await.0), (vec![1], 1));
}

#[tokio::test]
async fn input_past_a_limit_is_a_typed_error_and_the_next_publish_works() {
    let site = Site::new().await;
    let publisher = site.publisher().await;
    let large = publisher.publish_confirmed(&Act::Fail("x".repeat(8 << 20))).await;
    assert!(matches!(large, Err(PublishError::TooLarge { .. })));
    let long = publisher
        .publish_with(&Act::Succeed, PublishOptions::new().with_queue("q".repeat(256)))
        .await;
    assert!(matches!(long, Err(PublishError::Invalid { .. })));
    let keyed = async || {
        publisher.publish_with(&Act::Succeed, PublishOptions::new().with_key("a")).await.unwrap()
    };
    assert_eq!([keyed().await, keyed().await], [JobId::for_key(&QUEUE.parse().unwrap(), "a"); 2]);
}
