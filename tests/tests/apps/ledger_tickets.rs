//! The row is the job, whatever becomes of its message.

use std::time::{Duration, Instant};

use federation_sdk::internal::dev::{Identity, Setup};
use federation_tests::*;
use serde_json::json;

use crate::{
    batch_site::assert_fields,
    shell_site::{ShellSite, work},
};

fn sorted(mut lines: Vec<String>) -> Vec<String> {
    lines.sort();
    lines
}

async fn purge(it: &ShellSite) {
    it.site.delete(&format!("queues/{{}}/{QUEUE}/contents")).await;
}

#[tokio::test]
async fn tracked_and_batch_jobs_that_a_purge_took_each_run_once_unaided() {
    let it = ShellSite::new().await;
    it.select(&format!(
        "SELECT count(federation.enqueue('{QUEUE}', to_jsonb(n))) FROM generate_series(0, 29) n"
    ))
    .await;
    it.submit(30..60, "").await;
    let relay = it.site.start("fedctl relay");
    it.site.until_ready(QUEUE, 8).await;
    drop(relay);
    purge(&it).await;
    let _worker = it.work(&format!("{QUEUE} --slots 4"), "");
    it.until_count("state = 'done'", 60).await;
    assert_eq!(sorted(it.ran(QUEUE)), sorted((0..60).map(|n| n.to_string()).collect()));
}

