//! Runs all of the doctor's checks.

use std::path::Path;

use anyhow::Result;
use federation_sdk::{
    Config,
    internal::{Counter, Management},
};

use super::definitions;
use crate::{
    doctor::{self, Change, ConsumerTimeouts, Finding},
    management::LiveTopology,
};

/// Compares the live broker with the definitions in `file` and the fleet's rules. Changes nothing.
pub async fn examine(config: &Config, file: Option<&Path>) -> Result<Vec<Finding>> {
    let api = Management::new(config)?;
    let defined = definitions::load(file, api.vhost())?;
    let live = LiveTopology::fetch(&api).await?;
    let mut wanted = live.complete(defined);
    doctor::keep_live_timeouts(&mut wanted, &live);

    let mut findings = doctor::hazards(&live);
    findings.extend(doctor::changes(&wanted, &live).iter().map(Change::finding));
    findings.extend(doctor::mismatches(&wanted, &live));
    findings.extend(doctor::backlogs(&live, &api, &Counter::connect(config).await?).await?);
    findings.extend(ConsumerTimeouts::fetch(&api).await?.findings(&live));
    findings.extend(doctor::alarms_and_clients(&api).await);
    Ok(findings)
}
