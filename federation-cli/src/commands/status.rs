use std::{
    collections::{BTreeMap, BTreeSet},
    io::IsTerminal,
    process::ExitCode,
    time::Duration,
};

use anyhow::Result;
use federation_sdk::{Config, Domain, QueueName, internal::Counter};
use serde::Serialize;

use crate::{
    definitions,
    inspect::{Load, time_to_drain},
    management::Management,
    output::{self, Form, known, tell},
};

const REFRESH: Duration = Duration::from_secs(2);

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
    ready: u32,
    running: Option<u64>,
    workers: u32,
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
        let api = Management::new(&config)?;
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
            if !self.watch {
                return Ok(ExitCode::SUCCESS);
            }
            tokio::time::sleep(REFRESH).await;
        }
    }

    async fn survey(&self, api: &Management, counter: &Counter) -> Result<Fleet> {
        let (loads, management_error) = match Load::fetch(api, Duration::from_secs(5)).await {
            Ok(loads) => (loads, None),
            Err(error) => (BTreeMap::new(), Some(format!("{error:#}"))),
        };
        let names = match &management_error {
            _ if !self.queues.is_empty() => self.queues.clone(),
            None => loads.keys().flat_map(|name| name.parse()).collect(),
            Some(_) => self.definitions.load(&api.vhost)?.work_queues(),
        };
        let mut queues = Vec::new();
        for queue in names {
            let Some((ready, workers)) = counter.count(queue.as_str()).await? else {
                anyhow::ensure!(self.queues.is_empty(), "queue {queue} does not exist");
                continue;
            };
            let load = loads.get(queue.as_str());
            let (running, rate) = (load.and_then(|load| load.running), load.and_then(Load::rate));
            let drain = time_to_drain(ready.into(), rate.filter(|_| workers > 0));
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
            let mut waiting = None;
            for tier in domain.wait_queues() {
                if let Some((ready, _)) = counter.count(&tier).await? {
                    let overdue = loads.get(&tier).and_then(|load| load.overdue).unwrap_or(0);
                    *waiting.get_or_insert(0) += u64::from(ready) + overdue;
                }
            }
            let dead = counter.count(&domain.dlq()).await?.map(|(ready, _)| ready);
            domains.push(DomainRow { domain, waiting, dead });
        }
        Ok(Fleet { queues, domains, management_error })
    }
}

impl Fleet {
    fn tables(&self) -> String {
        let queues = self.queues.iter().map(|row| {
            let drain = match (row.ready, row.workers) {
                (0, _) => "-".to_owned(),
                (_, 0) => "no worker".to_owned(),
                _ => known(
                    row.drain_seconds.map(|seconds| output::span(Duration::from_secs(seconds))),
                ),
            };
            let rate = known(row.rate.map(output::rate));
            [
                row.queue.to_string(),
                row.ready.to_string(),
                known(row.running),
                row.workers.to_string(),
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
