//! What the ledger costs the application whose database it is in, and the other way round.

use std::process::Command;

use federation_sdk::Batch;
use federation_tests::{Process, QUEUE, until};
use sqlx::Executor;

use crate::{
    ledger::servers,
    measure::{Results, filler, interleaved},
};

const CLIENTS: &str = "16";
const SECONDS: &str = "8";
const PASSING_JOBS: usize = 100_000;

/// pgbench's own transaction, up to its commit.
const TRANSFER: &str = r"\set aid random(1, 100000 * :scale)
\set bid random(1, :scale)
\set tid random(1, 10 * :scale)
\set delta random(-5000, 5000)
BEGIN;
UPDATE pgbench_accounts SET abalance = abalance + :delta WHERE aid = :aid;
SELECT abalance FROM pgbench_accounts WHERE aid = :aid;
UPDATE pgbench_tellers SET tbalance = tbalance + :delta WHERE tid = :tid;
UPDATE pgbench_branches SET bbalance = bbalance + :delta WHERE bid = :bid;
INSERT INTO pgbench_history (tid, bid, aid, delta, mtime) VALUES (:tid, :bid, :aid, :delta, CURRENT_TIMESTAMP);
";

fn scripts() -> [(&'static str, String); 2] {
    let payload = "jsonb_build_object('account', :aid)";
    let insert = format!(
        "WITH job AS (
            INSERT INTO federation.jobs (batch_id, id, queue, state) VALUES (0, gen_random_uuid(), '{QUEUE}', 'ready') RETURNING id
         ) INSERT INTO federation.job_bodies (batch_id, id, body, created_at)
           SELECT 0, id, convert_to(jsonb_build_object('v', 1, 'id', id, 'queue', '{QUEUE}', 'created_at', now(),
                                    'payload', {payload}, 'batch', 'federation:tracked-jobs')::text, 'UTF8'), now() FROM job"
    );
    [
        ("enqueue", format!("SELECT federation.enqueue('{QUEUE}', {payload})")),
        ("plain insert", insert),
    ]
}

pub async fn enqueue(rounds: u8) {
    let (site, database, _server) = servers().await;
    let pgbench = async |arguments: &str| {
        let mut command = Command::new("pgbench");
        Process::start(command.args(arguments.split(' ')).arg(database.url()))
            .ended()
            .await
            .exits(0)
    };
    pgbench("--initialize --scale 32").await;
    for (name, statement) in scripts() {
        site.write(&name.replace(' ', "-"), format!("{TRANSFER}{statement};\nEND;\n"));
    }
    for (commits, delay) in [("quick", 0), ("slow", 4000)] {
        for setting in [&format!("commit_delay = {delay}"), "commit_siblings = 0"] {
            database.execute(&format!("ALTER DATABASE postgres SET {setting}")).await;
        }
        let mut results = Results::default();
        for name in interleaved(rounds, &scripts().map(|(name, _)| name)) {
            database.execute("CHECKPOINT").await;
            let script = site.path(&name.replace(' ', "-"));
            let ran = pgbench(&format!(
                "-n -s 32 -c {CLIENTS} -j 2 -T {SECONDS} -f {}",
                script.display()
            ))
            .await;
            let pace = ran.stdout.split("tps = ").nth(1).unwrap().split(' ').next().unwrap();
            results.add(name, pace.parse().unwrap());
        }
        results.print(&format!("pgbench with {commits} commits: transactions a second"), "enqueue");
    }
}

pub async fn long_transaction() {
    println!("\nJobs a second in each fifth of a batch of {PASSING_JOBS}");
    for (name, statement) in
        [("alone", "SELECT 1"), ("in a long transaction's time", "BEGIN; SELECT txid_current()")]
    {
        let (site, database, _server) = servers().await;
        Batch::new(&site.config(), "b")
            .unwrap()
            .submit(vec![filler(); PASSING_JOBS])
            .await
            .unwrap();
        let (mut application, mut watcher) = (database.connect().await, database.connect().await);
        application.execute(statement).await.unwrap();
        let _worker = site.start("bench-worker 0 16");
        let last =
            "SELECT finished_at IS NOT NULL FROM federation.jobs WHERE (batch_id, id) = (1, $1)";
        let id = sqlx::query_scalar("SELECT id FROM federation.jobs ORDER BY seq DESC LIMIT 1");
        let id: uuid::Uuid = id.fetch_one(&mut watcher).await.unwrap();
        until("it ends", async || {
            sqlx::query_scalar(last).bind(id).fetch_one(&mut watcher).await.unwrap()
        })
        .await;
        let rates = sqlx::query_scalar(
            "SELECT (count(*) / date_part('epoch', max(finished_at) - min(finished_at)))::int FROM (
                SELECT finished_at, ntile(5) OVER (ORDER BY seq) AS fifth FROM federation.jobs
             ) AS jobs GROUP BY fifth ORDER BY fifth",
        );
        let rates: Vec<i32> = rates.fetch_all(&mut watcher).await.unwrap();
        println!("  {name:30} {rates:?}");
    }
}
