//! One document pipeline on Federation and on DBOS, with the same provider and the same kills.

use std::{
    collections::HashSet,
    time::{Duration, Instant},
};

use federation_sdk::testing::TestDatabase;
use federation_tests::{
    Broker, Language, Process, Provider, Queues, Quota, Site, binary, project_file, until_within,
};
use tokio::time::sleep;

use crate::measure::{Results, interleaved, peer};

/// A call for each of 20 pages, and one for the summary, of 100 documents.
const CALLS: usize = 2100;
/// A worker is killed when the provider has taken so many calls.
const KILLS: [usize; 2] = [600, 1400];
/// The calls a second that the provider takes.
const QUOTA: u8 = 50;
const PATIENCE: Duration = Duration::from_secs(600);

#[derive(Debug, Clone, Copy)]
enum Engine {
    Federation,
    /// With the limit of its queue, in calls a second.
    Dbos(u8),
}

impl Engine {
    fn script(self) -> &'static str {
        match self {
            Self::Federation => "documents/with_federation.py",
            Self::Dbos(_) => "documents/with_dbos.py",
        }
    }

    fn rate(self) -> u8 {
        match self {
            Self::Federation => QUOTA,
            Self::Dbos(rate) => rate,
        }
    }

    /// DBOS finds a killed process's work by its id, so the next one takes the same.
    fn work(self, site: &Site, id: usize) -> Process {
        match self {
            Self::Federation => {
                let script = project_file("tests/peers").join(self.script());
                Process::start(Language::Python.app(site, "", &script).arg("work"))
            }
            Self::Dbos(_) => peer(site, self.script(), &["work", &id.to_string()]),
        }
    }

    fn lines_of_code(self) -> usize {
        let text =
            std::fs::read_to_string(project_file("tests/peers").join(self.script())).unwrap();
        text.lines().filter(|line| !line.is_empty() && !line.starts_with('"')).count()
    }
}

struct Figures {
    seconds: f64,
    extra_calls: usize,
    refusals: usize,
}

async fn measure(engine: Engine, kills: &[usize]) -> Figures {
    let (server, provider) = (TestDatabase::start().unwrap(), Provider::start());
    provider.set(Quota::Window(QUOTA.into(), Duration::from_secs(1)), Duration::from_millis(500));
    let site = Site::on(Broker::shared(), Queues::Quorum, &["docs.split", "docs.read", "docs.sum"])
        .await
        .with("FEDERATION_DATABASE_URL", &server.url())
        .with("FEDERATION_FEDCTL", &binary("fedctl").to_string_lossy())
        .with("PYTHONPATH", &project_file("federation-python/src").to_string_lossy())
        .with("CALLS_A_SECOND", &engine.rate().to_string())
        .with("PROVIDER_PORT", &provider.call("").port.to_string());
    site.fedctl(&format!("limit set llm --calls {}/1s", engine.rate())).await.exits(0);
    let mut workers = Vec::new();
    for id in 0..2 {
        workers.push(engine.work(&site, id));
        sleep(Duration::from_secs(4)).await;
    }

    let began = Instant::now();
    let mut submitter = peer(&site, engine.script(), &["submit"]);
    for (id, calls) in kills.iter().enumerate() {
        until_within(PATIENCE, "a kill is due", async || provider.bill().len() >= *calls).await;
        workers[id].kill();
        workers[id] = engine.work(&site, id);
    }
    until_within(PATIENCE, "all are summed up", async || submitter.has_ended()).await;
    let (seconds, bill) = (began.elapsed().as_secs_f64(), provider.steps());
    assert_eq!(submitter.ended().await.exits(0).stdout.trim(), "100");
    assert_eq!(bill.iter().collect::<HashSet<_>>().len(), CALLS);
    Figures { seconds, extra_calls: bill.len() - CALLS, refusals: provider.refusals() }
}

pub async fn against_dbos(rounds: u8) {
    // DBOS limits the starts of workflows and not their retries, so it is also tried with a margin.
    let engines = [Engine::Federation, Engine::Dbos(QUOTA), Engine::Dbos(QUOTA - 5)];
    println!("\nLines of code: {:?}", engines.map(|it| (it, it.lines_of_code())));
    // With no kills the quota sets the pace, so one round is enough.
    for (kills, rounds) in [(&KILLS[..0], 1), (&KILLS, rounds)] {
        let [mut seconds, mut extra_calls, mut refusals] = <[Results; 3]>::default();
        for engine in interleaved(rounds, &engines) {
            let (name, figures) = (format!("{engine:?}"), measure(engine, kills).await);
            seconds.add(&name, figures.seconds);
            extra_calls.add(&name, figures.extra_calls as f64);
            refusals.add(&name, figures.refusals as f64);
        }
        seconds
            .print(&format!("Seconds for {CALLS} calls, with {} kills", kills.len()), "Federation");
        extra_calls.print("Calls that were paid for twice", "Federation");
        refusals.print("Answers of 429", "Federation");
    }
}
