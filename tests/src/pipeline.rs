//! A pipeline of documents, pages and last steps, and a run of it under faults. The tests
//! run a small one, and the benchmark a large one.

use std::time::Duration;

use federation_sdk::{
    Config, Context, Handler, Job, JobError, JobResult, RetryPolicy, WorkerGroup,
    testing::TestDatabase,
};
use serde::{Deserialize, Serialize};
use serde_json::json;
use sqlx::{Connection, PgConnection};

use crate::{Broker, Database, Queues, Site, until, until_within};

pub const QUEUES: [&str; 3] = [Document::QUEUE, Page::QUEUE, Assemble::QUEUE];
const PATIENCE: Duration = Duration::from_secs(900);

#[derive(Serialize, Deserialize)]
pub struct Document {
    pub number: u32,
    pub pages: u32,
    /// Whether its first attempt fails after it has made its join.
    pub runs_twice: bool,
}

#[derive(Serialize, Deserialize)]
struct Page {
    document: u32,
    number: u32,
}

#[derive(Serialize, Deserialize)]
struct Assemble {
    document: u32,
    pages: u32,
}

impl Job for Document {
    const QUEUE: &'static str = "docs.split";
}

impl Job for Page {
    const QUEUE: &'static str = "docs.page";
}

impl Job for Assemble {
    const QUEUE: &'static str = "docs.assemble";
}

struct Splitter;
struct PageReader;
struct Assembler;

impl Handler for Splitter {
    type Job = Document;

    fn policy(&self) -> RetryPolicy {
        RetryPolicy::default().with_backoff(Duration::from_millis(20), Duration::from_millis(20))
    }

    async fn handle(&self, job: Document, ctx: &Context) -> JobResult {
        let Document { number: document, pages, runs_twice } = job;
        let children = (0..pages).map(|number| Page { document, number });
        ctx.fan_out(children).then(&Assemble { document, pages }).await?;
        if runs_twice && ctx.attempt() == 1 {
            Err("the first attempt fails".into())
        } else {
            Ok(())
        }
    }
}

impl Handler for PageReader {
    type Job = Page;

    async fn handle(&self, page: Page, ctx: &Context) -> JobResult {
        ctx.set_result(&(page.document, page.number))
    }
}

impl Handler for Assembler {
    type Job = Assemble;

    /// It is dead unless it finds the result of each of its pages, in order.
    async fn handle(&self, Assemble { document, pages }: Assemble, ctx: &Context) -> JobResult {
        let results: Vec<(u32, u32)> = ctx.results().await?;
        if !results.iter().copied().eq((0..pages).map(|number| (document, number))) {
            return Err(JobError::dead_letter(format!("it ran with {} pages", results.len())));
        }
        ctx.set_result(&document)
    }
}

pub fn workers(config: Config) -> WorkerGroup {
    WorkerGroup::new(config)
        .with_slots(Splitter, 2)
        .with_slots(PageReader, 8)
        .with_slots(Assembler, 2)
}

/// Last steps that were not released exactly once, or were released before a page was done.
const BADLY_JOINED: &str = "
    SELECT count(*) FROM federation.jobs step, LATERAL (
        SELECT count(*) AS times, min(at) AS at FROM federation.events
        WHERE batch_id = step.batch_id AND id = step.id AND what = 'joined'
    ) AS joined
    WHERE queue = 'docs.assemble' AND (times <> 1 OR 10 <> (
        SELECT count(*) FROM federation.jobs
        WHERE batch_id = step.batch_id AND parent = step.parent AND queue = 'docs.page' AND finished_at <= joined.at
    ))";

/// Outlasts a recovery of the server.
async fn count(database: &Database, sql: &'static str) -> i64 {
    let mut count = None;
    until("Postgres answers", async || {
        let Ok(mut connection) = PgConnection::connect(&database.url()).await else { return false };
        count = sqlx::query_scalar(sql).fetch_one(&mut connection).await.ok();
        count.is_some()
    })
    .await;
    count.unwrap()
}

/// Runs documents of 10 pages, each split twice, while workers and Postgres are killed.
/// Panics unless each has one last step, which was released once, after all its pages.
/// Returns how many runs the kills added.
pub async fn joins_survive(documents: u32) -> i64 {
    let server = TestDatabase::start().unwrap();
    let database = Database::on(&server);
    let site = Site::on(Broker::shared(), Queues::Quorum, &QUEUES).await;
    let site = site.with("FEDERATION_DATABASE_URL", &database.url()).with("RUST_LOG", "warn");
    let jobs = (0..documents).map(|number| Document { number, pages: 10, runs_twice: true });
    site.write("documents.json", json!(jobs.collect::<Vec<_>>()).to_string());
    site.fedctl("batch submit b docs.split documents.json").await.exits(0);
    let count = async |sql| count(&database, sql).await;
    let (documents, done) =
        (i64::from(documents), "SELECT count(*) FROM federation.jobs WHERE state = 'done'");

    let mut workers = [(); 3].map(|()| site.start("pipeline-worker"));
    for tenth in 1..=8 {
        let has_come = async || count(done).await >= documents * 12 * tenth / 10;
        until_within(PATIENCE, "the batch gets on", has_come).await;
        if tenth % 4 == 2 {
            database.crash().await;
        } else {
            workers[tenth as usize % 3] = site.start("pipeline-worker");
        }
    }
    let left = "SELECT count(*) FROM federation.jobs WHERE state IN ('ready', 'queued', 'running')";
    until_within(PATIENCE, "only last steps are left", async || count(left).await == 0).await;

    let status = site.fedctl("batch wait b --json").await.exits(0).json();
    let totals = [0, 1, 2].map(|stage| &status["queues"][stage]["total"]);
    assert_eq!(json!(totals), json!([documents, documents * 10, documents]));
    assert_eq!(status["records"], documents);
    assert_eq!(count(BADLY_JOINED).await, 0);
    let assembled = site.fedctl("batch results b --queue docs.assemble").await.exits(0).lines();
    let mut numbers: Vec<_> = assembled.iter().map(|it| it["result"].as_i64().unwrap()).collect();
    numbers.sort_unstable();
    assert!(numbers.into_iter().eq(0..documents));
    count("SELECT sum(runs) FROM federation.jobs").await - documents * 13
}
