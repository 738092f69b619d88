//! The brokers and workers of a chaos run, and what is done to them.

use std::time::{Duration, Instant};

use federation_sdk::{Domain, internal::Counter};
use tokio::time::sleep;

use crate::{Broker, Mark, Process, Proxy, QUEUE, Queues, Site, until, until_within};

const WORKERS: usize = 4;
const SLOTS: usize = 4;
/// The most jobs that a killed worker can duplicate: for each slot, one whose ack is in
/// flight and the one that it is running.
const IN_DOUBT: usize = 2 * SLOTS;
/// The most copies that a replay has awaiting their confirm.
const REPLAY_WINDOW: usize = 64;

#[derive(Debug, Clone, Copy)]
pub(super) enum Fault {
    KillWorker,
    TerminateWorker,
    CutConnections,
    /// Kills the broker or, in a cluster, the node that leads the work queue.
    KillBroker,
    MemoryAlarm,
    InterruptReplay,
}

impl Fault {
    /// A random order of faults. Every kind occurs, and a longer run has more of them.
    pub(super) fn schedule(random: &mut fastrand::Rng, jobs: usize) -> Vec<Self> {
        let counts = [
            (Self::KillWorker, 12),
            (Self::TerminateWorker, 6),
            (Self::CutConnections, 5),
            (Self::KillBroker, 2),
            (Self::MemoryAlarm, 1),
        ];
        let scaled = |(fault, count): (Self, usize)| vec![fault; (count * jobs / 20_000).max(1)];
        let mut faults = counts.map(scaled).concat();
        random.shuffle(&mut faults);
        // The replay comes in the second half, so that there are dead jobs to replay.
        faults.insert(random.usize(faults.len() / 2..=faults.len()), Self::InterruptReplay);
        faults
    }
}

pub(super) struct Fleet {
    pub site: Site,
    workers: Vec<Process>,
    proxies: Vec<Proxy>,
    brokers: Vec<Broker>,
    random: fastrand::Rng,
}

fn start_worker(site: &Site) -> Process {
    site.start(&format!("drill-worker 1 {SLOTS}"))
}

impl Fleet {
    pub(super) async fn start(nodes: usize, random: fastrand::Rng) -> Self {
        let brokers = Broker::cluster(nodes);
        let site = Site::on(&brokers[0], Queues::Quorum, &[QUEUE]).await;
        let proxies: Vec<_> =
            brokers.iter().map(|broker| Proxy::to(broker.identity.amqp_port)).collect();
        let urls: Vec<_> = proxies.iter().map(|proxy| site.url(proxy.port)).collect();
        let site = site.with("AMQP_URL", &urls.join(",")).with("RUST_LOG", "warn");
        let workers = (0..WORKERS).map(|_| start_worker(&site)).collect();
        Self { site, workers, proxies, brokers, random }
    }

    /// Starts workers in place of those that have ended, as a supervisor would.
    pub(super) fn revive(&mut self) {
        for worker in &mut self.workers {
            if worker.has_ended() {
                *worker = start_worker(&self.site);
            }
        }
    }

    /// Injects the fault, and returns how many duplicates it can cause.
    pub(super) async fn inject(&mut self, fault: Fault) -> usize {
        let worker = &mut self.workers[self.random.usize(..WORKERS)];
        match fault {
            Fault::KillWorker => {
                worker.kill();
                IN_DOUBT
            }
            Fault::TerminateWorker => {
                worker.terminate();
                until("the worker stops", async || worker.has_ended()).await;
                0
            }
            Fault::CutConnections => {
                self.proxies.iter().for_each(Proxy::cut);
                WORKERS * IN_DOUBT
            }
            Fault::KillBroker => {
                let leader = self.site.get(&format!("queues/{{}}/{QUEUE}")).await["leader"].clone();
                let broker = self
                    .brokers
                    .iter()
                    .find(|it| leader == it.identity.name())
                    .unwrap_or(&self.brokers[0]);
                broker.kill();
                if self.brokers.len() > 1 {
                    let runs = self.site.journal.count(Mark::Started);
                    self.site.journal.until(Mark::Started, runs + 50).await;
                }
                broker.boot();
                // Three things can each cause `IN_DOUBT` duplicates for each worker: jobs in
                // flight, acks that were not on disk yet, and retries moving between two queues.
                3 * WORKERS * IN_DOUBT
            }
            Fault::MemoryAlarm => {
                self.brokers[0].set_memory_alarm(true);
                sleep(Duration::from_secs(3)).await;
                self.brokers[0].set_memory_alarm(false);
                0
            }
            Fault::InterruptReplay => {
                let mut replay = self.site.start("fedctl replay-dlq drill --rate 100");
                sleep(Duration::from_millis(self.random.u64(500..1200))).await;
                replay.kill();
                REPLAY_WINDOW
            }
        }
    }

    /// Waits until every queue has been empty for longer than any wait, then stops the workers.
    pub(super) async fn drain(&mut self) {
        let counter = Counter::connect(&self.site.config()).await.unwrap();
        let queues =
            [vec![QUEUE.to_owned()], "drill".parse::<Domain>().unwrap().wait_queues()].concat();
        let (mut runs, mut busy_at) = (0, Instant::now());
        let is_quiet = async || {
            self.revive();
            let before = std::mem::replace(&mut runs, self.site.journal.count(Mark::Started));
            for queue in &queues {
                if before != runs || !matches!(counter.count(queue).await, Ok(Some((0, _)))) {
                    busy_at = Instant::now();
                }
            }
            busy_at.elapsed() > Duration::from_secs(12)
        };
        until_within(Duration::from_secs(600), "the queues are empty", is_quiet).await;
        for worker in self.workers.drain(..) {
            worker.terminate();
            worker.ended().await.exits(0);
        }
    }
}
