//! Each row of the outcome table.

use std::time::Duration;

use federation_sdk::{Reason, Worker};
use federation_tests::*;
use serde_json::json;

/// Runs one job to its death, and returns its runs, reason and error.
async fn death_of(site: &Site, drill: Drill, act: Act) -> (Vec<u32>, Reason, String) {
    let worker = site.work(drill);
    let id = site.publish(act).await;
    worker.until(Seen::Dead, 1).await;
    site.publish(Act::Succeed).await;
    site.journal.until(Mark::Done, 1).await;
    let dead = site
        .dead(|job| {
            (job.id(), job.queue().map(str::to_owned), job.reason(), job.error().to_owned())
        })
        .await;
    let [(dead_id, queue, reason, error)] = dead.try_into().unwrap();
    assert_eq!((dead_id, queue.as_deref()), (id, Some(QUEUE)));
    (site.journal.attempts(id), reason, error)
}

#[tokio::test]
async fn ok_is_acked_by_a_worker_with_heartbeat_600_and_prefetch_1() {
    let site = Site::new().await;
    let worker = site.work(site.drill());
    let id = site.publish(Act::Succeed).await;
    worker.until(Seen::Done, 1).await;
    until("the broker lists the consumer", async || {
        site.get("consumers/{}").await[0]["prefetch_count"] == 1
    })
    .await;
    let is_listed = async || {
        let connections = site.get("vhosts/{}/connections").await;
        let name = format!(":{} working on {QUEUE}", std::process::id());
        let is_ours = |it: &serde_json::Value| {
            it["client_properties"]["connection_name"].to_string().contains(&name)
        };
        connections.as_array().unwrap().iter().any(|it| is_ours(it) && it["timeout"] == 600)
    };
    until("the broker lists the connection with its name and heartbeat", is_listed).await;
    worker.stop().await;
    assert_eq!((site.journal.attempts(id), site.count(QUEUE).await.0), (vec![1], 0));
}

#[tokio::test]
async fn an_error_is_retried_and_then_exhausted() {
    for site in Site::of_both_kinds().await {
        let death = death_of(&site, site.drill(), Act::Fail("no paper".into())).await;
        assert_eq!(death, (vec![1, 2, 3], Reason::Exhausted, "no paper".into()));
    }
}

