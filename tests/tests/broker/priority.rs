//! Jobs of high priority, on brokers that honour it and on those that do not.

use federation_sdk::{JobId, Priority, PublishOptions};
use federation_tests::*;

const BACKLOG: usize = 20;

/// Whether the broker lets urgent jobs pass on a quorum queue.
async fn is_honoured() -> bool {
    Broker::shared().version().await >= [4, 0]
}

/// Publishes a backlog, and then `act` with high priority.
async fn behind_a_backlog(site: &Site, act: Act) -> JobId {
    site.publish_all(vec![Act::Succeed; BACKLOG]).await;
    let urgent = PublishOptions::new().with_priority(Priority::High);
    site.publisher().await.publish_with(&act, urgent).await.unwrap()
}

/// Whether the last run that `is_urgent` picks was among the first half of all runs.
fn passed_the_backlog(site: &Site, is_urgent: impl Fn(&Line) -> bool) -> bool {
    site.journal.lines(Mark::Started).iter().rposition(is_urgent).unwrap() < BACKLOG / 2
}

#[tokio::test]
async fn an_urgent_job_and_its_follow_up_pass_the_backlog_from_rabbitmq_4_on() {
    let site = Site::new().await;
    let parent = Act::FollowUp { queue: QUEUE.into(), act: Act::Succeed.into() };
    let id = behind_a_backlog(&site, parent).await;
    let _worker = site.work(site.drill());
    site.journal.until(Mark::Done, BACKLOG + 2).await;
    assert_eq!(passed_the_backlog(&site, |run| run.id == id), is_honoured().await);
    assert_eq!(passed_the_backlog(&site, |run| run.parent == Some(id)), is_honoured().await);
}

#[tokio::test]
async fn an_urgent_jobs_retry_passes_the_backlog_from_rabbitmq_4_on() {
    let site = Site::new().await;
    let urgent = PublishOptions::new().with_priority(Priority::High);
    let job = Act::All(vec![Act::AwaitFlag("go".into()), Act::FailOnce]);
    let id = site.publisher().await.publish_with(&job, urgent).await.unwrap();
    let worker = site.work(site.drill());
    site.journal.until(Mark::Started, 1).await;
    // The pause keeps the backlog in the queue until the retry has come back.
    worker.handle.pause();
    site.publish_all(vec![Act::Succeed; BACKLOG]).await;
    site.journal.raise("go");
    site.until_ready(QUEUE, BACKLOG as u32 + 1).await;
    worker.handle.resume();
    site.journal.until(Mark::Done, BACKLOG + 1).await;
    assert_eq!(site.journal.attempts(id), [1, 2]);
    assert_eq!(passed_the_backlog(&site, |run| run.id == id), is_honoured().await);
}
