//! The Python and Node packages: many slow jobs in one process, and empty ones against Python's peers.

use std::time::Instant;

use federation_tests::{Language, Process, QUEUE, Queues, Site, project_file, until};

use crate::{
    ledger::{finishing_rate, servers},
    measure::{Results, clear, drain_rate, fill, interleaved, peer, site},
};

const AT_ONCE: usize = 16;

fn start(site: &Site, language: Language, slots: usize, handler: &str) -> Process {
    let script =
        if language == Language::Node { "tests/peers/app.mjs" } else { "tests/peers/app.py" };
    Process::start(
        language.app(site, &format!("--slots {slots}"), &project_file(script)).arg(handler),
    )
}

async fn slow_jobs(language: Language) {
    let site = site(Queues::Quorum).await;
    let worker = start(&site, language, 1000, "slow");
    site.until_consumers(QUEUE, 1000).await;
    let began = Instant::now();
    fill(&site, 1000).await;
    until("all have run", async || worker.output().lines().count() == 1000).await;
    let peaks: Vec<_> =
        worker.family().into_iter().map(|id| Process::figure_of(id, "VmHWM") / 1024).collect();
    let (seconds, sum) = (began.elapsed().as_secs_f64(), peaks.iter().sum::<u64>());
    println!(
        "  {language:?}: {seconds:.1} s and {sum} MiB, of which fedctl, its reaper and the app have {peaks:?}"
    );
}

async fn plain_rate(site: &Site, kind: &str, contender: &str) -> f64 {
    let (worker, jobs) = match contender.split_once(' ') {
        Some((language, handler)) => {
            fill(site, 15_000).await;
            let language = if language == "Node" { Language::Node } else { Language::Python };
            (start(site, language, AT_ONCE, handler), 15_000)
        }
        None => {
            let script = format!("{}_peer.py", contender.to_lowercase());
            peer(site, &script, &["publish", kind, "4000"]).ended().await.exits(0);
            (peer(site, &script, &["work", kind, &AT_ONCE.to_string()]), 4000)
        }
    };
    let rate = drain_rate(site, jobs).await;
    drop(worker);
    clear(site).await;
    rate
}

async fn tracked_rate(contender: &str) -> f64 {
    let (site, database, _server) = servers().await;
    let Some(handler) = contender.strip_prefix("Python ") else {
        let ran = peer(&site, "dbos_peer.py", &["2000", "0", &AT_ONCE.to_string()]).ended().await;
        return ran.exits(0).stdout.trim().parse().unwrap();
    };
    let enqueue = format!("federation.enqueue('{QUEUE}', to_jsonb(repeat('x', 370)))");
    database.execute(&format!("SELECT count({enqueue}) FROM generate_series(1, 10000)")).await;
    let _worker = start(&site, Language::Python, AT_ONCE, handler);
    finishing_rate(&database, "federation.jobs", "finished_at").await
}

pub async fn run(rounds: u8) {
    println!("\n1,000 jobs of 5 s on 1,000 slots, from the first publish");
    for language in [Language::Python, Language::Node] {
        slow_jobs(language).await;
    }
    let (site, mut results) = (site(Queues::Quorum).await, Results::default());
    for contender in
        interleaved(rounds, &["Python async", "Python plain", "Node async", "Dramatiq", "Celery"])
    {
        results.add(contender, plain_rate(&site, "quorum", contender).await);
    }
    results.print("Jobs a second, no-op handler, 16 at a time, quorum queue", "Python async");
    let mut results = Results::default();
    for contender in interleaved(rounds, &["Python async", "Python plain", "DBOS"]) {
        results.add(contender, tracked_rate(contender).await);
    }
    results.print("Tracked jobs a second, no-op handler, 16 at a time", "Python async");
}
