//! What is done to the fleet of a chaos run.

use std::time::{Duration, SystemTime};

use tokio::time::sleep;

use super::{
    Workload,
    evidence::{self, DeadLetter, State, Wipe},
    fleet::{Fleet, IN_DOUBT, WORKERS},
    paid::{self, RERUN},
    work::{batch_name, cancel_running},
};
use crate::{Act, Broker, Flow, Proxy, QUEUE, until, until_within};

/// The most copies that a replay has awaiting their confirm.
const REPLAY_WINDOW: usize = 64;
/// The size of run for which the counts of faults are given.
const USUAL_JOBS: f64 = 20_000.0;
/// Longer than a lease, so that each running job loses its own.
const SILENCE: Duration = Duration::from_secs(17);

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Fault {
    KillWorker,
    TerminateWorker,
    CutConnections,
    /// Kills the broker or, in a cluster, the node that leads the work queue.
    KillBroker,
    /// Deletes all the broker's data, and applies the topology again.
    WipeBroker,
    MemoryAlarm,
    InterruptReplay,
    /// Stops a worker's process for longer than a lease, while the run goes on.
    FreezeWorker,
    KillPostgres,
    SilencePostgres,
    /// Kills the primary for good, and promotes the standby.
    FailOverPostgres,
    /// Reruns a batch of paid calls, which must pay for none.
    Rerun,
    /// The slice has a job that kills its process.
    CrashingJob,
    PauseQueue,
    PauseBatch,
    CancelBatch,
    /// Cancels tracked jobs while they or their children run.
    CancelRunning,
}

impl Fault {
    /// A random order of faults. Every kind occurs, and a longer run has more of them.
    pub(super) fn schedule(
        random: &mut fastrand::Rng,
        workload: Workload,
        jobs: usize,
    ) -> Vec<Self> {
        let mut counts = vec![
            (Self::KillWorker, 12),
            (Self::TerminateWorker, 6),
            (Self::CutConnections, 5),
            (Self::KillBroker, 2),
            (Self::MemoryAlarm, 1),
        ];
        if workload == Workload::Everything {
            counts.extend([
                (Self::FreezeWorker, 2),
                (Self::KillPostgres, 2),
                (Self::SilencePostgres, 1),
            ]);
            counts.push((Self::CrashingJob, 2));
            counts.extend([(Self::PauseQueue, 1), (Self::PauseBatch, 2), (Self::CancelBatch, 2)]);
            counts.push((Self::CancelRunning, 2));
        }
        // Past the usual size they grow more slowly than the jobs, or waiting would fill the run.
        let size = jobs as f64 / USUAL_JOBS;
        let scaled = |(fault, count): (Self, u8)| {
            vec![fault; ((f64::from(count) * size.min(size.cbrt())) as usize).max(1)]
        };
        let mut faults: Vec<_> = counts.into_iter().flat_map(scaled).collect();
        random.shuffle(&mut faults);
        // The replay comes in the second half, so that there are dead jobs to replay.
        faults.insert(random.usize(faults.len() / 2..=faults.len()), Self::InterruptReplay);
        // The wipe comes early, because the audit must excuse the plain jobs before it.
        if workload != Workload::Plain {
            faults.insert(1, Self::WipeBroker);
            faults.insert(
                random.usize(faults.len() / 3..=faults.len() * 2 / 3),
                Self::FailOverPostgres,
            );
            faults.insert(faults.len() * 3 / 4, Self::Rerun);
        }
        faults
    }

