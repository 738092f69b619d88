//! The broker's alarms, and clients that break the fleet's rules.

use anyhow::{Result, bail};
use federation_sdk::internal::{HEARTBEAT_SEC, Management, Role, http_status};
use serde_json::Value;

use super::{Check, Finding};

/// Checks the broker's alarms and clients. A check that cannot be made is a finding too,
/// so that an empty report always means that all is well.
pub async fn alarms_and_clients(api: &Management) -> Vec<Finding> {
    let unchecked = |what: &'static str| move |error| vec![Finding::unchecked(what, &error)];
    let mut findings = alarms(api).await.unwrap_or_else(unchecked("alarms"));
    findings.extend(clients(api).await.unwrap_or_else(unchecked("clients")));
    findings
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

async fn alarms(api: &Management) -> Result<Vec<Finding>> {
    let mut findings = Vec::new();
    let nodes: Vec<Value> =
        api.get(&["nodes"], "columns=name,running,mem_alarm,disk_free_alarm").await?;
    if nodes.iter().any(|node| node["running"] != false && !node["mem_alarm"].is_boolean()) {
        findings.extend(alarm_without_statistics(api).await?);
    }
    for node in nodes {
        for (key, bad, fault, remedy) in [
            (
                "mem_alarm",
                true,
                "a memory alarm blocks every publisher",
                "let workers drain the queues, or give the node more memory",
            ),
            (
                "disk_free_alarm",
                true,
                "a disk alarm blocks every publisher",
                "free disk space on the node",
            ),
            (
                "running",
                false,
                "a node of the cluster is down",
                "start it: quorum queues need most of their nodes",
            ),
        ] {
            if node[key] == bad {
                findings.push(Finding::new(Check::Alarm, text(&node["name"]), fault, remedy));
            }
        }
    }
    Ok(findings)
}

/// Asks the broker's health check, which needs no statistics and answers 503 during an alarm.
async fn alarm_without_statistics(api: &Management) -> Result<Option<Finding>> {
    let Err(error) = api.get::<Value>(&["health", "checks", "alarms"], "").await else {
        return Ok(None);
    };
    if http_status(&error) != Some(503) {
        bail!(error);
    }
    let fault = "a memory or disk alarm blocks every publisher";
    let remedy = "`rabbitmq-diagnostics alarms` names the node: free its memory or disk";
    Ok(Some(Finding::new(Check::Alarm, "the cluster", fault, remedy)))
}

async fn clients(api: &Management) -> Result<Vec<Finding>> {
    let consumers = match api.list::<Value>("consumers").await {
        Err(error) if http_status(&error) == Some(400) => {
            return Ok(vec![Finding::new(
                Check::Unchecked,
                "clients",
                "heartbeats, prefetch and the rates of backlogs could not be checked",
                "the management API's statistics are off: turn them on, or check these in Prometheus",
            )]);
        }
        consumers => consumers?,
    };
    let connections: Vec<Value> = api.get(&["vhosts", api.vhost(), "connections"], "").await?;
    let label = |name: &str| {
        let found = connections.iter().find(|connection| connection["name"] == name);
        match found.and_then(|it| it["client_properties"]["connection_name"].as_str()) {
            Some(given) => format!("{given} ({name})"),
            None => name.to_owned(),
        }
    };
    let mut findings = Vec::new();
    for connection in &connections {
        let fault = match connection["timeout"].as_u64() {
            Some(0) => "a client has its heartbeat off, so the job of a machine that vanishes is not given back".to_owned(),
            Some(seconds) if seconds < HEARTBEAT_SEC.into() => {
                format!("a client has a heartbeat of {seconds} s, so a long job can lose its connection and run twice")
            }
            _ => continue,
        };
        let remedy =
            "set heartbeat 600 in the client; most also need `heartbeat = 600` in rabbitmq.conf";
        findings.push(Finding::new(
            Check::Heartbeat,
            label(text(&connection["name"])),
            fault,
            remedy,
        ));
    }
    for consumer in consumers {
        let (queue, client) = (
            text(&consumer["queue"]["name"]),
            label(text(&consumer["channel_details"]["connection_name"])),
        );
        // A DLQ's reader is exempt, because it takes many jobs at once and runs none.
        if matches!(Role::of(queue), Some(Role::Dlq(_)))
            && client.contains(&format!(" reading {queue} "))
        {
            continue;
        }
        let fault = match consumer["prefetch_count"].as_u64() {
            _ if consumer["ack_required"] == false => {
                "a client consumes without acks, so its crash loses jobs".to_owned()
            }
            Some(0) => {
                "a client has no prefetch limit, so it hoards jobs that others could run".to_owned()
            }
            Some(count @ 2..) => {
                format!("a client has prefetch {count}, so it hoards jobs that others could run")
            }
            _ => continue,
        };
        let remedy = "set prefetch 1 in the client, and ack after each job";
        findings.push(Finding::new(Check::Prefetch, format!("{client} on {queue}"), fault, remedy));
    }
    Ok(findings)
}