#[tokio::test]
async fn a_timeout_is_retried_and_then_exhausted() {
    let site = Site::new().await;
    let drill = site.drill().with_policy(|policy| policy.with_timeout(Duration::from_millis(500)));
    let death = death_of(&site, drill, Act::Sleep(600_000)).await;
    assert_eq!(death, (vec![1, 2, 3], Reason::Exhausted, "timed out after 500ms".into()));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn the_jobs_behind_a_handler_that_cannot_be_dropped_are_all_run_and_acked() {
    let site = Site::new().await;
    let ids = site.publish_all([Act::Block(3500), Act::Succeed, Act::Succeed]).await;
    let timeout = Duration::from_millis(500);
    let worker =
        site.work(site.drill().with_policy(|it| it.with_timeout(timeout).with_max_attempts(1)));
    worker.until(Seen::Done, 2).await;
    assert_eq!((worker.count(Seen::Error("timed out")), worker.count(Seen::SettleFailed)), (1, 0));
    worker.stop().await;
    // A delivery that was left unacked would be back in the queue.
    assert_eq!(site.count(QUEUE).await.0, 0);
    assert!(ids.iter().all(|id| site.journal.attempts(*id) == [1]));
}

#[tokio::test]
async fn retry_after_waits_as_asked_and_spends_attempts() {
    let site = Site::new().await;
    let death = death_of(&site, site.drill(), Act::RetryAfter(vec![1200, 10, 10])).await;
    assert_eq!(death, (vec![1, 2, 3], Reason::Exhausted, "not yet".into()));
    let runs = site.journal.lines(Mark::Started);
    assert!(runs[1].at.duration_since(runs[0].at).unwrap() >= Duration::from_millis(1200));
}

#[tokio::test]
async fn a_snooze_spends_no_attempt() {
    let site = Site::new().await;
    let _worker = site.work(site.drill());
    let id = site.publish(Act::Snooze { times: 5, wait: 10 }).await;
    site.journal.until(Mark::Done, 1).await;
    assert_eq!(site.journal.attempts(id), [1; 6]);
}

#[tokio::test]
async fn an_outage_longer_than_all_retries_costs_only_a_few_probes() {
    let site = Site::new().await;
    site.publish_all(vec![Act::UnavailableUntilFlag("up".into()); 50]).await;
    let worker = site.work(site.drill());
    worker.until(Seen::Holding, 4).await;
    site.journal.raise("up");
    site.journal.until(Mark::Done, 50).await;
    let runs = site.journal.lines(Mark::Started);
    assert!(runs.len() <= 56 && runs.iter().all(|run| run.attempt == 1), "{}", runs.len());
    assert_eq!(
        (worker.count(Seen::Holding), site.count("drill.dlq").await.0),
        (runs.len() - 50, 0)
    );
}

#[tokio::test]
async fn dead_letter_parks_at_once() {
    let site = Site::new().await;
    let death = death_of(&site, site.drill(), Act::Reject("torn".into())).await;
    assert_eq!(death, (vec![1], Reason::Rejected, "torn".into()));
}

#[tokio::test]
async fn a_panic_parks_the_job_and_the_worker_goes_on() {
    let site = Site::new().await;
    let death = death_of(&site, site.drill(), Act::Panic).await;
    assert_eq!(death, (vec![1], Reason::Panicked, "the drill panics".into()));
}

#[tokio::test]
async fn a_body_that_does_not_decode_is_parked_intact_with_its_cause() {
    let site = Site::new().await;
    let version_2 =
        String::from_utf8(crate::envelope("succeed").1).unwrap().replace("\"v\":1", "\"v\":2");
    let deep = format!("{{\"payload\":{}{}}}", "[".repeat(10_000), "]".repeat(10_000));
    let cases = [
        (Vec::new(), "empty"),
        (b"{\"v\": \xff}".to_vec(), "not UTF-8"),
        (b"{oops".to_vec(), "not valid JSON"),
        (version_2.into(), "version 2"),
        (crate::envelope(json!({"sleep": "long"})).1, "payload.sleep"),
        (deep.into(), "128 levels"),
        (crate::envelope("x".repeat(9 << 20)).1, "8 MiB"),
    ];
    site.inject(QUEUE, cases.iter().map(|(body, _)| (body.clone(), <_>::default()))).await;
    site.publish(Act::Succeed).await;
    let _worker = site.work(site.drill());
    site.journal.until(Mark::Done, 1).await;
    let dead = site.dead(|job| (job.body().to_vec(), job.reason(), job.error().to_owned())).await;
    assert_eq!((dead.len(), site.journal.count(Mark::Started)), (cases.len(), 1));
    for (body, cause) in cases {
        let (_, reason, error) = dead.iter().find(|(found, ..)| *found == body).unwrap();
        assert_eq!(*reason, Reason::Undecodable);
        assert_has(error, cause);
    }
}

#[tokio::test]
async fn a_job_that_kills_five_workers_is_parked_and_those_behind_it_run() {
    for site in Site::of_both_kinds().await {
        let ids = site.publish_all([Act::Abort, Act::Succeed, Act::Succeed]).await;
        let mut worker = site.start("drill-worker");
        let is_parked = async || {
            if worker.has_ended() {
                worker = site.start("drill-worker");
            }
            site.count("drill.dlq").await.0 == 1
        };
        until("it is parked", is_parked).await;
        site.journal.until(Mark::Done, 2).await;
        assert_eq!(site.journal.attempts(ids[0]), [1; 5]);
        assert_eq!(site.dead(|job| (job.id(), job.reason())).await, [(ids[0], Reason::Crashed)]);
    }
}

#[tokio::test]
async fn a_follow_up_names_its_parent() {
    let site = Site::new().await;
    let _worker = site.work(site.drill());
    let id = site.publish(Act::FollowUp { queue: QUEUE.into(), act: Act::Succeed.into() }).await;
    site.journal.until(Mark::Done, 2).await;
    assert_eq!(site.journal.lines(Mark::Done)[1].parent, Some(id));
}

#[tokio::test]
async fn a_worker_that_lacks_a_queue_names_the_command_that_adds_it() {
    let site = Site::new().await;
    for queue in ["drill.wait.2m", "drill.dlq", QUEUE] {
        site.delete(&format!("queues/{{}}/{queue}")).await;
        let error = Worker::new(site.config(), site.drill()).run().await.unwrap_err().to_string();
        assert_has(&error, &format!("queue {queue} does not exist"));
        assert_has(&error, "fedctl topology add-queue drill.jobs");
    }
}
