//! The dashboard at a large size: its pages' times, its load on the servers, and its memory.

use std::time::{Duration, Instant};

use federation_tests::{
    Act, Database, Mark, Process, Proxy, QUEUE, Queues, Site, http, until, until_within,
};
use futures_util::future::join_all;
use lapin::{BasicProperties, types::AMQPValue};
use serde_json::{Value, json};
use tokio::time::{interval, sleep, timeout};

use crate::measure::site;

const TOKEN: &str = "the-token-of-the-benchmark";
/// How often an open tab asks for its page.
const REFRESH: Duration = Duration::from_secs(2);
const PERIOD: Duration = Duration::from_secs(60);
const VIEWS: usize = 20;

pub struct Dashboard {
    process: Process,
    url: String,
    client: reqwest::Client,
    /// It reaches AMQP, the management API and Postgres through these, and nothing else does.
    proxies: [Proxy; 3],
}

impl Dashboard {
    pub async fn start(site: &Site, database: &Database) -> Self {
        let (site, amqp) = site.proxied();
        let (api, postgres) = (Proxy::to(site.node.management_port), Proxy::to(database.port()));
        let process = site
            .with("AMQP_MANAGEMENT_URL", &format!("http://127.0.0.1:{}", api.port))
            .with("FEDERATION_DATABASE_URL", &database.url_at(postgres.port))
            .with("FEDERATION_UI_TOKEN", TOKEN)
            .start("fedctl ui --listen 127.0.0.1:0");
        until("the dashboard listens", async || process.output().ends_with('\n')).await;
        let url = process.output().trim().trim_end_matches('/').to_owned();
        Self { process, url, client: http(), proxies: [amqp, api, postgres] }
    }

    /// `None` unless the answer is 200.
    pub async fn get(&self, path: &str) -> Option<String> {
        let request = self.client.get(format!("{}{path}", self.url)).bearer_auth(TOKEN);
        request.send().await.unwrap().error_for_status().ok()?.text().await.ok()
    }

    pub async fn api(&self, path: &str) -> Value {
        let answer = self.get(&format!("/api/v1/{path}")).await;
        answer.map_or(Value::Null, |json| serde_json::from_str(&json).unwrap())
    }

    /// Keeps these tabs open until it is dropped.
    pub async fn browse(&self, tabs: &[&str]) {
        let browsing = tabs.iter().zip(0..).map(async |(path, number)| {
            sleep(REFRESH * number / tabs.len() as u32).await;
            let mut refreshes = interval(REFRESH);
            loop {
                refreshes.tick().await;
                self.get(path).await.unwrap();
            }
        });
        join_all(browsing).await;
    }

    /// Prints what it sends to each server while these tabs are open.
    async fn print_load(&self, what: &str, tabs: &[&str]) {
        let sent = || self.proxies.each_ref().map(Proxy::sent);
        let before = sent();
        _ = timeout(PERIOD, self.browse(tabs)).await;
        let after = sent();
        let [amqp, api, postgres] =
            [0, 1, 2].map(|at| (after[at] - before[at]) as f64 / PERIOD.as_secs_f64());
        println!("  {what:34} {amqp:8.0} {api:12.0} {postgres:10.0}");
    }

    fn print_peak(&self, when: &str) {
        println!(
            "  peak memory {when:36} {:6.1} MiB",
            self.process.figure("VmHWM") as f64 / 1024.0
        );
    }
}

/// Running these jobs would take hours, so their rows and dead letters are written directly.
async fn end_jobs(site: &Site, database: &Database, done: usize, dead: usize) {
    let last = "(SELECT max(seq) FROM federation.jobs)";
    database
        .execute(&format!(
            "UPDATE federation.jobs SET state = 'done', finished_at = now() - seq % 3600 * interval '1 s'
             WHERE seq > {last} - {done};
             UPDATE federation.jobs SET state = 'dead', finished_at = now(), reason = 'rejected',
                 error = '/scans/' || seq || CASE WHEN seq % 10 < 3 THEN '.pdf is encrypted' ELSE '.pdf timed out' END
             WHERE state = 'ready' AND seq > {last} - {done} - {dead}"
        ))
        .await;
    let select =
        "SELECT body, error FROM federation.jobs JOIN federation.job_bodies USING (batch_id, id)
                  WHERE state = 'dead'";
    let rows: Vec<(Vec<u8>, String)> =
        sqlx::query_as(select).fetch_all(&mut database.connect().await).await.unwrap();
    let letter = |(body, error): (_, String)| {
        let mut headers = lapin::types::FieldTable::default();
        for (name, text) in [
            ("fed-reason", "rejected"),
            ("fed-queue", QUEUE),
            ("fed-epoch", "1"),
            ("fed-failed-at", "2026-12-25T17:00:00Z"),
            ("fed-error", &error),
        ] {
            headers.insert(name.into(), AMQPValue::LongString(text.into()));
        }
        (body, BasicProperties::default().with_delivery_mode(2).with_headers(headers))
    };
    site.inject("drill.dlq", rows.into_iter().map(letter)).await;
    for group in site.fedctl("dlq groups drill --json").await.exits(0).lines() {
        let (id, shape) = (group["group"].as_str().unwrap(), group["shape"].as_str().unwrap());
        let pattern = shape.replace("<path>", "%");
        let name =
            format!("UPDATE federation.jobs SET cause = '{id}' WHERE error LIKE '{pattern}'");
        database.execute(&name).await;
    }
    database.execute("VACUUM ANALYZE").await;
}

