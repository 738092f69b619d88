//! Three clients enqueue in their own transactions while workers and servers are killed.

use std::{collections::HashSet, ops::RangeInclusive, time::Duration};

use federation_sdk::{EnqueueOptions, JobId, Jobs, testing::TestDatabase};
use sqlx::{Connection, PgConnection};

use super::Application;
use crate::{
    Act, Broker, Database, Mark, Process, QUEUE, Queues, Site, project_file, until_within,
};

const PATIENCE: Duration = Duration::from_secs(900);
/// Keeps a transaction open for a moment, so that commits come out of order.
const PAUSE: &str = "SELECT pg_sleep(0.01)";

#[derive(Clone, Copy)]
enum Client {
    Psql,
    Python,
    Rust,
}

/// Places `orders` orders, each with a job, and rolls back every third. Meanwhile it kills
/// workers, Postgres and the broker. Panics unless every committed job ran, and no other.
/// Returns how many were committed, and how many runs were doubled.
pub async fn transactions_survive(orders: i32) -> (usize, usize) {
    let (broker, server) = (Broker::own(), TestDatabase::start().unwrap());
    let site = Site::on(&broker, Queues::Quorum, &[QUEUE]).await;
    let site = site.with("FEDERATION_DATABASE_URL", &server.url()).with("RUST_LOG", "warn");
    let app = Application::new(&site, Database::on(&server)).await;
    app.database.execute("CREATE TABLE orders (number int PRIMARY KEY, job uuid)").await;
    let mut workers = [(); 3].map(|()| site.start("drill-worker 1 4"));

    let (url, third) = (server.url(), orders / 3);
    let clients = [
        (Client::Psql, 1..=third),
        (Client::Python, third + 1..=2 * third),
        (Client::Rust, 2 * third + 1..=orders),
    ];
    // Each client has a thread, because starting the broker blocks this one.
    let clients = clients.map(|(client, numbers)| {
        let (site, url, runtime) = (site.clone(), url.clone(), tokio::runtime::Runtime::new());
        std::thread::spawn(move || runtime.unwrap().block_on(client.finish(&site, &url, numbers)))
    });
    let committed = (orders - orders / 3) as usize;
    for tenth in 1..=9 {
        let has_come = async || last_and_count(&url, &(1..=orders)).await.map(|(_, count)| count);
        let wanted = Some((committed * tenth / 10) as i64);
        until_within(PATIENCE, "the orders come", async || has_come().await >= wanted).await;
        match tenth {
            2 | 5 => app.database.crash().await,
            7 => {
                broker.kill();
                broker.boot();
            }
            _ => workers[tenth % 3] = site.start("drill-worker 1 4"),
        }
    }
    until_within(PATIENCE, "the clients end", async || clients.iter().all(|it| it.is_finished()))
        .await;
    clients.into_iter().for_each(|client| client.join().unwrap());
    let unfinished = async || app.count("federation.job_status WHERE state <> 'done'").await;
    until_within(PATIENCE, "every job is done", async || unfinished().await == 0).await;

    let jobs = app.column::<String>("SELECT job::text FROM orders").await;
    let jobs: HashSet<JobId> = jobs.iter().map(|id| id.parse().unwrap()).collect();
    assert_eq!(jobs.len(), committed);
    assert_eq!(app.count("federation.job_status").await as usize, committed);
    for mark in [Mark::Started, Mark::Done] {
        let ran: HashSet<_> = site.journal.lines(mark).iter().map(|line| line.id).collect();
        assert_eq!(ran.symmetric_difference(&jobs).collect::<Vec<_>>(), [] as [&JobId; 0]);
    }
    (committed, site.journal.count(Mark::Done) - committed)
}

/// The last committed order among `numbers`, and how many there are, if Postgres is up.
async fn last_and_count(url: &str, numbers: &RangeInclusive<i32>) -> Option<(i32, i64)> {
    let sql =
        "SELECT coalesce(max(number), $1 - 1), count(*) FROM orders WHERE number BETWEEN $1 AND $2";
    let query = sqlx::query_as(sql).bind(numbers.start()).bind(numbers.end());
    query.fetch_one(&mut PgConnection::connect(url).await.ok()?).await.ok()
}

impl Client {
    /// After a lost connection, goes on behind the last order that was committed.
    async fn finish(self, site: &Site, url: &str, numbers: RangeInclusive<i32>) {
        let mut failures = 0;
        until_within(PATIENCE, "the client has placed its orders", async || {
            let Some((last, _)) = last_and_count(url, &numbers).await else { return false };
            let placed = self.place(site, url, last + 1..=*numbers.end()).await;
            failures += usize::from(placed.is_err());
            assert!(failures < 20, "{placed:?}");
            placed.is_ok()
        })
        .await;
    }

    async fn place(
        self,
        site: &Site,
        url: &str,
        numbers: RangeInclusive<i32>,
    ) -> anyhow::Result<()> {
        let mut command = match self {
            Self::Rust => return place_from_rust(url, numbers).await,
            Self::Python => {
                let mut python = site.program("/usr/bin/python3");
                python.arg(project_file("tests/programs/orders.py")).arg(url);
                python.args([numbers.start(), numbers.end()].map(i32::to_string));
                python
            }
            Self::Psql => {
                let transaction = |number: i32| {
                    let job = format!("federation.enqueue('{QUEUE}', '\"succeed\"')");
                    let end = if number % 3 == 0 { "ROLLBACK" } else { "COMMIT" };
                    format!("BEGIN; INSERT INTO orders VALUES ({number}, {job}); {PAUSE}; {end};\n")
                };
                site.write("orders.sql", numbers.map(transaction).collect::<String>());
                let mut psql = site.program("psql");
                psql.args(["-Xq", "-v", "ON_ERROR_STOP=1", "-f", "orders.sql", url]);
                psql
            }
        };
        let mut process = Process::start(&mut command);
        until_within(PATIENCE, "the client ends", async || process.has_ended()).await;
        let ran = process.ended().await;
        anyhow::ensure!(ran.status.success(), "{}", ran.stderr);
        Ok(())
    }
}

async fn place_from_rust(url: &str, numbers: RangeInclusive<i32>) -> anyhow::Result<()> {
    let mut connection = PgConnection::connect(url).await?;
    for number in numbers {
        let mut transaction = connection.begin().await?;
        let enqueue = sqlx::query_scalar(Jobs::ENQUEUE_SQL)
            .bind(Jobs::enqueue_argument(&Act::Succeed, EnqueueOptions::new())?);
        let job: String = enqueue.fetch_one(&mut *transaction).await?;
        let insert = sqlx::query("INSERT INTO orders VALUES ($1, $2::uuid)");
        insert.bind(number).bind(job).execute(&mut *transaction).await?;
        sqlx::query(PAUSE).execute(&mut *transaction).await?;
        match number % 3 {
            0 => transaction.rollback().await?,
            _ => transaction.commit().await?,
        }
    }
    Ok(())
}
