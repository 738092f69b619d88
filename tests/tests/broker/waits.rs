//! Retries through the wait queues.

use std::time::Duration;

use federation_sdk::{PublishOptions, Reason};
use federation_tests::*;
use lapin::{
    BasicProperties,
    types::{AMQPValue, FieldTable},
};

#[tokio::test]
async fn headers_stay_bounded_through_a_huge_error_and_1000_snoozes() {
    let site = Site::new().await;
    let worker = site.work(site.drill());
    site.publish(Act::All(vec![Act::Snooze { times: 1000, wait: 1 }, Act::FailAtLength(350_000)]))
        .await;
    worker.until(Seen::Dead, 1).await;
    let headers = site.peek("drill.dlq").await.properties.headers().clone().unwrap();
    let error = headers.inner()["fed-error"].as_long_string().unwrap().as_bytes();
    assert!(
        error.len() <= 2048 && std::str::from_utf8(error).is_ok() && headers.inner().len() < 10,
        "{headers:?}"
    );
    assert_eq!((worker.count(Seen::Snoozed), worker.count(Seen::ConnectionLost)), (1000, 0));
}

#[tokio::test]
async fn five_passes_through_one_tier_and_one_through_another_all_arrive() {
    for site in Site::of_both_kinds().await {
        let _worker = site.work(site.drill().with_policy(|policy| policy.with_max_attempts(7)));
        let id = site.publish(Act::RetryAfter(vec![10, 10, 10, 10, 10, 1100])).await;
        site.journal.until(Mark::Done, 1).await;
        assert_eq!(site.journal.attempts(id), [1, 2, 3, 4, 5, 6, 7]);
    }
}

#[tokio::test]
async fn the_attempt_limit_holds_whatever_x_death_says() {
    let site = Site::new().await;
    let mut frozen = FieldTable::default();
    frozen.insert("count".into(), AMQPValue::LongLongInt(99));
    frozen.insert("queue".into(), AMQPValue::LongString(QUEUE.into()));
    frozen.insert("reason".into(), AMQPValue::LongString("expired".into()));
    let deaths = [
        AMQPValue::FieldArray(vec![AMQPValue::FieldTable(frozen)].into()),
        AMQPValue::LongString("nonsense".into()),
    ];
    let messages = deaths.map(|death| {
        let mut headers = FieldTable::default();
        headers.insert("x-death".into(), death);
        (
            crate::envelope(Act::Fail("no".into())).1,
            BasicProperties::default().with_headers(headers),
        )
    });
    site.inject(QUEUE, messages).await;
    site.work(site.drill()).until(Seen::Dead, 2).await;
    assert_eq!(site.dead(|job| (job.reason(), job.attempts())).await, [(Reason::Exhausted, 3); 2]);
    assert_eq!(site.journal.count(Mark::Started), 6);
}

#[tokio::test]
async fn a_short_retry_does_not_wait_behind_a_long_one() {
    let site = Site::new().await;
    let _worker = site.work(site.drill());
    let ids = site.publish_all([Act::RetryAfter(vec![60_000]), Act::RetryAfter(vec![1000])]).await;
    site.journal.until(Mark::Done, 1).await;
    assert_eq!([ids[0], ids[1]].map(|id| site.journal.attempts(id)), [vec![1], vec![1, 2]]);
    assert_eq!(site.count("drill.wait.2m").await.0, 1);
}

#[tokio::test]
async fn a_wait_beyond_the_longest_tier_takes_several_passes() {
    let site = Site::new().await;
    let delay = PublishOptions::new().with_delay(Duration::from_millis(6 * 3600 * 1000 + 1500));
    site.publisher().await.publish_with(&Act::Succeed, delay).await.unwrap();
    // Stands in for the six hours: the message as the tier would pass it on.
    let waiting = site.peek("drill.wait.6h").await;
    let properties =
        BasicProperties::default().with_headers(waiting.properties.headers().clone().unwrap());
    let passed_on = std::time::SystemTime::now();
    site.inject(QUEUE, [(waiting.data, properties)]).await;
    let _worker = site.work(site.drill());
    site.journal.until(Mark::Done, 1).await;
    assert!(
        site.journal.lines(Mark::Started)[0].at.duration_since(passed_on).unwrap()
            >= Duration::from_millis(1500)
    );
}
