use std::{
    collections::{BTreeMap, BTreeSet},
    io::IsTerminal,
    process::ExitCode,
    time::Duration,
};

use anyhow::Result;
use federation_sdk::{
    Config, Domain, QueueName,
    internal::{Counter, Depth},
};
use serde::Serialize;

use crate::{
    definitions,
    inspect::{Load, depth, time_to_drain},
    management::Management,
    output::{self, Form, known, tell},
};

const REFRESH: Duration = Duration::from_secs(2);
/// The live counts are worth showing without the management API, so it gets little time.
const API_TIMEOUT: Duration = Duration::from_secs(5);

/// Show the fleet at a glance
///
/// Ready jobs and workers are counted live. Running jobs and rates come from
/// the management API, which lags by up to 10 s. Without that API they are
/// unknown, and the queues are those of the definitions.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  fedctl status --watch")]
pub struct Status {
    /// Only these work queues
    queues: Vec<QueueName>,
    /// Refresh every 2 s
    #[arg(long)]
    watch: bool,
    #[command(flatten)]
    definitions: definitions::Source,
}

#[derive(Serialize)]
struct QueueRow {
    queue: QueueName,
    /// Like `workers`, unknown while the queue does not answer.
    ready: Option<u32>,
    running: Option<u64>,
    workers: Option<u32>,
    /// Jobs a second.
    rate: Option<f64>,
    drain_seconds: Option<u64>,
}

#[derive(Serialize)]
struct DomainRow {
    domain: Domain,
    waiting: Option<u64>,
    dead: Option<u32>,
}

#[derive(Serialize)]
struct Fleet {
    queues: Vec<QueueRow>,
    domains: Vec<DomainRow>,
    management_error: Option<String>,
}

impl Status {
    pub async fn run(self, form: Form) -> Result<ExitCode> {
        let config = Config::from_env()?;
        let api = Management::new(&config)?.with_timeout(API_TIMEOUT);
        let mut counter = Counter::connect(&config).await?;
        loop {
            let fleet = self.survey(&api, &counter).await;
            if self.watch && form == Form::Text && std::io::stdout().is_terminal() {
                print!("\x1b[H\x1b[2J");
            }
            match fleet {
                Ok(fleet) => {
                    form.print(&fleet, fleet.tables())?;
                    if let Some(error) = &fleet.management_error {
                        tell(format!(
                            "Some figures are unknown, and only the definitions' queues are shown: {error}"
                        ));
                    }
                }
                Err(error) if self.watch => {
                    tell(format!("error: {error:#}"));
                    counter = Counter::connect(&config).await.unwrap_or(counter);
                }
                Err(error) => return Err(error),
            }
            if !self.watch || output::is_closed() {
                return Ok(ExitCode::SUCCESS);
            }
            tokio::time::sleep(REFRESH).await;
        }
    }

    async fn survey(&self, api: &Management, counter: &Counter) -> Result<Fleet> {
        let (loads, management_error) = match Load::fetch(api).await {
            Ok(loads) => (loads, None),
            Err(error) => (BTreeMap::new(), Some(format!("{error:#}"))),
        };
        let names = match &management_error {
            _ if !self.queues.is_empty() => self.queues.clone(),
            None => loads.keys().flat_map(|name| name.parse()).collect(),
            Some(_) => self.definitions.load(&api.vhost)?.work_queues(),
        };
        let depth = async |queue: &str| depth(counter, queue, loads.get(queue)).await;
        let mut queues = Vec::new();
        for queue in names {
            let (ready, workers) = match depth(queue.as_str()).await? {
                Depth::Counted { ready, consumers } => (Some(ready), Some(consumers)),
                Depth::Unknown => (None, None),
                Depth::Missing if self.queues.is_empty() => continue,
                Depth::Missing => anyhow::bail!("queue {queue} does not exist"),
            };
            let load = loads.get(queue.as_str());
            let (running, rate) = (load.and_then(|load| load.running), load.and_then(Load::rate));
            let drain =
                ready.and_then(|it| time_to_drain(it.into(), rate.filter(|_| workers > Some(0))));
            queues.push(QueueRow {
                queue,
                ready,
                running,
                workers,
                rate,
                drain_seconds: drain.map(|it| it.as_secs()),
            });
        }
        let mut domains = Vec::new();
        for domain in queues.iter().map(|row| row.queue.domain()).collect::<BTreeSet<_>>() {
            let mut tiers = Vec::new();
            for tier in domain.wait_queues() {
                let overdue = loads.get(&tier).and_then(|load| load.overdue).unwrap_or(0);
                match depth(&tier).await? {
                    Depth::Counted { ready, .. } => tiers.push(Some(u64::from(ready) + overdue)),
                    Depth::Unknown => tiers.push(None),
                    Depth::Missing => {}
                }
            }
            let waiting = if tiers.is_empty() { None } else { tiers.into_iter().sum() };
            let dead = match depth(&domain.dlq()).await? {
                Depth::Counted { ready, .. } => Some(ready),
                Depth::Unknown | Depth::Missing => None,
            };
            domains.push(DomainRow { domain, waiting, dead });
        }
        Ok(Fleet { queues, domains, management_error })
    }
}

impl Fleet {
    fn tables(&self) -> String {
        let queues = self.queues.iter().map(|row| {
            let drain = match (row.ready, row.workers) {
                (Some(0), _) => "-".to_owned(),
                (_, Some(0)) => "no worker".to_owned(),
                _ => known(
                    row.drain_seconds.map(|seconds| output::span(Duration::from_secs(seconds))),
                ),
            };
            let rate = known(row.rate.map(output::rate));
            [
                row.queue.to_string(),
                known(row.ready),
                known(row.running),
                known(row.workers),
                rate,
                drain,
            ]
        });
        let domains = self
            .domains
            .iter()
            .map(|row| [row.domain.to_string(), known(row.waiting), known(row.dead)]);
        format!(
            "{}\n\n{}",
            output::table(["QUEUE", "READY", "RUNNING", "WORKERS", "RATE", "DRAINS IN"], queues),
            output::table(["DOMAIN", "WAITING", "DEAD"], domains),
        )
    }
}
