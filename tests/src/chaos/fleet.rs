//! The servers and workers of a chaos run.

use std::{
    process::Command,
    time::{Duration, Instant, SystemTime},
};

use federation_sdk::{
    Domain,
    internal::{
        Counter,
        dev::{kill_database, start_standby},
    },
    testing::TestDatabase,
};
use rustix::process::Signal;

use super::{
    Plan, Workload,
    evidence::{Orders, Wipe},
    journals::Journals,
    paid::{AT_ONCE, LIMIT},
    persist::Urls,
    work::SPLITS,
};
use crate::{Broker, Database, Language, Process, Proxy, QUEUE, Queues, Site, until_within};

const LANGUAGES: [Language; 4] = [Language::Rust, Language::Python, Language::Node, Language::Rust];
pub(super) const WORKERS: usize = LANGUAGES.len();
pub(super) const SLOTS: usize = 4;
/// The most jobs that a killed worker can duplicate: for each slot, one whose ack is in
/// flight and the one that it is running. It has one more slot for the parents of joins.
pub(super) const IN_DOUBT: usize = 2 * (SLOTS + 1);
/// How long the queues stay empty before the audit. The ledger gets as long as its slowest
/// repair, the resending of a lapsed lease, and some more.
const QUIET: Duration = Duration::from_secs(12);
const QUIET_WITH_PENDING_ROWS: Duration = Duration::from_secs(120);

pub(super) struct Worker {
    pub process: Process,
    command: Command,
    frozen_until: Option<Instant>,
}

impl Worker {
    fn start(mut command: Command) -> Self {
        Self { process: Process::start(&mut command), command, frozen_until: None }
    }

    pub(super) fn freeze(&mut self, length: Duration) {
        self.process.signal(Signal::STOP);
        self.frozen_until = Some(Instant::now() + length);
    }
}

pub(super) struct Postgres {
    pub database: Database,
    pub urls: Urls,
    /// The workers and `fedctl` go through these.
    pub proxies: [Proxy; 2],
    servers: [TestDatabase; 2],
}

impl Postgres {
    /// A primary whose commits wait for its standby.
    async fn start() -> Self {
        let primary = TestDatabase::start().unwrap();
        let standby = start_standby(&primary).unwrap();
        let (database, servers) = (Database::on(&primary), [primary, standby]);
        database.execute("ALTER SYSTEM SET synchronous_standby_names = '*'").await;
        database.execute("SELECT pg_reload_conf()").await;
        let proxies = servers.each_ref().map(|server| Proxy::to(Database::on(server).port()));
        Self { database, urls: servers.each_ref().map(TestDatabase::url), proxies, servers }
    }

    pub(super) async fn fail_over(&mut self) {
        kill_database(&mut self.servers[0]);
        self.database = Database::on(&self.servers[1]);
        self.database.execute("SELECT pg_promote()").await;
    }
}

pub(super) struct Fleet {
    pub site: Site,
    workers: Vec<Worker>,
    pub journals: Journals,
    pub orders: Orders,
    pub wipe: Option<Wipe>,
    pub rerun_at: Option<SystemTime>,
    pub proxies: Vec<Proxy>,
    pub brokers: Vec<Broker>,
    pub postgres: Option<Postgres>,
    pub random: fastrand::Rng,
}

