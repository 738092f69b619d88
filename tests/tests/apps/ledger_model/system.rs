//! The system under test: one worker whose every run waits for the test's
//! verdict, and a spy that sees each message that the queue gets.

use federation_sdk::Envelope;
use federation_tests::*;
use lapin::{message::Delivery, types::AMQPValue};
use serde::{Deserialize, Serialize};
use serde_json::json;
use sqlx::PgPool;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
    time::timeout,
};

use super::spy::Spy;

/// No two submits or edits make the same payload.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Payload {
    pub batch: String,
    /// Counts how often a batch of this name was forgotten.
    pub generation: u32,
    pub key: u32,
    pub version: u32,
}

/// A job's row in the ledger.
#[derive(Debug, Clone)]
pub struct Row {
    pub batch: String,
    pub payload: Payload,
    pub state: String,
    pub epoch: i64,
    pub is_leased: bool,
}

/// A handler that waits to be told its exit status.
pub struct Run(BufReader<TcpStream>);

impl Run {
    pub async fn exit(mut self, status: u8) {
        self.0.write_all(format!("{status}\n").as_bytes()).await.unwrap();
    }
}

pub struct System {
    pub site: Site,
    pub spy: Spy,
    pool: PgPool,
    handlers: TcpListener,
    worker: Process,
    probes: u64,
}

impl System {
    pub async fn start() -> Self {
        let database = Database::shared().await;
        let pool = PgPool::connect(&database.url()).await.unwrap();
        let site = Site::new().await.with("FEDERATION_DATABASE_URL", &database.url());
        let (spy, handlers) =
            (Spy::start(&site).await, TcpListener::bind("127.0.0.1:0").await.unwrap());
        Self { worker: start_worker(&site, &handlers), site, spy, pool, handlers, probes: 0 }
    }

    pub async fn rows(&self) -> Vec<Row> {
        let rows = sqlx::query_as(
            "SELECT name, body, state, epoch::bigint, coalesce(lease_until > now(), false)
             FROM federation.jobs JOIN federation.job_bodies USING (batch, id)
             JOIN federation.batches b ON b.id = batch",
        );
        let row = |(batch, body, state, epoch, is_leased): (_, Vec<u8>, _, _, _)| {
            let payload = Envelope::decode(&body).unwrap().payload().unwrap();
            Row { batch, payload, state, epoch, is_leased }
        };
        rows.fetch_all(&self.pool).await.unwrap().into_iter().map(row).collect()
    }

    /// Runs `batch finish`. It waits until a live lease is renewed, so this renews them sooner.
    pub async fn finish(&self, batch: &str) {
        let mut finish = self.site.start(&format!("fedctl batch finish {batch}"));
        let renew = "UPDATE federation.jobs SET lease_until = lease_until + interval '1 ms' WHERE lease_until > now()";
        until("the batch is finished", async || {
            sqlx::query(renew).execute(&self.pool).await.unwrap();
            finish.has_ended()
        })
        .await;
        finish.ended().await.exits(0);
    }

    /// Kills the worker and starts another, which meets the dead one's lease if `is_soon`.
    pub async fn kill_worker(&mut self, is_soon: bool) -> Option<(Payload, Run)> {
        self.worker.kill();
        until("the broker has seen it die", async || self.site.count(QUEUE).await.1 == 0).await;
        let leased = "SELECT ARRAY(SELECT seq FROM federation.jobs WHERE lease_until > now())";
        let leased: Vec<i64> = sqlx::query_scalar(leased).fetch_one(&self.pool).await.unwrap();
        let lapse = sqlx::query(
            "UPDATE federation.jobs SET lease_until = now() WHERE seq = ANY($1) AND lease_until IS NOT NULL",
        );
        let (lapse, pool) = (lapse.bind(leased), self.pool.clone());
        if !is_soon {
            lapse.execute(&pool).await.unwrap();
            self.worker = start_worker(&self.site, &self.handlers);
            return None;
        }
        self.worker = start_worker(&self.site, &self.handlers);
        let run = self.run_before_probe().await;
        lapse.execute(&pool).await.unwrap();
        run
    }

    /// The next run, or `None` once the worker has nothing left to do.
    pub async fn next_run(&mut self) -> Option<(Payload, Run)> {
        loop {
            self.spy.observe().await;
            let seen = self.spy.messages.len();
            if let Some(run) = self.run_before_probe().await {
                return Some(run);
            }
            self.spy.observe().await;
            if self.spy.messages.len() == seen {
                return None;
            }
        }
    }

    /// Puts a plain job at the end of the queue. When that runs, all before it are settled.
    async fn run_before_probe(&mut self) -> Option<(Payload, Run)> {
        self.probes += 1;
        let probe = json!({"v": 1, "id": uuid::Uuid::new_v4(), "queue": QUEUE,
                           "created_at": "2026-12-25T17:00:00Z", "payload": self.probes});
        self.spy.publish("", probe.to_string().as_bytes(), <_>::default()).await;
        loop {
            let accepted =
                timeout(std::time::Duration::from_secs(60), self.handlers.accept()).await;
            let (mut stream, mut line) =
                (BufReader::new(accepted.unwrap().unwrap().0), String::new());
            stream.read_line(&mut line).await.unwrap();
            let Ok(probe) = line.trim().parse::<u64>() else {
                return Some((serde_json::from_str(&line).unwrap(), Run(stream)));
            };
            Run(stream).exit(0).await;
            if probe == self.probes {
                return None;
            }
        }
    }
}

/// A message's payload and epoch.
pub fn read(message: &Delivery) -> (Payload, Option<i64>) {
    let epoch =
        message.properties.headers().as_ref().and_then(|it| it.inner().get("fed-epoch").cloned());
    let payload = Envelope::decode(&message.data).unwrap().payload().unwrap();
    (payload, epoch.as_ref().and_then(AMQPValue::as_long_long_int))
}

fn start_worker(site: &Site, handlers: &TcpListener) -> Process {
    let port = handlers.local_addr().unwrap().port();
    let script = format!(
        "exec 3<>/dev/tcp/127.0.0.1/{port}; read -r job; echo \"$job\" >&3; read -r status <&3; exit \"$status\""
    );
    let mut work =
        site.command(&format!("fedctl work {QUEUE} --max-attempts 2 --backoff 5m -- bash -c"));
    Process::start(work.arg(script))
}
