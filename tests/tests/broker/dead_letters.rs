//! `fedctl dlq` and `fedctl replay-dlq`.

use std::collections::HashSet;

use federation_sdk::{DeadLetters, JobId, PublishOptions};
use federation_tests::*;
use lapin::options::{BasicGetOptions, BasicRejectOptions};
use serde_json::json;

async fn park(site: &Site, acts: Vec<Act>) -> Vec<JobId> {
    let ids = site.publish_all(acts).await;
    let worker = site.work(site.drill());
    site.until_ready("drill.dlq", ids.len() as u32).await;
    worker.stop().await;
    ids
}

fn two_causes(paper: usize, ink: usize) -> Vec<Act> {
    let paper = (0..paper).map(|n| Act::Reject(format!("no paper for /scans/{n}.pdf")));
    paper.chain((0..ink).map(|n| Act::Reject(format!("\x1b[2J\u{9b}ink {n} is dry")))).collect()
}

#[tokio::test]
async fn looking_changes_nothing_however_often_and_one_group_replays_exactly() {
    for site in Site::of_both_kinds().await {
        let ids = park(&site, two_causes(30, 20)).await;
        let groups = site.fedctl("dlq groups drill.dlq --json").await.exits(0).lines();
        assert_eq!(
            (groups.len(), &groups[0]["count"], &groups[0]["shape"]),
            (2, &json!(30), &json!("no paper for <path>"))
        );
        for look in
            ["list drill", "list drill --json", "groups drill", "show drill", "export drill"]
                .repeat(5)
        {
            let shown = site.fedctl(&format!("dlq {look}")).await.exits(0).stdout;
            assert!(shown.contains("paper") && !shown.contains(['\x1b', '\u{9b}']), "{look}");
        }
        assert_eq!(site.fedctl("dlq groups drill --json").await.lines(), groups);

        let replay =
            format!("replay-dlq drill --json --group {}", groups[1]["group"].as_str().unwrap());
        assert_eq!(
            site.fedctl(&format!("{replay} --dry-run")).await.exits(0).json()["replayed"],
            20
        );
        assert_eq!(site.count(QUEUE).await.0, 0);
        assert_eq!(site.fedctl(&replay).await.exits(0).json()["replayed"], 20);
        let left: HashSet<_> = site.dead(|job| job.id()).await.into_iter().collect();
        assert_eq!((left, site.count(QUEUE).await.0), (ids[..30].iter().copied().collect(), 20));
    }
}

#[tokio::test]
async fn filters_select_and_purge_needs_consent() {
    let site = Site::new().await;
    let ids = park(&site, [two_causes(3, 2), vec![Act::Fail("tired".into())]].concat()).await;
    for (filter, count) in
        [("--reason rejected", 5), ("--error paper --limit 2", 2), ("--queue drill.other", 0)]
    {
        assert_eq!(
            site.fedctl(&format!("dlq list drill --json {filter}")).await.exits(0).lines().len(),
            count,
            "{filter}"
        );
    }
    let line = site.fedctl(&format!("dlq list drill --json --id {}", ids[5])).await.json();
    let fields = ["id", "queue", "reason", "error", "attempts"].map(|field| line[field].clone());
    assert_eq!(json!(fields), json!([ids[5], QUEUE, "exhausted", "tired", 3]));
    assert_has(&site.fedctl("dlq purge drill --error ink").await.exits(1).stderr, "2 jobs");
    assert_eq!(site.fedctl("dlq purge drill --error ink --yes --json").await.json()["purged"], 2);
    assert_eq!(site.count("drill.dlq").await.0, 4);
    site.fedctl("dlq list drill --reason tired").await.exits(2);
    assert_has(
        &site.fedctl("dlq list nowhere").await.exits(1).stderr,
        "nowhere.dlq does not exist",
    );
}

#[tokio::test]
async fn an_export_keeps_bodies_exactly_and_can_be_edited_and_published() {
    let site = Site::new().await;
    let [flat, spread] = [(); 2].map(|()| String::from_utf8(crate::envelope("sucede").1).unwrap());
    let spread = spread.replace(',', ",\r\n ");
    site.inject(
        QUEUE,
        [flat.as_bytes(), spread.as_bytes(), b"\xff"].map(|body| (body.to_vec(), <_>::default())),
    )
    .await;
    let worker = site.work(site.drill());
    worker.until(Seen::Dead, 3).await;
    worker.stop().await;
    let export = site.fedctl("dlq export drill").await.exits(0);
    assert_eq!(
        (export.stdout.lines().next(), &export.lines()[1]["body"]),
        (Some(&*flat), &json!(spread))
    );
    site.write("edited.jsonl", export.stdout.replace("sucede", "succeed"));
    assert_has(&site.fedctl("publish --envelopes edited.jsonl").await.exits(1).stderr, "line 3");
    site.write(
        "edited.jsonl",
        export.stdout.replace("sucede", "succeed").lines().take(2).collect::<Vec<_>>().join("\r\n"),
    );
    site.fedctl("publish --envelopes edited.jsonl").await.exits(0);
    let _worker = site.work(site.drill());
    site.journal.until(Mark::Done, 2).await;
    assert_has(&flat, &site.journal.lines(Mark::Done)[0].id.to_string());
}

