//! What `fedctl workers` and the metrics show.

use federation_sdk::{Context, Handler, JobResult, WorkerGroup, internal::dev::free_port};
use federation_tests::*;
use serde_json::json;

use super::{URL, status, until_found};
use crate::site_with_ledger;

const NOTE: &str = "page ‘2’ 😀 \u{1b}[2J";

/// Reports its progress, and never ends.
struct Reader;

impl Handler for Reader {
    type Job = Act;

    async fn handle(&self, _: Act, ctx: &Context) -> JobResult {
        ctx.progress_with_note(2, 5, NOTE);
        std::future::pending().await
    }
}

#[tokio::test]
async fn a_process_is_one_line_whatever_its_workers_and_leaves_when_it_stops() {
    let (site, _database) = site_with_ledger(&[QUEUE]).await;
    let process = site.start("drill-worker 2 3");
    until("both workers report", async || {
        site.workers().await.first().is_some_and(|worker| worker["slots"] == 6)
    })
    .await;
    let worker = site.until_workers(&["idle"]).await.remove(0);
    let (name, host) = (worker["name"].as_str().unwrap(), worker["host"].as_str().unwrap());
    assert_eq!(name, format!("drill-worker@{host}:{}", process.id()));
    assert_eq!(worker["version"], env!("CARGO_PKG_VERSION"));
    assert_eq!((&worker["queues"], &worker["jobs"]), (&json!([QUEUE]), &json!([])));

    site.publish(Act::AwaitFlag("go".into())).await;
    site.until_workers(&["working"]).await;
    process.terminate();
    site.until_workers(&["stopping"]).await;
    site.journal.raise("go");
    process.ended().await.exits(0);
    site.until_workers(&[]).await;
}

#[tokio::test]
async fn a_jobs_progress_and_a_pauses_reason_pass_any_encoding_and_stay_text() {
    let (site, database) = site_with_ledger(&[QUEUE, "drill.other"]).await;
    let url = database.url() + "_latin1";
    let name = url.rsplit('/').next().unwrap();
    database.execute(&format!("CREATE DATABASE {name} ENCODING 'LATIN1' TEMPLATE template0")).await;
    let site = site.with(URL, &url);
    let id = site.publish(Act::Succeed).await;
    let _worker = site.work(Reader);
    let mut job = json!(null);
    until("the progress is shown", async || {
        job = site.workers().await.first().map(|it| it["jobs"][0].clone()).unwrap_or_default();
        !job["progress"].is_null()
    })
    .await;
    assert_eq!(job["progress"], json!({"done": 2, "total": 5, "note": NOTE}));
    assert_eq!(json!([job["id"], job["queue"], job["attempt"]]), json!([id, QUEUE, 1]));
    assert!(job["started_at"].as_str().unwrap().ends_with('Z'));
    assert_eq!(site.fedctl("workers drill.other --json").await.exits(0).stdout, "");

    let mut pause = site.command("fedctl pause drill.jobs --reason");
    Process::start(pause.arg("café\u{1b}[2J\nfake")).ended().await.exits(0);
    for command in ["workers", "status", "doctor --file definitions.json"] {
        let text = site.fedctl(command).await.stdout;
        assert_has(&text, r"café\u{1b}[2J\nfake");
        assert!(!text.contains('\u{1b}'), "{text}");
    }
    assert_has(&site.fedctl("workers").await.stdout, r"2/5 page ‘2’ 😀 \u{1b}[2J");
    let paused = site.fedctl("pause drill.jobs --json --reason ‘x’").await.exits(0).json();
    assert_eq!(paused["pauses"][0]["reason"], r"\u2018x\u2019");
}

#[tokio::test]
async fn a_group_whose_queues_differ_says_which_is_paused() {
    let (site, _database) = site_with_ledger(&[QUEUE, "drill.other"]).await;
    let group =
        WorkerGroup::new(site.config()).with(Reader).with_slots_on("drill.other", Reader, 2);
    let running = tokio::spawn(group.run_until(std::future::pending::<()>()));
    site.publish(Act::Succeed).await;
    site.until_workers(&["working"]).await;
    site.with("USER", "ann").fedctl("pause drill.other --wait").await.exits(0);
    let worker = site.until_workers(&["working"]).await.remove(0);
    assert_has(worker["reason"].as_str().unwrap(), "drill.other: paused by ann@");
    running.abort();
}

