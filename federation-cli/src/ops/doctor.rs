//! Runs all of the doctor's checks.

use std::{path::Path, time::Duration};

use anyhow::Result;
use federation_sdk::{
    Config,
    internal::{Counter, FleetRecords, Management, open_transactions},
};
use serde::Serialize;

use super::{conditions, definitions, schedules};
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

/// Compares the live broker with the definitions in `file` and the fleet's rules. Changes nothing.
pub async fn examine(config: &Config, file: Option<&Path>) -> Result<Vec<Finding>> {
    let api = Management::new(config)?;
    let defined = definitions::load(file, api.vhost())?;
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
    let known = clients.as_deref().unwrap_or_default();
    findings.extend(doctor::backlogs(&live, &api, &counter, &recorded, known).await?);
    findings.extend(doctor::silent_workers(&recorded.fleet, clients.as_deref()));
    findings.extend(ConsumerTimeouts::fetch(&api).await?.findings(&live));
    findings.extend(doctor::alarms_and_clients(&api).await);
    Ok(findings)
}