pub async fn run(shrink: usize) {
    let [jobs, dead, processes] = [1_000_000, 100_000, 200].map(|size| size / shrink);
    println!("\nThe dashboard: a batch of {jobs}, {dead} dead jobs and {processes} workers");
    let server = federation_sdk::testing::TestDatabase::start().unwrap();
    let database = Database::on(&server);
    let site = site(Queues::Quorum).await.with("FEDERATION_DATABASE_URL", &server.url());
    let job = Act::All(vec![Act::ShowProgress(1, 3), Act::Sleep(3_000_000)]);
    site.write("jobs.jsonl", format!("{}\n", json!(job)).repeat(jobs));
    site.fedctl(&format!("batch submit b {QUEUE} jobs.jsonl --window 400")).await.exits(0);
    site.fedctl(&format!("schedule add nightly {QUEUE} --cron @yearly")).await.exits(0);
    end_jobs(&site, &database, jobs * 4 / 10, dead).await;
    let mut workers = Vec::new();
    while workers.len() < processes {
        workers.extend((workers.len()..processes).take(20).map(|_| site.start("drill-worker")));
        site.journal.until(Mark::Started, workers.len()).await;
    }
    site.until_workers(&vec!["working"; processes]).await;

    let (ui, began) = (Dashboard::start(&site, &database).await, Instant::now());
    until("the DLQ is read", async || ui.api("dead/drill").await["total"] == dead).await;
    println!("  the first snapshot of the DLQ, seconds {:14.1}", began.elapsed().as_secs_f64());
    let listing = ui.api("dead/drill").await;
    assert_eq!(listing["count"], dead, "the snapshot is not complete");
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let (group, id) = (text(&listing["causes"][1]["group"]), text(&listing["jobs"][0]["id"]));
    let pages = [
        "/".to_owned(),
        "/batches".to_owned(),
        "/batches/b".to_owned(),
        "/queues".to_owned(),
        format!("/queues/{QUEUE}"),
        "/workers".to_owned(),
        "/schedules".to_owned(),
        "/activity".to_owned(),
        "/dead".to_owned(),
        "/dead/drill".to_owned(),
        format!("/dead/drill?group={group}&batch=b&page=2"),
        format!("/jobs/{id}"),
        "/search?q=order-7".to_owned(),
    ];
    println!("\n  Milliseconds a page, over {VIEWS} views           median    worst");
    for path in &pages {
        time_page(&ui, path).await;
    }

    println!("\n  Bytes a second that it sends to         AMQP   management   Postgres");
    ui.print_load("one tab on /", &["/"]).await;
    ui.print_load("ten tabs on /", &["/"; 10]).await;
    ui.print_load("ten tabs on ten pages", &pages.each_ref().map(String::as_str)[..10]).await;
    println!();
    ui.print_peak("so far");

    let order = json!({"snapshot": ui.api("dead/drill").await["snapshot"], "rate": 100_000});
    let request = ui.client.post(format!("{}/api/v1/dead/drill/replay", ui.url));
    let started = request.bearer_auth(TOKEN).json(&order).send().await.unwrap();
    let started: Value = started.error_for_status().unwrap().json().await.unwrap();
    let (action, began) = (format!("actions/{}", text(&started["id"])), Instant::now());
    let has_sent = async || ui.api(&action).await["phase"] == "watching";
    until_within(Duration::from_secs(900), "the replay has sent its jobs", has_sent).await;
    let summary = text(&ui.api(&action).await["summary"]);
    println!("  after {:.1?}: {summary}", began.elapsed());
    time_page(&ui, &format!("/{action}")).await;
    ui.print_peak("with that replay");
}

/// The views span several of the dashboard's own readings, so that some meet one under way.
async fn time_page(ui: &Dashboard, path: &str) {
    until("the page has its data", async || ui.get(path).await.is_some()).await;
    let mut times = Vec::new();
    for _ in 0..VIEWS {
        sleep(Duration::from_millis(500)).await;
        let began = Instant::now();
        ui.get(path).await.unwrap();
        times.push(began.elapsed().as_secs_f64() * 1000.0);
    }
    times.sort_by(f64::total_cmp);
    println!("  {path:44.44} {:8.1} {:8.1}", times[VIEWS / 2], times[VIEWS - 1]);
}
