//! Measures what consuming jobs costs.

use std::time::Duration;

use federation_tests::{Process, QUEUE, Queues, Site, until};

use crate::measure::{
    Results, clear, drain_rate, drain_rate_of, fill, interleaved, peer, rust_peer, site,
};

#[derive(Debug, Clone, Copy)]
enum Consumer {
    Federation,
    Lapin,
    Amqplib,
    Shove,
    Queuey,
    Dramatiq,
    Celery,
}

impl Consumer {
    /// Jobs a second, with `slots` jobs in hand at a time.
    async fn rate(self, site: &Site, kind: &str, slots: u16, jobs: usize) -> f64 {
        let slots = &slots.to_string();
        // Dramatiq and Celery read only their own format and publish slowly, so they get fewer jobs.
        let python = async |script| {
            peer(site, script, &["publish", kind, "2500"]).ended().await.exits(0);
            (peer(site, script, &["work", kind]), 2500)
        };
        let (consumer, jobs) = match self {
            Self::Dramatiq => python("dramatiq_peer.py").await,
            Self::Celery => python("celery_peer.py").await,
            Self::Queuey => {
                rust_peer(site, "queuey", &["publish", slots, &jobs.to_string()])
                    .ended()
                    .await
                    .exits(0);
                let queue = format!("queuey.prefetch_{slots}");
                let _consumer = rust_peer(site, "queuey", &["work", slots]);
                return drain_rate_of(site, &queue, jobs).await;
            }
            _ => {
                fill(site, jobs).await;
                let consumer = match self {
                    Self::Lapin => site
                        .with("AMQP_URL", &site.full_url())
                        .start(&format!("bench-lapin {slots}")),
                    Self::Amqplib => peer(site, "amqplib_peer.js", &[]),
                    Self::Shove => rust_peer(site, "shove", &[slots]),
                    _ => site.start(&format!("bench-worker 0 {slots}")),
                };
                (consumer, jobs)
            }
        };
        let rate = drain_rate(site, jobs).await;
        drop(consumer);
        clear(site).await;
        rate
    }
}

/// `sizes` are the jobs of one measurement, on a classic and on a quorum queue.
async fn compare(rounds: u8, slots: u16, sizes: [usize; 2], consumers: &[Consumer]) {
    for ((kind, name), jobs) in
        [(Queues::Classic, "classic"), (Queues::Quorum, "quorum")].into_iter().zip(sizes)
    {
        let (site, mut results) = (site(kind).await, Results::default());
        for consumer in interleaved(rounds, consumers) {
            // queuey declares its own queue, which is always classic.
            if !matches!((consumer, kind), (Consumer::Queuey, Queues::Quorum)) {
                results
                    .add(&format!("{consumer:?}"), consumer.rate(&site, name, slots, jobs).await);
            }
        }
        let title = format!("Jobs a second, no-op handler, {slots} at a time, {name} queue");
        results.print(&title, "Federation");
    }
}

pub async fn against_peers(rounds: u8) {
    use Consumer::*;
    let consumers = [Federation, Lapin, Amqplib, Shove, Queuey, Dramatiq, Celery];
    compare(rounds, 1, [10_000, 4000], &consumers).await;
}

pub async fn concurrently(rounds: u8) {
    use Consumer::*;
    compare(rounds, 16, [30_000, 20_000], &[Federation, Lapin, Shove, Queuey]).await;
}

/// Nanoseconds that all of a process's threads have run.
fn cpu_time(process: &Process) -> u64 {
    let threads = std::fs::read_dir(format!("/proc/{}/task", process.id())).unwrap();
    let stats = threads
        .map(|thread| std::fs::read_to_string(thread.unwrap().path().join("schedstat")).unwrap());
    stats.map(|stat| stat.split(' ').next().unwrap().parse::<u64>().unwrap()).sum()
}

pub async fn footprint() {
    let site = site(Queues::Classic).await;
    let worker = site.start("bench-worker");
    println!("\nOne worker");
    for (jobs, total) in [(10_000, "10,000"), (90_000, "100,000")] {
        fill(&site, jobs).await;
        site.until_ready(QUEUE, 0).await;
        println!(
            "  peak memory after {total} jobs: {:.1} MiB",
            worker.figure("VmHWM") as f64 / 1024.0
        );
    }
    let (before, idle) = (cpu_time(&worker), Duration::from_secs(45));
    tokio::time::sleep(idle).await;
    println!(
        "  idle: {:.4}% of a core",
        100.0 * (cpu_time(&worker) - before) as f64 / idle.as_nanos() as f64
    );
}

pub async fn replicas(rounds: u8) {
    let (site, mut results) = (site(Queues::Quorum).await, Results::default());
    for count in [1, 16].repeat(rounds.into()) {
        let workers: Vec<_> = (0..count).map(|_| site.start("bench-worker 50")).collect();
        until("all consume", async || site.count(QUEUE).await.1 == count as u32).await;
        fill(&site, 90 * count).await;
        results.add(&format!("{count} replicas"), 60.0 * drain_rate(&site, 90 * count).await);
        drop(workers);
        clear(&site).await;
    }
    results.print("Jobs of 50 ms a minute, quorum queue", "16 replicas");
}

pub async fn slots(rounds: u8) {
    let (site, mut results) = (site(Queues::Quorum).await, Results::default());
    let start = async |slots: u32| {
        let worker = site.start(&format!("bench-worker 200 {slots}"));
        until("all consume", async || site.count(QUEUE).await.1 == slots).await;
        worker
    };
    for _ in 0..rounds {
        let worker = start(20).await;
        fill(&site, 1000).await;
        results.add("20 slots", 60.0 * drain_rate(&site, 1000).await);
        drop(worker);
        clear(&site).await;
    }
    results.print("Jobs of 200 ms a minute, quorum queue", "20 slots");
    let mut memory = Vec::new();
    for slots in [1, 64] {
        memory.push(start(slots).await.figure("VmRSS") as f64);
        clear(&site).await;
    }
    println!("  an idle slot: {:.0} KiB", (memory[1] - memory[0]) / 63.0);
}
