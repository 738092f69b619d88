//! The dashboard's pages with a million jobs of five steps each, and what they cost the workers.

use std::time::{Duration, Instant};

use federation_sdk::Batch;
use federation_tests::{Act, Database, QUEUE, Site};
use tokio::time::{sleep, timeout};

use crate::{dashboard::Dashboard, ledger::servers};

const VIEWS: usize = 10;
const PERIOD: Duration = Duration::from_secs(30);

/// Running these jobs would take an hour, so their rows are written directly. One in a thousand is
/// dead, as many wait to retry, and the second batch stands for a rerun with a result changed in each hundred.
async fn fill(site: &Site, database: &Database, jobs: usize) {
    for (name, jobs) in [("b", jobs), ("again", jobs / 10)] {
        let records = (0..jobs).map(|n| Act::Log(format!("/scans/2026/invoice-{n}.pdf")));
        let batch = Batch::new(&site.config(), name).unwrap();
        let mut manifest = batch.manifest().await.unwrap();
        for (n, record) in records.enumerate() {
            manifest
                .add_with(&record, federation_sdk::PublishOptions::new().with_key(n.to_string()))
                .await
                .unwrap();
        }
        manifest.submit().await.unwrap();
    }
    let steps = "FROM (SELECT * FROM federation.jobs WHERE batch_id = 1 ORDER BY id) AS j, generate_series(1, 5) AS n";
    let digest = "lpad(n::text, 32, '0')::uuid";
    for statement in [
        "UPDATE federation.jobs SET state = CASE seq % 1000 WHEN 0 THEN 'dead' WHEN 1 THEN 'scheduled' ELSE 'done' END, runs = 1,
             error = CASE WHEN seq % 1000 < 2 THEN 'timed out' END, reason = 'exhausted', cause = '0', waits_for = CASE seq % 1000 WHEN 1 THEN 'retry' END,
             not_before = CASE seq % 1000 WHEN 1 THEN now() + interval '1 day' END, started_at = now() - (seq % 3600 + seq % 7) * interval '1 s',
             finished_at = CASE WHEN seq % 1000 <> 1 THEN now() - seq % 3600 * interval '1 s' END",
        &format!(
            "INSERT INTO federation.job_costs (batch_id, id, entry, digest, amount, increase, queue, step, attempt, usage, started_at, ended_at)
             SELECT 1, id, {digest}, {digest}, 0.00001 * (seq % 97 + n), 0, queue, 'step ' || n, 1, '{{\"input_tokens\": 900, \"output_tokens\": 80}}', started_at, started_at {steps}"
        ),
        &format!("INSERT INTO federation.steps SELECT 1, id, {digest}, queue, 'step ' || n, '{{\"total\": 12.5}}', 0 {steps}"),
        "INSERT INTO federation.job_results SELECT batch_id, id, to_json(CASE WHEN hashtext(id::text) % 100 = 0 THEN batch_id ELSE 0 END) FROM federation.jobs",
        "UPDATE federation.batches SET created_at = now() - interval '61 min', budget = 5000, rerun_of = CASE id WHEN 2 THEN 'b' END,
             cost = (SELECT coalesce(sum(amount), 0) FROM federation.job_costs WHERE batch_id = batches.id) WHERE id > 0",
        "VACUUM ANALYZE",
        "CHECKPOINT",
    ] {
        database.execute(statement).await;
    }
}

async fn milliseconds(ui: &Dashboard, path: &str) -> (f64, bool) {
    let began = Instant::now();
    let html = ui.get(path).await.unwrap();
    assert!(!html.contains("could not be read"), "{path}: {html}");
    (began.elapsed().as_secs_f64() * 1000.0, html.contains(" data-loading"))
}

/// Jobs a second of the batch that is running, over one period.
async fn pace(database: &Database, meanwhile: impl Future) -> f64 {
    _ = timeout(PERIOD, meanwhile).await;
    let count = sqlx::query_scalar(
        "SELECT count(*) FROM federation.jobs WHERE batch_id = 3 AND finished_at > now() - $1",
    );
    let done: i64 = count.bind(PERIOD).fetch_one(&mut database.connect().await).await.unwrap();
    done as f64 / PERIOD.as_secs_f64()
}

pub async fn run(shrink: usize) {
    let (jobs, (site, database, _server)) = (1_000_000 / shrink, servers().await);
    fill(&site, &database, jobs).await;
    let id = federation_sdk::JobId::for_key(&QUEUE.parse().unwrap(), "77");
    let job = format!("/jobs/{id}?batch=b");
    let pages = [
        "/",
        "/batches",
        "/batches/b",
        "/batches/again/diff",
        "/jobs",
        "/jobs?batch=b",
        "/jobs?batch=b&state=done&page=40",
        "/jobs?batch=b&state=retrying",
        "/jobs?state=dead",
        "/jobs?batch=b&sort=cost",
        "/jobs?batch=b&sort=time",
        "/jobs?batch=b&search=invoice-77",
        "/jobs?batch=b&search=invoice-77&all=true",
        &job,
        "/search?q=77",
        "/limits",
        "/queues",
    ];
    let ui = Dashboard::start(&site, &database).await;
    println!(
        "\n{jobs} jobs of five steps. Milliseconds to the first answer and until it is whole, then over {VIEWS} views"
    );
    println!("  {:44} {:>8} {:>8} {:>8} {:>8}", "", "first", "whole", "median", "worst");
    for path in pages {
        let (began, (first, mut is_loading)) = (Instant::now(), milliseconds(&ui, path).await);
        let mut times = Vec::new();
        while is_loading {
            sleep(Duration::from_millis(100)).await;
            is_loading = milliseconds(&ui, path).await.1;
        }
        let whole = began.elapsed().as_millis();
        for _ in 0..VIEWS {
            sleep(Duration::from_millis(500)).await;
            times.push(milliseconds(&ui, path).await.0);
        }
        times.sort_by(f64::total_cmp);
        println!(
            "  {path:44.44} {first:8.0} {whole:8} {:8.0} {:8.0}",
            times[VIEWS / 2],
            times[VIEWS - 1]
        );
    }

    Batch::new(&site.config(), "live")
        .unwrap()
        .submit(vec![Act::Sleep(50); 150_000])
        .await
        .unwrap();
    let _worker = site.start("drill-worker 1 32");
    sleep(Duration::from_secs(5)).await;
    let (mut alone, mut watched) = (0.0, 0.0);
    for _ in 0..3 {
        alone += pace(&database, std::future::pending::<()>()).await / 3.0;
        watched += pace(&database, ui.browse(&pages)).await / 3.0;
    }
    println!(
        "  Jobs of 50 ms on 32 slots: {alone:.0}/s alone, and {watched:.0}/s with all {} pages open",
        pages.len()
    );
}
