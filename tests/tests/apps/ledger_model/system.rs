//! The system under test: a worker whose every run does as the test says, the ledger's rows, and
//! a client that sees each message that the queue gets.

use federation_sdk::{Envelope, JobId};
use federation_tests::*;
use futures_util::FutureExt;
use lapin::{Channel, Connection, message::Delivery, options::*};
use sqlx::{PgPool, Row as _, postgres::PgRow};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
};
use uuid::Uuid;

use crate::site_with_ledger;

pub const SLOTS: usize = 2;
const SPY: &str = "spy";

/// A job's row. `job` is the number in its payload.
#[derive(Debug, Clone)]
pub struct Row {
    pub job: usize,
    pub id: JobId,
    pub seq: i64,
    pub envelope: Envelope,
    pub state: String,
    pub run: Option<Uuid>,
    pub join: Option<JobId>,
    pub is_last_step: bool,
    pub is_withdrawn: bool,
    pub awaits_signal: bool,
    pub partition: String,
    pub runs: i32,
    /// It could start now, given a free slot.
    pub is_due: bool,
    /// Upkeep has yet to act on it.
    pub is_changing: bool,
}

const ROWS: &str = "
    SELECT j.seq, body, state, run, join_id, join_rule IS NOT NULL AS is_last_step, is_withdrawn, partition, runs,
           (state = 'scheduled' AND waits_for = 'signal' AND not_before > now()) IS TRUE AS awaits_signal,
           b.paused IS NULL AND (state IN ('ready', 'queued') OR state = 'scheduled' AND not_before < now() + interval '1 min') AND NOT EXISTS (
               SELECT FROM federation.jobs other WHERE partition = j.partition AND partition <> '' AND seq <> j.seq
                  AND (state = 'running' OR seq < j.seq AND state = 'scheduled' AND runs > 0)) AS is_due,
           needs_copy AND state = 'dead' OR EXISTS (TABLE federation.batch_changes) OR EXISTS (TABLE federation.cancels)
               OR state NOT IN ('done', 'dead', 'cancelled') AND (is_cancelled OR b.cancelled_at IS NOT NULL)
               OR state = 'waiting' AND federation.join_verdict(batch_id, j.id, false) IN ('ready', 'cancelled') AS is_changing
    FROM federation.job_states j JOIN federation.job_bodies USING (batch_id, id)
    JOIN federation.batches b ON b.id = batch_id ORDER BY j.seq";

impl Row {
    pub fn life(&self) -> Life {
        Life { job: self.job, seq: self.seq }
    }
}

/// One payload in one row. An update changes the payload, and a forgotten job may get a new row.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Life {
    pub job: usize,
    seq: i64,
}

/// Runs `$statement` for each table of the ledger, whose name it gets as `%1$I`.
macro_rules! for_each_table {
    ($statement:literal) => {
        concat!(
            "DO $$ DECLARE name text; BEGIN
                 FOR name IN SELECT tablename FROM pg_tables WHERE schemaname = 'federation' AND tablename NOT IN ('workers', 'migrations')
                 LOOP EXECUTE format('", $statement, "', name); END LOOP;
             END $$;"
        )
    };
}

/// A handler that waits for its next act.
pub struct Run {
    pub job: usize,
    stream: BufReader<TcpStream>,
}

impl Run {
    /// Returns whether the act succeeded, so that the run goes on.
    pub async fn perform(&mut self, act: &Act) -> bool {
        self.begin(act).await;
        self.goes_on().await
    }

    pub async fn begin(&mut self, act: &Act) {
        let _ =
            self.stream.write_all((serde_json::to_string(act).unwrap() + "\n").as_bytes()).await;
    }

    /// Waits for the end of the act that it has begun.
    pub async fn goes_on(&mut self) -> bool {
        self.stream.read_line(&mut String::new()).await.is_ok_and(|bytes| bytes > 0)
    }

    /// Whether the handler has returned by itself, as it does after a cancel.
    pub fn has_ended(&mut self) -> bool {
        self.stream.fill_buf().now_or_never().is_some()
    }
}

pub struct System {
    pub site: Site,
    /// Every message that was routed to the queue, in order.
    pub messages: Vec<Delivery>,
    pub wrong_worker: Option<Process>,
    pool: PgPool,
    handlers: TcpListener,
    worker: Process,
    channel: Channel,
    _connection: Connection,
}

impl System {
    pub async fn start() -> Self {
        let (site, database) = site_with_ledger(&[QUEUE]).await;
        let site = site.with("DRILL_RESCUE_MS", "400");
        for limit in
            ["limit set one --concurrency 1", "limit queue drill.jobs --running-per-partition 1"]
        {
            site.fedctl(limit).await.exits(0);
        }
        let pool = sqlx::pool::PoolOptions::new()
            .max_connections(1)
            .connect(&database.url())
            .await
            .unwrap();
        let (_connection, channel) = site.foreign_client().await;
        channel
            .queue_declare(SPY.into(), QueueDeclareOptions::exclusive(), <_>::default())
            .await
            .unwrap();
        let bind = channel.queue_bind(
            SPY.into(),
            "federation.work".into(),
            QUEUE.into(),
            <_>::default(),
            <_>::default(),
        );
        bind.await.unwrap();
        let (handlers, worker) =
            (TcpListener::bind("127.0.0.1:0").await.unwrap(), start_worker(&site));
        let (messages, wrong_worker) = <_>::default();
        Self { site, messages, wrong_worker, pool, handlers, worker, channel, _connection }
    }

