//! A worker whose every run does as the test says, and the ledger's rows.

use federation_sdk::{Envelope, JobId};
use federation_tests::*;
use futures_util::FutureExt;
use sqlx::PgPool;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
};

use crate::{ledger_model::spy::Spy, site_with_ledger};

pub const SLOTS: usize = 2;

/// A job's row. `job` is the number in its payload, which no other job has.
#[derive(Debug, Clone)]
pub struct Row {
    pub job: usize,
    pub id: JobId,
    pub state: String,
    pub is_leased: bool,
    pub runs: usize,
    /// How often a join has released it.
    pub releases: usize,
}

/// A handler that waits for its next act.
pub struct Run {
    pub job: usize,
    pub has_fanned_out: bool,
    stream: BufReader<TcpStream>,
}

impl Run {
    /// Returns whether the act succeeded, so that the run goes on.
    pub async fn perform(&mut self, act: &Act) -> bool {
        let line = serde_json::to_string(act).unwrap() + "\n";
        self.stream.write_all(line.as_bytes()).await.is_ok()
            && self.stream.read_line(&mut String::new()).await.is_ok_and(|bytes| bytes > 0)
    }

    /// Whether the handler has returned by itself, as it does after a cancel.
    pub fn has_ended(&mut self) -> bool {
        self.stream.fill_buf().now_or_never().is_some()
    }
}

pub struct System {
    pub site: Site,
    pub spy: Spy,
    database: Database,
    pool: PgPool,
    handlers: TcpListener,
    worker: Process,
}

impl System {
    pub async fn start() -> Self {
        let (site, database) = site_with_ledger(&[QUEUE]).await;
        let (pool, spy) =
            (PgPool::connect(&database.url()).await.unwrap(), Spy::start(&site).await);
        let handlers = TcpListener::bind("127.0.0.1:0").await.unwrap();
        Self { worker: start_worker(&site), site, spy, database, pool, handlers }
    }

    pub fn payload(&self, job: usize) -> Act {
        Act::Obey { port: self.handlers.local_addr().unwrap().port(), job }
    }

    /// A run that has begun since the last call.
    pub async fn next_run(&self) -> Option<Run> {
        let mut stream = BufReader::new(self.handlers.accept().now_or_never()?.unwrap().0);
        let mut line = String::new();
        stream.read_line(&mut line).await.ok()?;
        Some(Run { job: line.trim().parse().ok()?, has_fanned_out: false, stream })
    }

    pub async fn rows(&self) -> Vec<Row> {
        let rows = sqlx::query_as(
            "SELECT body, state, coalesce(lease_until > now(), false),
                    ARRAY(SELECT what FROM federation.events WHERE (batch, id) = (j.batch, j.id))
             FROM federation.jobs j JOIN federation.job_bodies USING (batch, id) ORDER BY seq",
        );
        let row = |(body, state, is_leased, events): (Vec<u8>, _, _, Vec<String>)| {
            let count = |what| events.iter().filter(|it| *it == what).count();
            let (job, id) = (job_of(&body), Envelope::decode(&body).unwrap().id());
            Row { job, id, state, is_leased, runs: count("started"), releases: count("joined") }
        };
        rows.fetch_all(&self.pool).await.unwrap().into_iter().map(row).collect()
    }

    /// Makes the upkeep's next round come now.
    pub async fn hurry(&mut self) {
        let hurry = "UPDATE federation.upkeep SET ran_at = now() - interval '5 s'; NOTIFY federation, '0 drill.jobs'";
        sqlx::raw_sql(hurry).execute(&self.pool).await.unwrap();
        self.spy.observe().await;
    }

    pub async fn make_due(&self) {
        let due = "WITH due AS (UPDATE federation.jobs SET not_before = now() WHERE state = 'scheduled' RETURNING id)
                   UPDATE federation.job_bodies SET not_before = now() WHERE id IN (TABLE due)";
        self.database.execute(due).await;
    }

    pub async fn restart_worker(&mut self) {
        self.worker.kill();
        until("the broker has seen it die", async || self.site.count(QUEUE).await.1 == 0).await;
        while self.next_run().await.is_some() {}
        self.database.lapse_leases().await;
        self.worker = start_worker(&self.site);
    }
}

pub fn job_of(body: &[u8]) -> usize {
    match Envelope::decode(body).unwrap().payload().unwrap() {
        Act::Obey { job, .. } => job,
        other => panic!("{other:?} is not a job of this model"),
    }
}

fn start_worker(site: &Site) -> Process {
    site.start(&format!("drill-worker 1 {SLOTS}"))
}
