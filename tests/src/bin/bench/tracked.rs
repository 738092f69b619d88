//! Tracked jobs: how soon they start, what a lookup costs, and the full-size trials.

use std::time::{Duration, Instant, SystemTime};

use federation_sdk::{JobId, Jobs, testing::TestDatabase};
use federation_tests::{
    Act, Database, Mark, QUEUE, Queues, Site, pgbouncer,
    tracked::{Application, ticks_survive, transactions_survive},
    until,
};
use tempfile::TempDir;

use crate::measure::site;

const KEPT_ROWS: [i64; 2] = [0, 1_000_000];
const STARTS: usize = 41;
const LOOKUPS: usize = 201;

async fn application(server: &TestDatabase) -> (Site, Application) {
    let site = site(Queues::Quorum).await.with("FEDERATION_DATABASE_URL", &server.url());
    let app = Application::new(&site, Database::on(server)).await;
    (site, app)
}

/// Adds done jobs with keys, as a week of work leaves them.
async fn keep(app: &Application, rows: i64) {
    let enqueue = format!(
        "SELECT count(federation.enqueue('{QUEUE}', '\"succeed\"', key => 'kept-' || n))
         FROM generate_series(1, {rows}) AS n"
    );
    let finish = "UPDATE federation.jobs SET state = 'done', finished_at = now()";
    for statement in [&enqueue, finish, "VACUUM ANALYZE", "CHECKPOINT"] {
        app.database.execute(statement).await;
    }
}

fn print(what: &str, mut times: Vec<Duration>) {
    times.sort();
    let [median, longest] =
        [times.len() / 2, times.len() - 1].map(|at| times[at].as_secs_f64() * 1e3);
    println!("  {what:44} {median:8.2} {longest:8.2}");
}

/// The times from a call of `federation.enqueue` to the start of the handler, in an idle worker.
async fn start_times(site: &Site, app: &Application) -> Vec<Duration> {
    let worker = site.start("drill-worker");
    let (mut connection, mut times) = (app.database.connect().await, Vec::new());
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..=STARTS {
        let called_at = SystemTime::now();
        let id = Application::enqueue_on(&mut connection, &Act::Succeed, "").await.unwrap();
        let start = || site.journal.lines(Mark::Started).into_iter().find(|line| line.id == id);
        until("it starts", async || start().is_some()).await;
        times.push(start().unwrap().at.duration_since(called_at).unwrap());
        // The next enqueue comes at any point between two of the worker's polls.
        tokio::time::sleep(Duration::from_millis(random.u64(100..1100))).await;
    }
    worker.terminate();
    worker.ended().await.exits(0);
    // The first time includes the worker's own start.
    times.split_off(1)
}

async fn lookup_times(lookup: impl AsyncFn() -> JobId, expected: JobId) -> Vec<Duration> {
    let mut times = Vec::new();
    for _ in 0..LOOKUPS {
        let began = Instant::now();
        assert_eq!(lookup().await, expected);
        times.push(began.elapsed());
    }
    times
}

pub async fn latency() {
    for rows in KEPT_ROWS {
        let (server, folder) = (TestDatabase::start().unwrap(), TempDir::new().unwrap());
        let (site, app) = application(&server).await;
        keep(&app, rows).await;
        println!("\nTracked jobs, {rows} rows kept: median and longest, in milliseconds");
        print("enqueue to start", start_times(&site, &app).await);
        let (_pooler, url) = pgbouncer(&app.database, &folder, "pool_mode = transaction").await;
        let pooled = site.with("FEDERATION_DATABASE_URL", &url);
        print("enqueue to start, through PgBouncer", start_times(&pooled, &app).await);

        let id = app.enqueue(&Act::Succeed, ", key => 'wanted'").await;
        let jobs = Jobs::new(&site.config()).unwrap();
        let by_id = async || jobs.get(id).await.unwrap().unwrap().id;
        print("lookup by id", lookup_times(by_id, id).await);
        let by_key = async || jobs.get_by_key(QUEUE, "wanted").await.unwrap().unwrap().id;
        print("lookup by key", lookup_times(by_key, id).await);
        let key_alone = async || {
            let shown = site.fedctl("job --key wanted --json").await.exits(0).json();
            shown["id"].as_str().unwrap().parse().unwrap()
        };
        print("fedctl job --key, with the program's start", lookup_times(key_alone, id).await);
    }
}

pub async fn ordeal() {
    let began = Instant::now();
    let (committed, doubled) = transactions_survive(10_000).await;
    println!(
        "\n10,000 transactions under faults: the {committed} committed jobs ran in {:.0?}, {doubled} of them twice, and no other",
        began.elapsed()
    );

    let server = TestDatabase::start().unwrap();
    let (site, app) = application(&server).await;
    let (kills, missed) = ticks_survive(&site, &app, 90).await;
    println!(
        "90 ticks with {kills} workers killed: one job each, and {missed} seconds without a tick"
    );
    for round in 0..10 {
        assert_eq!(app.race(&format!("key-{round}"), 100).await.len(), 1);
    }
    println!("100 racing enqueues of one key, ten times: one job each time");
}