    pub fn payload(&self, job: usize) -> Act {
        Act::Obey { port: self.handlers.local_addr().unwrap().port(), job }
    }

    /// A run that has begun since the last call.
    pub async fn next_run(&self) -> Option<Run> {
        let mut stream = BufReader::new(self.handlers.accept().now_or_never()?.unwrap().0);
        let mut line = String::new();
        stream.read_line(&mut line).await.ok()?;
        Some(Run { job: line.trim().parse().ok()?, stream })
    }

    pub async fn rows(&self) -> Vec<Row> {
        let row = |row: PgRow| {
            let envelope = Envelope::decode(row.get("body")).unwrap();
            let Act::Obey { job, .. } = envelope.payload().unwrap() else { panic!("{envelope:?}") };
            Row {
                job,
                id: envelope.id(),
                envelope,
                seq: row.get("seq"),
                state: row.get("state"),
                run: row.get("run"),
                join: row
                    .get::<Option<Uuid>, _>("join_id")
                    .map(|id| JobId::from_bytes(id.into_bytes())),
                is_last_step: row.get("is_last_step"),
                is_withdrawn: row.get("is_withdrawn"),
                awaits_signal: row.get("awaits_signal"),
                partition: row.get("partition"),
                runs: row.get("runs"),
                is_due: row.get("is_due"),
                is_changing: row.get("is_changing"),
            }
        };
        sqlx::query(ROWS).map(row).fetch_all(&self.pool).await.unwrap()
    }

    /// Tries again if a worker's statement conflicts with it.
    pub async fn execute(&self, script: &'static str) {
        until(script, async || {
            let ran = sqlx::raw_sql(script).execute(&self.pool).await;
            let is_conflict = |error: &sqlx::Error| {
                ["deadlock", "could not serialize"].iter().any(|it| error.to_string().contains(it))
            };
            ran.inspect_err(|error| assert!(is_conflict(error), "{error}")).is_ok()
        })
        .await;
    }

    /// Makes the upkeep's next round come now.
    pub async fn hurry(&self) {
        self.execute(
            "UPDATE federation.queues SET ran_at = now() - interval '5 s', steady_since = now() - interval '1 h';
             NOTIFY federation, 'drill.jobs'",
        )
        .await;
    }

    /// Spares the test the wait for the leases of these runs.
    pub async fn lapse(&self, runs: Vec<Uuid>) {
        let lapse = "UPDATE federation.jobs SET lease_until = now() - interval '1 h' WHERE state = 'running' AND run = ANY($1)";
        sqlx::query(lapse).bind(runs).execute(&self.pool).await.unwrap();
    }

    /// Whether no reservation is left, in the rows or in their sums.
    pub async fn has_no_reservation(&self) -> bool {
        let none = "SELECT NOT EXISTS (TABLE federation.reservations) AND NOT EXISTS (SELECT FROM federation.batches WHERE reserved <> 0)";
        sqlx::query_scalar(none).fetch_one(&self.pool).await.unwrap()
    }

    pub async fn backup(&self) {
        self.execute(concat!(
            "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; DROP SCHEMA IF EXISTS backup CASCADE; CREATE SCHEMA backup;",
            for_each_table!("CREATE TABLE backup.%1$I AS TABLE federation.%1$I"),
        ))
        .await;
    }

    /// The sequences go back too, so that ids are given out again.
    pub async fn restore(&self) {
        self.execute(concat!(
            "SET LOCAL deadlock_timeout = '50ms';",
            for_each_table!("LOCK federation.%1$I"),
            for_each_table!("DELETE FROM federation.%1$I; INSERT INTO federation.%1$I OVERRIDING SYSTEM VALUE TABLE backup.%1$I"),
            "SELECT setval('federation.batches_id_seq', greatest(max(id), 1)) FROM federation.batches;
             SELECT setval('federation.jobs_seq_seq', greatest(max(seq), 1)) FROM federation.jobs",
        ))
        .await;
    }

    pub async fn restart_worker(&mut self) {
        self.worker.kill();
        self.lapse(self.rows().await.iter().filter_map(|row| row.run).collect()).await;
        self.worker = start_worker(&self.site);
    }

    pub async fn take(&self, queue: &str) -> Option<Delivery> {
        let taken = self.channel.basic_get(queue.into(), BasicGetOptions { no_ack: true });
        taken.await.unwrap().map(|message| message.delivery)
    }

    pub async fn read_messages(&mut self) {
        while let Some(message) = self.take(SPY).await {
            self.messages.push(message);
        }
    }

    pub async fn deliver(&self, message: &Delivery) {
        let properties = message.properties.clone();
        let sent = self.channel.basic_publish(
            "".into(),
            QUEUE.into(),
            <_>::default(),
            &message.data,
            properties,
        );
        assert!(sent.await.unwrap().await.unwrap().is_ack());
    }

    pub async fn purge(&self) {
        self.channel.queue_purge(QUEUE.into(), <_>::default()).await.unwrap();
    }
}

fn start_worker(site: &Site) -> Process {
    site.start(&format!("drill-worker 1 {SLOTS}"))
}