    /// Injects it while slice number `slice` runs, and returns how many duplicates it can cause.
    pub(super) async fn inject(self, fleet: &mut Fleet, slice: usize) -> usize {
        let all_in_doubt = WORKERS * IN_DOUBT;
        match self {
            Self::KillWorker => {
                fleet.any_worker().process.kill();
                IN_DOUBT
            }
            Self::TerminateWorker => {
                let process = &mut fleet.any_worker().process;
                process.terminate();
                until("the worker stops", async || process.has_ended()).await;
                0
            }
            Self::CutConnections => {
                fleet.proxies.iter().for_each(Proxy::cut);
                all_in_doubt
            }
            Self::KillBroker => {
                kill_broker(fleet).await;
                // Three things can each cause that many duplicates: jobs in flight, acks that
                // were not on disk yet, and retries moving between two queues.
                3 * all_in_doubt
            }
            Self::WipeBroker => {
                wipe_broker(fleet, slice).await;
                all_in_doubt
            }
            Self::MemoryAlarm => {
                fleet.brokers[0].set_memory_alarm(true);
                sleep(Duration::from_secs(3)).await;
                fleet.brokers[0].set_memory_alarm(false);
                0
            }
            Self::InterruptReplay => {
                let mut replay =
                    fleet.site.start("fedctl replay-dlq drill --reason rejected --rate 100");
                sleep(Duration::from_millis(fleet.random.u64(500..1200))).await;
                replay.kill();
                REPLAY_WINDOW
            }
            Self::FreezeWorker => {
                // From 30 s on, the upkeep sends its jobs again.
                let length = Duration::from_secs(fleet.random.u64(20..60));
                fleet.any_worker().freeze(length);
                IN_DOUBT
            }
            Self::KillPostgres => {
                fleet.postgres().database.crash().await;
                all_in_doubt
            }
            Self::SilencePostgres => {
                fleet.postgres().proxies.iter().for_each(|it| it.set(Flow::Silent));
                sleep(SILENCE).await;
                fleet.postgres().proxies.iter().for_each(|it| it.set(Flow::Open));
                all_in_doubt
            }
            Self::FailOverPostgres => {
                fleet.postgres.as_mut().unwrap().fail_over().await;
                all_in_doubt
            }
            Self::Rerun => {
                let old = paid::batch_name(0);
                let has_ended = async || {
                    fleet.tend();
                    fleet
                        .site
                        .fedctl(&format!("batch status {old} --json"))
                        .await
                        .lines()
                        .first()
                        .is_some_and(|it| it["pending"] == 0)
                };
                until_within(super::PATIENCE, "the first batch has ended", has_ended).await;
                fleet.rerun_at = Some(SystemTime::now());
                order(fleet, &format!("batch rerun {old} {RERUN}")).await;
                0
            }
            // It kills five processes, and once more if it is delivered twice.
            Self::CrashingJob => 6 * IN_DOUBT,
            Self::PauseQueue => {
                pause_queue(fleet).await;
                0
            }
            Self::PauseBatch => {
                pause_batch(fleet, batch_name(slice)).await;
                0
            }
            Self::CancelBatch => {
                cancel_batch(fleet, format!("mistake-{slice}")).await;
                0
            }
            Self::CancelRunning => {
                let urls = fleet.postgres().urls.clone();
                fleet.orders.cancels.extend(cancel_running(&urls, &mut fleet.random).await);
                0
            }
        }
    }
}

async fn kill_broker(fleet: &mut Fleet) {
    let leader = fleet.site.get(&format!("queues/{{}}/{QUEUE}")).await["leader"].clone();
    let at = fleet.brokers.iter().position(|it| leader == it.identity.name()).unwrap_or(0);
    fleet.brokers[at].kill();
    if fleet.brokers.len() > 1 {
        let before = fleet.tend();
        until("the other nodes go on", async || fleet.tend() >= before + 50).await;
    }
    fleet.brokers[at].boot();
}

async fn wipe_broker(fleet: &mut Fleet, slice: usize) {
    let dead_letters = fleet.site.dead(DeadLetter::of).await;
    Broker::wipe_all(&fleet.brokers);
    let rows = evidence::rows(&fleet.postgres().database).await;
    let dead_rows = rows.into_iter().filter(|(_, row)| row.state == State::Dead).map(|(id, _)| id);
    fleet.wipe = Some(Wipe { slice: Some(slice), dead_letters, dead_rows: dead_rows.collect() });
    order(fleet, "topology apply --file definitions.json").await;
}

/// Repeats a command until it succeeds, since a server may still be recovering.
async fn order(fleet: &Fleet, arguments: &str) -> SystemTime {
    let succeeds = async || fleet.site.fedctl(arguments).await.status.success();
    until(&format!("`{arguments}` succeeds"), succeeds).await;
    SystemTime::now()
}

async fn pause_queue(fleet: &mut Fleet) {
    let answer = fleet.site.fedctl("pause --all --json").await;
    let began = SystemTime::now();
    // It promises nothing of a worker that it names.
    let is_obeyed = answer
        .lines()
        .first()
        .is_some_and(|it| it["doubt"].is_null() && it["disobeying"][0].is_null());
    sleep(Duration::from_secs(2)).await;
    fleet.orders.pauses.extend(is_obeyed.then(|| began..SystemTime::now()));
    order(fleet, "resume --all").await;
}

async fn pause_batch(fleet: &mut Fleet, name: String) {
    let began = order(fleet, &format!("batch pause {name}")).await;
    sleep(Duration::from_secs(5)).await;
    fleet.orders.batch_pauses.push((name.clone(), began..SystemTime::now()));
    order(fleet, &format!("batch resume {name}")).await;
}

/// Submits a batch of its own, and cancels that once it is under way.
async fn cancel_batch(fleet: &mut Fleet, name: String) {
    let job = serde_json::to_string(&Act::Sleep(20)).unwrap() + "\n";
    fleet.site.write("mistake.jsonl", job.repeat(2000));
    order(fleet, &format!("batch submit {name} {QUEUE} mistake.jsonl --priority high")).await;
    sleep(Duration::from_millis(fleet.random.u64(0..2000))).await;
    let returned = order(fleet, &format!("batch cancel {name} --yes")).await;
    fleet.orders.batch_cancels.insert(name, returned);
}
