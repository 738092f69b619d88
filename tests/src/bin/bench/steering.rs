//! How fast 50 processes obey a pause, and how they ride out an outage of a minute.

use std::time::{Duration, Instant, SystemTime};

use federation_sdk::internal::Counter;
use federation_tests::{Act, Database, Mark, Process, QUEUE, Queues, Site, pgbouncer, until};
use tempfile::TempDir;
use tokio::time::sleep;

use crate::measure::{clear, site};

const PROCESSES: usize = 50;
const OUTAGE: Duration = Duration::from_secs(60);
/// The workers learn of a resume within a second, and the first probe comes later.
const FIRST_WAVE: Duration = Duration::from_millis(1500);

#[derive(Debug, Clone, Copy)]
struct Scenario {
    through_pgbouncer: bool,
    /// Postgres restarts during the pause and the outage, the prober is killed, and one
    /// worker's route to the dependency never comes back.
    with_faults: bool,
}

pub async fn run() {
    for (through_pgbouncer, with_faults) in [(false, false), (false, true), (true, true)] {
        let scenario = Scenario { through_pgbouncer, with_faults };
        println!("\n{PROCESSES} processes, {scenario:?}");
        scenario.run().await;
    }
}

impl Scenario {
    async fn run(self) {
        let (mut server, folder) =
            (federation_sdk::testing::TestDatabase::start().unwrap(), TempDir::new().unwrap());
        let database = Database::on(&server);
        let settings = "pool_mode = transaction\nmax_client_conn = 400\ndefault_pool_size = 10";
        let (_pgbouncer, pooled) = pgbouncer(&database, &folder, settings).await;
        let url = if self.through_pgbouncer { pooled } else { server.url() };
        let site = site(Queues::Quorum).await.with("FEDERATION_DATABASE_URL", &url);
        let broken = usize::from(self.with_faults);
        let mut workers: Vec<_> = (broken..PROCESSES).map(|_| site.start("drill-worker")).collect();
        // The flag that ends the outage is never raised in this worker's folder.
        let start_broken = || Process::start(site.command("drill-worker").current_dir(&folder));
        let _broken = self.with_faults.then(start_broken);
        site.until_workers(&["idle"; PROCESSES]).await;
        let started = || {
            let elsewhere = federation_tests::Journal::in_folder(folder.path());
            let runs = [&site.journal, &elsewhere].map(|journal| journal.lines(Mark::Started));
            runs.concat().iter().map(|run| run.at).collect::<Vec<_>>()
        };
        let mut restart = async || {
            if self.with_faults {
                server.stop();
                sleep(Duration::from_secs(3)).await;
                server.restart().unwrap();
            }
        };

        site.publish_all(vec![Act::Sleep(500); 3000]).await;
        site.journal.until(Mark::Done, 100).await;
        let began = Instant::now();
        let obeyed = site.fedctl("pause drill.jobs --json").await.exits(0).json()["obeyed"].clone();
        let (took, returned) = (began.elapsed(), SystemTime::now());
        restart().await;
        sleep(Duration::from_secs(3)).await;
        site.until_workers(&["paused"; PROCESSES]).await;
        let late = started().iter().filter(|at| **at > returned).count();
        println!("  {obeyed} obeyed a pause in {took:.1?}, and {late} jobs started during it");

        clear(&site).await;
        // A call lasts long enough for its prober to be seen and killed.
        let call = Act::All(vec![Act::Sleep(1200), Act::UnavailableUntilFlag("up".into())]);
        site.publish_all(vec![call; 3000]).await;
        let (resumed, before) = (SystemTime::now(), started().len());
        site.fedctl("resume drill.jobs").await.exits(0);
        let outage = sleep(OUTAGE);
        if self.with_faults {
            kill_the_prober(&database, &mut workers).await;
            sleep(Duration::from_secs(15)).await;
            restart().await;
        }
        outage.await;
        let calls: Vec<_> = started().into_iter().filter(|at| *at > resumed).collect();
        let wave_ends = *calls.iter().min().unwrap() + FIRST_WAVE;
        let probes = calls.iter().filter(|at| **at > wave_ends).count();
        let wave = started().len() - before - probes;
        println!("  in {OUTAGE:?} of outage: a first wave of {wave} calls, and then {probes}");
        recover(&site, workers.len() as u32).await;
    }
}

async fn kill_the_prober(database: &Database, workers: &mut Vec<Process>) {
    let mut connection = database.connect().await;
    let probing = "SELECT report::json->>'name' FROM federation.workers
                   WHERE (report::json->'queues'->0->>'is_probing')::boolean";
    let before = workers.len();
    until("a prober is killed", async || {
        let names: Vec<String> =
            sqlx::query_scalar(probing).fetch_all(&mut connection).await.unwrap();
        workers.retain(|worker| !names.iter().any(|it| it.ends_with(&format!(":{}", worker.id()))));
        workers.len() < before
    })
    .await;
}

/// Ends the outage, and times the return of the `healthy` workers.
async fn recover(site: &Site, healthy: u32) {
    let counter = Counter::connect(&site.config()).await.unwrap();
    let consumers = async || counter.count(QUEUE).await.unwrap().unwrap().1;
    let (done, ended) = (site.journal.count(Mark::Done), SystemTime::now());
    site.journal.raise("up");
    until("all work again", async || consumers().await >= healthy).await;
    let back = SystemTime::now();
    site.journal.until(Mark::Done, done + 1).await;
    let success = site.journal.lines(Mark::Done)[done].at;
    println!(
        "  the first success came after {:.1?}, and {healthy} workers were back {:.1?} later",
        success.duration_since(ended).unwrap_or_default(),
        back.duration_since(success).unwrap_or_default(),
    );
    sleep(Duration::from_secs(1)).await;
    let mut fewest = healthy;
    for _ in 0..100 {
        fewest = fewest.min(consumers().await);
        sleep(Duration::from_millis(150)).await;
    }
    println!("  in the next 15 s, at least {fewest} of them were working at every moment");
}
