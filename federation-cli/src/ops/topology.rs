//! Loads definitions into the broker.

use std::path::Path;

use anyhow::{Context, Result};
use federation_sdk::{
    Config, Error,
    internal::{Management, http_status},
};
use serde_json::{Value, json};

use super::definitions;
use crate::{
    doctor::{self, Change, ConsumerTimeouts, Finding},
    management::LiveTopology,
};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    Apply,
    DryRun,
}

pub enum ApplyProgress<'a> {
    /// The file has objects of this kind, which are never applied.
    Ignored(&'a str),
    /// These classic DLQs have a TTL. The jobs in them keep their expiry after it is lifted.
    ExpiringDlqs(&'a [&'a str]),
    /// How many changes have been made, and how many there are in all.
    Changed(usize, usize),
}

pub struct Applied {
    /// The changes that were made, or would be.
    pub changes: Vec<String>,
    /// How the broker still differs from the definitions.
    pub findings: Vec<Finding>,
}

/// Adds what the broker lacks and updates its policies, then verifies. It deletes nothing.
pub async fn apply(
    config: &Config,
    file: Option<&Path>,
    mode: Mode,
    progress: impl Fn(ApplyProgress<'_>),
) -> Result<Applied> {
    let api = Management::new(config)?;
    let defined = definitions::load(file, api.vhost())?;
    for key in ["users", "permissions", "parameters"] {
        if defined.other.get(key).and_then(Value::as_array).is_some_and(|list| !list.is_empty()) {
            progress(ApplyProgress::Ignored(key));
        }
    }
    let mut live = match LiveTopology::fetch(&api).await {
        Err(error) if error.downcast_ref().and_then(http_status) == Some(404) => {
            if mode == Mode::Apply {
                let made = api.put(&["vhosts", api.vhost()], &json!({})).await;
                made.context("the vhost does not exist, and only an administrator can add it")?;
            }
            LiveTopology::default()
        }
        live => live?,
    };
    let mut wanted = live.complete(defined);
    if file.is_none() {
        doctor::keep_tuning(&mut wanted, &live);
    }
    ConsumerTimeouts::fetch(&api).await?.set_in(&mut wanted, &live);
    let changes = doctor::changes(&wanted, &live);
    if let dlqs @ [_, ..] = &doctor::expiring_classic_dlqs(&live)[..] {
        progress(ApplyProgress::ExpiringDlqs(dlqs));
    }

    let mut unmade = Vec::new();
    if mode == Mode::Apply {
        for (made, change) in (1..).zip(&changes) {
            make(change, &api).await.with_context(|| format!("cannot {change}"))?;
            progress(ApplyProgress::Changed(made, changes.len()));
        }
        live = LiveTopology::fetch(&api).await?;
        unmade = doctor::changes(&wanted, &live);
    }
    let mut findings = doctor::mismatches(&wanted, &live);
    findings.extend(unmade.iter().map(Change::finding));
    Ok(Applied { changes: changes.iter().map(Change::to_string).collect(), findings })
}

/// Makes one change, with its own request. Unlike an import, that needs no administrator,
/// and a refusal names its object.
async fn make(change: &Change<'_>, api: &Management) -> Result<(), Error> {
    let vhost = api.vhost();
    let in_vhost = |mut body: Value| {
        body["vhost"] = vhost.into();
        body
    };
    match change {
        Change::AddPolicy(it) | Change::UpdatePolicy(it) => {
            api.put(&["policies", vhost, &it.name], &in_vhost(json!(it))).await
        }
        Change::AddExchange(it) => {
            api.put(&["exchanges", vhost, &it.name], &in_vhost(json!(it))).await
        }
        Change::AddQueue(it) => api.put(&["queues", vhost, &it.name], &in_vhost(json!(it))).await,
        Change::AddBinding(it) => {
            let kind = if it.destination_type == "queue" { "q" } else { "e" };
            api.post(
                &["bindings", vhost, "e", &it.source, kind, &it.destination],
                &in_vhost(json!(it)),
            )
            .await
        }
    }
}
