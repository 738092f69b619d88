//! Measures what consuming jobs costs.

use std::time::Duration;

use federation_tests::{Process, QUEUE, Queues, until};

use crate::measure::{Results, clear, drain_rate, fill, peer, site};

pub async fn against_peers(rounds: u8) {
    for (kind, name, jobs) in
        [(Queues::Classic, "classic", 10_000), (Queues::Quorum, "quorum", 4000)]
    {
        let (site, mut results) = (site(kind).await, Results::default());
        let mut order = ["federation", "lapin", "amqplib", "dramatiq", "celery"];
        for _ in 0..rounds {
            for contender in order {
                let script = format!("{contender}_peer.py");
                // Dramatiq and Celery read only their own format and publish slowly, so
                // they get fewer jobs.
                let jobs = if ["dramatiq", "celery"].contains(&contender) {
                    peer(&site, &script, &["publish", name, "2500"]).ended().await.exits(0);
                    2500
                } else {
                    fill(&site, jobs).await;
                    jobs
                };
                let consumer = match contender {
                    "federation" => site.start("bench-worker"),
                    "lapin" => site.with("AMQP_URL", &site.full_url()).start("bench-lapin"),
                    "amqplib" => peer(&site, "amqplib_peer.js", &[]),
                    _ => peer(&site, &script, &["work", name]),
                };
                results.add(contender, drain_rate(&site, jobs).await);
                drop(consumer);
                clear(&site).await;
            }
            order.rotate_left(1);
        }
        results.print(&format!("Jobs a second, no-op handler, {name} queue"), "federation");
    }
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
