//! Publishes jobs while everything fails, then audits them by id.

mod audit;
mod fleet;

use std::{
    collections::HashSet,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    time::Duration,
};

pub use audit::Audit;
use federation_sdk::{JobId, PublishError, PublishOptions, Publisher};
use fleet::{Fault, Fleet};
use futures_util::{StreamExt, stream};
use tokio::{sync::watch, time::sleep};

use crate::{Act, Mark, until_within};

/// How far the producer runs ahead of the workers, so that faults hit it too.
const LEAD: usize = 1500;

pub struct Plan {
    pub seed: u64,
    pub jobs: usize,
    pub nodes: usize,
}

fn act(random: &mut fastrand::Rng) -> Act {
    let ending = match random.u8(0..100) {
        0..76 => Act::Succeed,
        76..86 => Act::FailOnce,
        86..90 => Act::Snooze { times: 1, wait: 100 },
        90..98 => Act::Reject("the drill rejects it".into()),
        _ => Act::Panic,
    };
    // Workers spend most of their time in the handler, so that is where a kill finds them.
    Act::All(vec![Act::Sleep(random.u64(4..24)), ending])
}

/// Publishes until each job is confirmed. Returns the ids, and how many sends may have doubled one.
async fn produce(
    publisher: Publisher,
    acts: Vec<Act>,
    allowed: watch::Receiver<usize>,
) -> (HashSet<JobId>, usize) {
    let unsure = AtomicUsize::new(0);
    let send = async |(number, act): (usize, Act)| {
        allowed.clone().wait_for(|allowed| number < *allowed).await.unwrap();
        loop {
            match publisher
                .publish_with(&act, PublishOptions::new().with_key(number.to_string()))
                .await
            {
                Ok(id) => return id,
                // A quorum queue that loses its leader may refuse a job that it has stored.
                Err(PublishError::Unconfirmed { .. } | PublishError::Rejected { .. }) => {
                    _ = unsure.fetch_add(1, Relaxed)
                }
                Err(_) => {}
            }
            sleep(Duration::from_millis(500)).await;
        }
    };
    let confirmed =
        stream::iter(acts.into_iter().enumerate()).map(send).buffer_unordered(32).collect().await;
    (confirmed, unsure.into_inner())
}

pub async fn run(Plan { seed, jobs, nodes }: Plan) -> Audit {
    let mut random = fastrand::Rng::with_seed(seed);
    let acts: Vec<Act> = (0..jobs).map(|_| act(&mut random)).collect();
    let faults = Fault::schedule(&mut random, jobs);
    let mut fleet = Fleet::start(nodes, random).await;
    let (allow, allowed) = watch::channel(0);
    let publisher = fleet.site.publisher().await;
    // On a thread of its own, because booting a broker blocks this one.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let producer = std::thread::spawn(move || runtime.block_on(produce(publisher, acts, allowed)));

    let mut explained = 0;
    for (step, fault) in faults.iter().enumerate() {
        let due = jobs * (step + 1) / (faults.len() + 1);
        allow.send_modify(|allowed| *allowed = (due + LEAD.min(jobs / 10)).max(*allowed));
        let has_come = async || {
            fleet.revive();
            fleet.site.journal.count(Mark::Started) >= due
        };
        until_within(Duration::from_secs(300), "the workers get on", has_come).await;
        allow.send_modify(|allowed| *allowed += 300);
        eprintln!("after {due} runs: {fault:?}");
        explained += fleet.inject(*fault).await;
    }
    allow.send_replace(usize::MAX);
    until_within(Duration::from_secs(300), "all is published", async || producer.is_finished())
        .await;
    let (confirmed, unsure) = producer.join().unwrap();
    fleet.drain().await;
    let done = fleet.site.journal.lines(Mark::Done).into_iter().map(|line| line.id).collect();
    Audit::of(&confirmed, done, fleet.site.dead(|job| job.id()).await, explained + unsure)
}