#[tokio::test]
async fn a_killed_worker_is_silent_in_the_list_and_the_metrics_and_is_forgotten_in_time() {
    let (site, database) = site_with_ledger(&[QUEUE]).await;
    let mut killed = [site.start("drill-worker"), site.start("drill-worker")];
    site.until_workers(&["idle"; 2]).await;
    killed.iter_mut().for_each(Process::kill);
    let silent = site.until_workers(&["silent"; 2]).await;
    assert_eq!(status(&site).await["silent"], 2);
    until_found(&site, &["note lost_worker"; 2]).await;
    site.fedctl("pause drill.jobs").await.exits(0);

    let id = silent[0]["id"].as_str().unwrap();
    database
        .execute(&format!(
            "UPDATE federation.workers SET seen_at = now() - interval '1 h' WHERE id = '{id}'"
        ))
        .await;
    let address = format!("127.0.0.1:{}", free_port().unwrap());
    let _next = site.with("FEDERATION_METRICS_ADDR", &address).start("drill-worker");
    site.until_workers(&["silent", "paused"]).await;
    let lines = [
        r#"federation_silent_workers{queue="drill.jobs"} 1"#,
        r#"federation_paused{queue="drill.jobs",by="fleet"} 1"#,
        r#"federation_paused{queue="drill.jobs",by="handle"} 0"#,
        r#"federation_holding{queue="drill.jobs"} 0"#,
        r#"federation_report_age_seconds{queue="drill.jobs"} "#,
    ];
    until("the metrics show it", async || {
        let scrape = http().get(format!("http://{address}/metrics")).send().await.unwrap();
        let scrape = scrape.text().await.unwrap();
        lines.iter().all(|line| scrape.contains(line))
    })
    .await;
}

#[tokio::test]
async fn with_no_database_the_broker_lists_the_workers_even_paused_ones() {
    let site = Site::new().await;
    let worker = site.work(site.drill());
    let listed = site.until_workers(&["unknown"]).await.remove(0);
    assert_eq!(listed["queues"], json!([QUEUE]));
    assert!(listed["name"].as_str().unwrap().ends_with(&format!(":{}", std::process::id())));
    worker.handle.pause();
    until("it has left the queue", async || site.count(QUEUE).await.1 == 0).await;
    site.publish(Act::Succeed).await;
    until_found(&site, &["problem holding"]).await;
    assert_eq!(status(&site).await["condition"]["state"], "paused_or_holding");
    assert_has(
        &site.fedctl("pause --all").await.exits(1).stderr,
        "FEDERATION_DATABASE_URL is not set",
    );

    let away = format!("postgres://u:hunter2@127.0.0.1:{}/db", free_port().unwrap());
    for command in ["workers", "status"] {
        let ran = site.with(URL, &away).fedctl(command).await.exits(0);
        assert_has(&ran.stderr, "cannot connect to Postgres");
        assert!(ran.stdout.contains(QUEUE) && !ran.stderr.contains("hunter2"), "{ran:?}");
    }
}

#[tokio::test]
async fn a_worker_whose_report_cannot_be_stored_still_reads_its_orders() {
    let (site, database) = site_with_ledger(&[QUEUE]).await;
    site.fedctl("pause drill.jobs").await.exits(0);
    database.execute("ALTER TABLE federation.workers ADD CHECK (false)").await;
    site.publish(Act::Succeed).await;
    let worker = site.start("drill-worker");
    worker.until_logged("cannot report to the fleet").await;
    worker.until_logged("paused for the fleet").await;
    assert_eq!(site.journal.count(Mark::Started), 0);
    site.fedctl("resume drill.jobs").await.exits(0);
    site.journal.until(Mark::Done, 1).await;
}