#[tokio::test]
async fn jobs_that_the_broker_dead_lettered_show_their_reason_and_replay() {
    let site = Site::new().await;
    site.set_policy(QUEUE, json!({"delivery-limit": 1})).await;
    let (_connection, channel) = site.foreign_client().await;
    for (parked, requeue) in [(1, false), (2, true)] {
        // By way of a wait queue, which leaves an entry in x-death too.
        let soon = PublishOptions::new().with_delay(std::time::Duration::from_millis(1));
        site.publisher().await.publish_with(&Act::Succeed, soon).await.unwrap();
        let is_parked = async || {
            if let Some(message) =
                channel.basic_get(QUEUE.into(), BasicGetOptions::default()).await.unwrap()
            {
                message.reject(BasicRejectOptions { requeue }).await.unwrap();
            }
            site.count("drill.dlq").await.0 == parked
        };
        until("the broker parks it", is_parked).await;
    }
    let fleeting = lapin::BasicProperties::default().with_expiration("1".into());
    site.inject(QUEUE, [(crate::envelope(Act::Succeed).1, fleeting)]).await;
    site.until_ready("drill.dlq", 3).await;
    assert_eq!(site.dead(|job| job.reason().name()).await, ["nacked", "delivery_limit", "expired"]);
    site.fedctl("replay-dlq drill").await.exits(0);
    let _worker = site.work(site.drill());
    site.journal.until(Mark::Done, 3).await;
}

#[tokio::test]
async fn a_job_whose_queue_is_unknown_full_or_missing_stays_and_is_reported() {
    let site = Site::on(Broker::shared(), Queues::Classic, &[QUEUE]).await;
    park(&site, two_causes(1, 0)).await;
    site.inject("drill.dlq", [(b"stray".to_vec(), <_>::default())]).await;
    crate::full_queues::fill(&site, QUEUE).await;
    let report = site.fedctl("replay-dlq drill").await.exits(1).stdout;
    assert_has(&report, "is full");
    assert_has(&report, "does not say where it failed");
    site.delete(&format!("queues/{{}}/{QUEUE}")).await;
    assert_has(&site.fedctl("replay-dlq drill").await.exits(1).stdout, "no route");
    assert_eq!(site.count("drill.dlq").await.0, 2);
}

#[tokio::test]
async fn a_killed_replay_loses_nothing_and_one_whose_jobs_fail_again_ends() {
    for site in Site::of_both_kinds().await {
        let ids: HashSet<_> = park(&site, two_causes(300, 0)).await.into_iter().collect();
        let mut replay = site.start("fedctl replay-dlq drill --rate 50");
        until("it is under way", async || site.count(QUEUE).await.0 >= 20).await;
        replay.kill();
        let worker = site.work(site.drill());
        site.until_ready(QUEUE, 0).await;
        worker.stop().await;
        let dead = site.dead(|job| job.id()).await;
        assert_eq!(dead.iter().copied().collect::<HashSet<_>>(), ids);

        let _worker = site.work(site.drill());
        assert_eq!(
            site.fedctl("replay-dlq drill --json").await.exits(0).json()["replayed"],
            dead.len()
        );
        site.until_ready("drill.dlq", dead.len() as u32).await;
    }
}

#[tokio::test]
async fn a_pass_over_more_jobs_than_one_channel_takes_sees_each_once() {
    let site = Site::new().await;
    site.inject("drill.dlq", (0..2500).map(|_| (crate::envelope(0).1, <_>::default()))).await;
    for _ in 0..2 {
        let ids = site.dead(|job| job.id()).await;
        assert_eq!((ids.len(), ids.iter().collect::<HashSet<_>>().len()), (2500, 2500));
    }
    assert_eq!(
        site.fedctl("dlq purge drill --limit 2200 --yes --json").await.json()["purged"],
        2200
    );
    site.until_ready("drill.dlq", 300).await;
}

#[tokio::test]
async fn a_burst_of_acks_at_the_end_of_a_pass_is_not_dropped() {
    let (site, domain) = (Site::new().await, "drill".parse().unwrap());
    for _ in 0..25 {
        site.inject("drill.dlq", (0..160).map(|_| (crate::envelope(0).1, <_>::default()))).await;
        let pass = DeadLetters::open(&site.config(), &domain).await.unwrap();
        assert_eq!(pass.purge().await.unwrap(), 160);
    }
    assert!(site.dead(|job| job.id()).await.is_empty());
}