#[tokio::test]
async fn lost_tickets_are_sent_again_though_plain_jobs_never_let_the_queue_run_empty() {
    let it = ShellSite::new().await;
    it.submit([r#""succeed""#; 5], "").await;
    purge(&it).await;
    let _worker = it.site.with("DRILL_RESCUE_MS", "1000").start("drill-worker");
    until("the batch is done", async || {
        let missing = 40 - it.site.count(QUEUE).await.0.min(40);
        it.site.publish_all(vec![Act::Sleep(100); missing as usize]).await;
        it.status().await["done"] == 5
    })
    .await;
    assert_eq!(it.select("SELECT sum(runs) FROM federation.job_status").await, "5");
}

#[tokio::test]
async fn a_job_that_a_stranger_takes_three_times_is_dead_as_lost_and_names_it() {
    let it = ShellSite::new().await;
    let properties =
        lapin::ConnectionProperties::default().with_connection_name("billing-v1".into());
    let stranger = lapin::Connection::connect(&it.site.full_url(), properties).await.unwrap();
    let (channel, mut first) =
        (stranger.create_channel().await.unwrap(), lapin::types::FieldTable::default());
    first.insert("x-priority".into(), 10.into());
    let options = lapin::options::BasicConsumeOptions { no_ack: true, ..<_>::default() };
    let _consumer = channel.basic_consume(QUEUE.into(), "".into(), options, first).await.unwrap();
    let _worker = it.site.with("DRILL_RESCUE_MS", "1500").start("drill-worker");
    it.submit([r#""succeed""#], "").await;
    let cause = &it.wait(1).await["causes"][0];
    assert_eq!(cause["reason"], "lost");
    assert_has(cause["sample"]["error"].as_str().unwrap(), "billing-v1");
    it.site.until_ready("drill.dlq", 1).await;
}

#[tokio::test]
async fn a_worker_with_no_database_or_another_leaves_the_jobs_to_others_and_is_named() {
    for url in [String::new(), Database::shared().await.url()] {
        let it = ShellSite::new().await;
        it.submit(0..40, "").await;
        let wrong = work(&it.site.with("FEDERATION_DATABASE_URL", &url), QUEUE, "");
        it.site.publish(Act::Succeed).await;
        it.until_ran(QUEUE, 1).await;
        assert_eq!(it.ran(QUEUE), [r#""succeed""#]);
        until("the stall names it", async || {
            let stall = &it.status().await["stalled"][0];
            stall["reason"] == "wrong_worker"
                && stall["workers"].to_string().contains(&format!(":{}", wrong.id()))
        })
        .await;
        assert_has(&it.site.fedctl("doctor").await.stdout, "lack this database");

        let _worker = it.work(&format!("{QUEUE} --slots 4"), r#"[ "$FED_ATTEMPT" = 1 ]"#);
        assert_eq!(it.wait(0).await["done"], 40);
        assert_eq!(it.ran(QUEUE).len(), 41);
    }
}

#[tokio::test]
async fn a_relay_hands_tracked_jobs_off_to_a_worker_that_has_no_database() {
    let it = ShellSite::new().await;
    it.select(&format!(
        "SELECT count(federation.enqueue('{QUEUE}', '\"succeed\"')) FROM generate_series(1, 1200)"
    ))
    .await;
    let _worker = it.site.with("FEDERATION_DATABASE_URL", "").start("drill-worker 1 4");
    let _relay = it.site.start(&format!("fedctl relay {QUEUE} --hand-off"));
    it.until_count("state = 'sent'", 1200).await;
    it.site.journal.until(Mark::Done, 1200).await;
    let id = it.select("SELECT id FROM federation.job_status LIMIT 1").await;
    // A worker of another queue leaves its follow-up to the relay.
    let _parent = it.work(
        crate::shell_site::PAGES,
        &format!(r#"echo '"succeed"' | fedctl emit publish {QUEUE} --format jsonl"#),
    );
    it.select("federation.enqueue('drill.pages', '1')").await;
    it.site.journal.until(Mark::Done, 1201).await;
    assert_eq!(it.site.count("drill.wait.1s").await.0, 0);
    assert_eq!(
        it.site.fedctl(&format!("cancel {id} --json")).await.exits(1).json()["may_have_run"],
        true
    );
}

#[tokio::test]
async fn a_ticket_whose_row_a_restore_took_is_dead_as_orphaned_and_no_replay_runs_it() {
    let it = ShellSite::new().await;
    it.submit([1], "").await;
    it.database.execute("DELETE FROM federation.jobs").await;
    let _worker = it.work(QUEUE, "");
    it.site.until_ready("drill.dlq", 1).await;
    assert_eq!(it.site.fedctl("dlq list drill --json").await.json()["reason"], "orphaned");
    assert_has(&it.site.fedctl("replay-dlq drill").await.exits(1).stdout, "has no row");
    assert!(it.ran(QUEUE).is_empty());
}

#[tokio::test]
async fn a_replaced_or_cancelled_payload_never_runs_after_its_batch_is_forgotten() {
    let it = ShellSite::new().await;
    it.submit([json!({"k": 1, "v": "old"}), json!({"k": 2, "v": "cancelled"})], "--key k").await;
    let _worker = it.work(
        &format!("{QUEUE} --backoff 5s"),
        r#"case $job in *new*|*probe*) ;; *) exit 1; esac"#,
    );
    it.until_count("error IS NOT NULL", 2).await;
    it.submit([json!({"k": 1, "v": "new"})], "--key k --update").await;
    let id = federation_sdk::JobId::for_key(&QUEUE.parse().unwrap(), "2");
    let body = it.site.fedctl(&format!("job {id} --json")).await.json()["body"]
        .as_str()
        .unwrap()
        .to_owned();
    it.site.fedctl(&format!("cancel {id}")).await.exits(0);
    it.wait(1).await;
    it.site.fedctl("batch forget b --yes").await.exits(0);

    it.site.write("back.jsonl", &body);
    assert_has(
        &it.site.fedctl("publish --envelopes back.jsonl").await.exits(1).stderr,
        "forgotten",
    );
    it.site.inject(QUEUE, [(body.into(), <_>::default())]).await;
    // The probe comes after the time of both retries.
    it.enqueue(r#"'"probe"', run_at => now() + interval '7 s'"#).await;
    it.until_count("state = 'done'", 1).await;
    assert_eq!(it.ran(QUEUE).len(), 4, "{:?}", it.ran(QUEUE));
}

#[tokio::test]
async fn a_tracked_retry_is_pending_and_on_time_behind_a_longer_delay() {
    let it = ShellSite::new().await;
    it.site.write("later.jsonl", r#""succeed""#);
    it.site.fedctl(&format!("publish {QUEUE} later.jsonl --delay 30s")).await.exits(0);
    let job = r#"'{"retry_after": [8000]}', key => 'k', unique_for => '0'"#;
    let (id, _worker) = (it.enqueue(job).await, it.site.start("drill-worker"));
    until("it has run again", async || {
        let holder = it.enqueue(job).await;
        let has_run_again = it.site.journal.attempts(id.parse().unwrap()).len() == 2;
        assert!(has_run_again || holder == id, "its key was freed");
        has_run_again
    })
    .await;
    assert_eq!(it.site.count("drill.wait.30s").await.0, 1);
}

#[tokio::test]
async fn a_job_that_is_too_large_for_the_broker_is_dead_and_holds_up_no_other() {
    let setup = Setup { conf: vec!["max_message_size = 1048576".into()], ..<_>::default() };
    let broker = Broker::start(Identity::new().unwrap(), setup);
    let it = ShellSite::on(&broker).await;
    let payload = "to_jsonb(repeat('x', CASE n WHEN 3 THEN 2000000 ELSE n END))";
    it.select(&format!(
        "SELECT count(federation.enqueue('{QUEUE}', {payload})) FROM generate_series(1, 20) n"
    ))
    .await;
    let _worker = it.work(QUEUE, "");
    it.until_count("state = 'done'", 19).await;
    it.until_count("state = 'dead' AND error LIKE '%max_message_size is 1048576'", 1).await;
    assert_eq!(it.ran(QUEUE).len(), 19);
}

#[tokio::test]
async fn jobs_that_wait_to_retry_keep_no_healthy_one_from_starting() {
    let it = ShellSite::new().await;
    // The successes come often enough that the stage does not count as failing.
    let act = |n| if n % 5 == 4 { r#""succeed""# } else { r#"{"retry_after": [3600000]}"# };
    it.submit((0..250).map(act), "").await;
    let _worker = it.site.start("drill-worker 1 8");
    it.until_count("state = 'done'", 50).await;
    assert_eq!(it.site.count("drill.wait.1h").await.0, 0);
}

#[tokio::test]
async fn a_pause_stands_when_the_budget_that_had_stopped_the_batch_is_raised() {
    let it = ShellSite::new().await;
    it.submit(0..3, "--budget 1").await;
    let _worker = it.work(QUEUE, "fedctl emit cost 1");
    until("it is at its budget", async || it.status().await["paused"] == "budget").await;
    it.site.fedctl("batch pause b").await.exits(0);
    it.submit(0..3, "--budget 100").await;
    assert_eq!(it.status().await["paused"], "requested");
}

#[tokio::test]
async fn a_null_member_makes_another_payload() {
    let it = ShellSite::new().await;
    it.submit([json!({"k": 1, "lang": null})], "--key k").await;
    assert_eq!(it.submit([json!({"k": 1})], "--key k --update --json").await.json()["updated"], 1);
}

#[tokio::test]
async fn a_replay_runs_no_job_whose_key_is_taken_or_that_is_cancelled_and_says_so() {
    let it = ShellSite::new().await;
    let worker = it.work(QUEUE, "exit 65");
    let (keyed, cancelled) = (it.enqueue("'1', key => 'k'").await, it.enqueue("'2'").await);
    it.site.until_ready("drill.dlq", 2).await;
    drop(worker);
    let later = it.enqueue("'3', key => 'k'").await;
    it.site.fedctl(&format!("cancel {cancelled}")).await;
    let replayed = it.site.fedctl("replay-dlq drill --json").await.exits(1).json();
    assert_fields(&replayed, json!({"replayed": 0, "kept": 1}));
    assert_fields(
        &replayed["kept_causes"][0],
        json!({"cause": "a later job has taken its key", "sample": keyed}),
    );
    assert_fields(
        &replayed["removed"][0],
        json!({"cause": "it is cancelled", "sample": cancelled}),
    );

    it.site.fedctl(&format!("cancel {later}")).await.exits(0);
    assert_eq!(it.site.fedctl("replay-dlq drill --json").await.exits(0).json()["replayed"], 1);
    assert_eq!(it.enqueue("'4', key => 'k'").await, keyed);
}

#[tokio::test]
async fn an_enqueue_into_a_batch_is_refused_if_a_job_outside_it_has_the_key() {
    let it = ShellSite::new().await;
    let holder = it.enqueue("'1', key => 'k', batch => 'a'").await;
    let again =
        sqlx::query("SELECT federation.enqueue('drill.jobs', '1', key => 'k', batch => 'b')");
    assert_has(
        &again.execute(&mut it.database.connect().await).await.unwrap_err().to_string(),
        &holder,
    );
    assert_has(&it.site.fedctl("batch wait b").await.exits(1).stderr, "there is no batch");
}

#[tokio::test]
async fn one_mistyped_queue_in_a_batch_fails_no_submit_or_finish_and_is_its_stall() {
    let it = ShellSite::new().await;
    it.select("federation.enqueue('drill.typo', '1', batch => 'b')").await;
    it.submit([2], "").await;
    it.site.fedctl("batch finish b").await.exits(0);
    let _worker = it.work(QUEUE, "");
    it.until_count("state = 'done'", 1).await;
    assert_fields(
        &it.status().await["stalled"][0],
        json!({"queue": "drill.typo", "condition": {"state": "missing"}}),
    );
}

#[tokio::test]
async fn a_job_that_only_loses_its_connection_while_it_runs_alone_is_not_parked() {
    let site = Site::new().await;
    let (through, proxy) = site.proxied();
    let body = json!({"v": 1, "id": uuid::Uuid::new_v4(), "queue": QUEUE,
                      "created_at": "2026-12-25T17:00:00Z", "payload": {"await_flag": "go"}});
    let mut headers = lapin::types::FieldTable::default();
    headers.insert("fed-crashes".into(), 4.into());
    site.inject(
        QUEUE,
        [(body.to_string().into(), lapin::BasicProperties::default().with_headers(headers))],
    )
    .await;
    let _cut_off = through.start("drill-worker");
    site.journal.until(Mark::Started, 1).await;
    let _other = site.start("drill-worker");
    until("both consume", async || site.count(QUEUE).await.1 == 2).await;
    proxy.cut();
    let began = Instant::now();
    until("it is parked, run again, or left to its first run", async || {
        site.count("drill.dlq").await.0 == 1
            || site.journal.count(Mark::Started) == 2
            || began.elapsed() > Duration::from_secs(20)
    })
    .await;
    site.journal.raise("go");
    site.journal.until(Mark::Done, 1).await;
    assert_eq!(site.count("drill.dlq").await.0, 0);
}
