//! Runs all of the doctor's checks.

use std::{path::Path, time::Duration};

use anyhow::Result;
use federation_sdk::{
    Config,
    internal::{Counter, Definitions, FleetRecords, Management, open_transactions},
};
use serde::Serialize;

use super::{
    batches,
    concerns::{self, Concern},
    conditions, definitions, schedules, status,
};
use crate::{
    doctor::{self, Change, ConsumerTimeouts, Finding},
    management::{Client, LiveTopology},
};

const DATABASE_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Serialize)]
pub struct Report<'a> {
    pub findings: &'a [Finding],
    /// How many of them are more than a note.
    pub problems: usize,
}

impl<'a> Report<'a> {
    pub fn of(findings: &'a [Finding]) -> Self {
        Self { findings, problems: findings.iter().filter(|it| it.is_problem()).count() }
    }
}

/// What keeps pending work from moving, and all that [`examine_servers`] finds. Changes nothing.
pub async fn examine(config: &Config, file: Option<&Path>) -> Result<Vec<Finding>> {
    let mut findings = examine_servers(config, file).await?;
    let fleet = status::Monitor::connect(config).await?.read(&[], file).await?;
    let batches = batches::of_concern(config, &fleet).await.unwrap_or_else(|error| {
        findings.push(Finding::unchecked("batches", &error));
        Vec::new()
    });
    findings.extend(concerns::of_work(Some(&fleet), &batches).iter().filter_map(Concern::finding));
    Ok(findings)
}

/// Compares the live broker with the definitions in `file` and the fleet's rules.
pub async fn examine_servers(config: &Config, file: Option<&Path>) -> Result<Vec<Finding>> {
    let api = Management::new(config)?;
    // The built-in definitions have the examples' queues, which a user's own broker need not.
    let defined = match file {
        Some(_) => definitions::load(file, api.vhost())?,
        None => Definitions::without_queues(),
    };
    let live = LiveTopology::fetch(&api).await?;
    let mut wanted = live.complete(defined);
    if file.is_none() {
        doctor::keep_tuning(&mut wanted, &live);
    }
    doctor::keep_live_timeouts(&mut wanted, &live);

    let mut findings = doctor::hazards(&live);
    findings.extend(doctor::changes(&wanted, &live).iter().map(Change::finding));
    findings.extend(doctor::mismatches(&wanted, &live));
    let recorded = match FleetRecords::optional(config)? {
        Some(records) => {
            let (recorded, schedules) = tokio::join!(
                conditions::recorded(&records, DATABASE_TIMEOUT),
                schedules::list(config)
            );
            if recorded.is_ok() {
                findings.extend(
                    open_transactions(&records).await?.iter().map(doctor::long_transaction),
                );
            }
            match schedules {
                Ok(all) => findings.extend(all.iter().filter_map(doctor::stalled_schedule)),
                Err(error) if recorded.is_ok() => {
                    findings.push(Finding::unchecked("schedules", &error))
                }
                // One finding is enough for a database that is down.
                Err(_) => {}
            }
            recorded
        }
        None => Ok(<_>::default()),
    };
    let recorded = recorded.unwrap_or_else(|error| {
        findings.push(Finding::unchecked("workers, pauses and the ledger", &error));
        <_>::default()
    });
    // `alarms_and_clients` reports it if the clients cannot be listed.
    let (counter, clients) = (Counter::connect(config).await?, Client::fetch_all(&api).await.ok());
    findings.extend(doctor::backlogs(&live, &api, &counter, &recorded).await?);
    findings.extend(doctor::silent_workers(&recorded.fleet, clients.as_deref()));
    findings.extend(ConsumerTimeouts::fetch(&api).await?.findings(&live));
    findings.extend(doctor::alarms_and_clients(&api).await);
    Ok(findings)
}