impl Fleet {
    pub(super) async fn start(plan: &Plan, random: fastrand::Rng) -> Self {
        let brokers = Broker::cluster(plan.nodes);
        let site = Site::on(&brokers[0], Queues::Quorum, &[QUEUE, SPLITS]).await;
        let proxies: Vec<_> =
            brokers.iter().map(|broker| Proxy::to(broker.identity.amqp_port)).collect();
        let urls: Vec<_> = proxies.iter().map(|proxy| site.url(proxy.port)).collect();
        let mut site = site.with("AMQP_URL", &urls.join(",")).with("RUST_LOG", "warn");
        let postgres =
            if plan.workload == Workload::Plain { None } else { Some(Postgres::start().await) };
        if let Some(Postgres { database, proxies: [primary, standby], .. }) = &postgres {
            let url = database.url_at(primary.port).replace(
                &format!("{}/", primary.port),
                &format!("{},127.0.0.1:{}/", primary.port, standby.port),
            );
            site = site.with("FEDERATION_DATABASE_URL", &url);
            site.fedctl(&format!("limit set {LIMIT} --concurrency {AT_ONCE}")).await.exits(0);
            let mut add = site.command(&format!("fedctl schedule add beat {QUEUE} --overlap"));
            add.args(["--cron", "* * * * * *", "--payload", "\"succeed\""]);
            Process::start(&mut add).ended().await.exits(0);
        }

        let journals = Journals::follow(&site.path("journal"));
        let workers = LANGUAGES.map(|it| Worker::start(it.drill(&site, SLOTS, SPLITS))).into();
        let orders = Orders::default();
        Self {
            site,
            workers,
            journals,
            orders,
            wipe: None,
            rerun_at: None,
            proxies,
            brokers,
            postgres,
            random,
        }
    }

    pub(super) fn postgres(&self) -> &Postgres {
        self.postgres.as_ref().unwrap()
    }

    /// A random worker that is running.
    pub(super) fn any_worker(&mut self) -> &mut Worker {
        self.tend();
        let at = self.random.usize(..self.workers.len());
        self.thaw(at);
        &mut self.workers[at]
    }

    fn thaw(&mut self, at: usize) {
        if self.workers[at].frozen_until.take().is_some() {
            self.orders.thaws.push(SystemTime::now());
            self.workers[at].process.signal(Signal::CONT);
        }
    }

    /// Starts workers in place of those that have ended, as a supervisor would, and ends
    /// the freezes that are over. Returns how many different jobs have started.
    pub(super) fn tend(&mut self) -> usize {
        for at in 0..self.workers.len() {
            let worker = &mut self.workers[at];
            if worker.process.has_ended() {
                (worker.process, worker.frozen_until) = (Process::start(&mut worker.command), None);
            } else if worker.frozen_until.is_some_and(|until| until < Instant::now()) {
                self.thaw(at);
            }
        }
        self.journals.catch_up()
    }

    /// Waits until nothing has happened for longer than any wait, then stops the workers.
    pub(super) async fn drain(&mut self) {
        if self.postgres.is_some() {
            self.site.fedctl("schedule pause beat").await.exits(0);
        }
        let counter = Counter::connect(&self.site.config()).await.unwrap();
        let waits = "drill".parse::<Domain>().unwrap().wait_queues();
        let queues = [vec![QUEUE.to_owned(), SPLITS.to_owned()], waits].concat();
        let mut busy_at = Instant::now();
        let is_quiet = async || {
            let before = self.journals.lines.len();
            self.tend();
            let mut is_busy = before != self.journals.lines.len()
                || self.workers.iter().any(|worker| worker.frozen_until.is_some());
            for queue in &queues {
                is_busy |= !matches!(counter.count(queue).await, Ok(Some((0, _))));
            }
            if is_busy {
                busy_at = Instant::now();
            }
            busy_at.elapsed() > QUIET_WITH_PENDING_ROWS
                || busy_at.elapsed() > QUIET && !self.has_pending_rows().await
        };
        until_within(Duration::from_secs(1800), "the queues are empty", is_quiet).await;
        for worker in self.workers.drain(..) {
            worker.process.terminate();
            worker.process.ended().await.exits(0);
        }
        self.journals.catch_up();
    }

    async fn has_pending_rows(&self) -> bool {
        let Some(Postgres { database, .. }) = &self.postgres else { return false };
        let pending = "SELECT EXISTS (SELECT FROM federation.job_status WHERE state IN ('pending', 'running'))";
        sqlx::query_scalar(pending).fetch_one(&mut database.connect().await).await.unwrap()
    }
}
