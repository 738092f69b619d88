//! What the benchmarks share: their job, the peers' processes and the table of results.

use std::{
    path::PathBuf,
    time::{Duration, Instant},
};

use federation_sdk::{Job, internal::Counter};
use federation_tests::{Broker, Process, QUEUE, Queues, Site, project_file};
use futures_util::{StreamExt, stream};
use serde::{Deserialize, Serialize};

/// A job that is about 0.5 kB with its envelope.
#[derive(Clone, Serialize, Deserialize)]
pub struct Filler(String);

impl Job for Filler {
    const QUEUE: &'static str = QUEUE;
}

pub fn filler() -> Filler {
    Filler("x".repeat(370))
}

pub async fn site(kind: Queues) -> Site {
    Site::on(Broker::shared(), kind, &[QUEUE]).await.with("RUST_LOG", "warn")
}

pub async fn fill(site: &Site, jobs: usize) {
    let publisher = site.publisher().await;
    publisher
        .publish_all(stream::repeat(filler()).take(jobs))
        .for_each(async |sent| _ = sent.unwrap())
        .await;
}

/// Empties the queue once its consumers have gone.
pub async fn clear(site: &Site) {
    federation_tests::until("the consumers have gone", async || site.count(QUEUE).await.1 == 0)
        .await;
    site.delete(&format!("queues/{{}}/{QUEUE}/contents")).await;
}

/// Starts a script from `tests/peers`, with the packages that `scripts/bench` installed for it.
pub fn peer(site: &Site, script: &str, arguments: &[&str]) -> Process {
    let installed = installed_peers();
    let program =
        if script.ends_with(".js") { "node".into() } else { installed.join("bin/python") };
    let mut command = site.program(program);
    command.arg(project_file("tests/peers").join(script)).args(arguments);
    command.env("NODE_PATH", installed.join("node_modules")).env("PYTHONDONTWRITEBYTECODE", "1");
    Process::start(command.env("AMQP_URL", site.full_url()).env("QUEUE", QUEUE))
}

/// Starts a program of `tests/peers/rust`, which `scripts/bench` has built.
pub fn rust_peer(site: &Site, program: &str, arguments: &[&str]) -> Process {
    let mut command = site.program(installed_peers().join("release").join(program));
    Process::start(command.args(arguments).env("AMQP_URL", site.full_url()))
}

fn installed_peers() -> PathBuf {
    std::env::var_os("BENCH_PEERS").expect("run scripts/bench").into()
}

pub async fn drain_rate(site: &Site, jobs: usize) -> f64 {
    drain_rate_of(site, QUEUE, jobs).await
}

/// Jobs a second by which the queue shrinks, as the broker counts them. It
/// leaves out the first tenth, and with it every consumer's start-up.
pub async fn drain_rate_of(site: &Site, queue: &str, jobs: usize) -> f64 {
    let counter = Counter::connect(&site.config()).await.unwrap();
    let (began, mut samples) = (Instant::now(), Vec::new());
    loop {
        tokio::time::sleep(Duration::from_millis(100)).await;
        assert!(began.elapsed() < Duration::from_secs(300), "the queue does not drain");
        match counter.count(queue).await.unwrap().unwrap().0 {
            0 => break,
            ready if ready as usize <= jobs * 9 / 10 => samples.push((Instant::now(), ready)),
            _ => {}
        }
    }
    let ((start, first), (end, last)) = (samples[0], samples[samples.len() - 1]);
    f64::from(first - last) / (end - start).as_secs_f64()
}

/// The contenders of each round. Each round starts with another, so that none is always first.
pub fn interleaved<T: Copy>(rounds: u8, contenders: &[T]) -> impl Iterator<Item = T> {
    let round = |first: u8| contenders.iter().cycle().skip(first.into()).take(contenders.len());
    (0..rounds).flat_map(round).copied()
}

/// Repeated measurements by name, in the order in which the names first appeared.
#[derive(Default)]
pub struct Results(Vec<(String, Vec<f64>)>);

impl Results {
    pub fn add(&mut self, name: &str, value: f64) {
        match self.0.iter_mut().find(|(known, _)| known == name) {
            Some((_, values)) => values.insert(values.partition_point(|it| *it < value), value),
            None => self.0.push((name.to_owned(), vec![value])),
        }
    }

    pub fn median(&self, name: &str) -> f64 {
        let (_, values) = self.0.iter().find(|(known, _)| known == name).unwrap();
        f64::midpoint(values[(values.len() - 1) / 2], values[values.len() / 2])
    }

    /// Prints each median and range, and how the median of `ours` compares.
    pub fn print(&self, title: &str, ours: &str) {
        println!("\n{title}");
        for (name, values) in &self.0 {
            let (median, range) = (
                self.median(name),
                format!("({:.0} to {:.0})", values[0], values[values.len() - 1]),
            );
            let ratio = Some(self.median(ours) / median).filter(|it| it.is_finite());
            let ratio = ratio.map(|it| format!("{ours} is {it:.2}x")).unwrap_or_default();
            println!("  {name:28} {median:8.0} {range:20} {ratio}");
        }
    }
}
