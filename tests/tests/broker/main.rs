//! The SDK and `fedctl` against a real broker. CI runs these on RabbitMQ 3.10 and 4.2.
#![allow(clippy::unwrap_used)]

mod closed_pipes;
mod connections;
mod dead_letters;
mod deadlines;
mod dlq_passes;
mod effective_settings;
mod env_file;
mod eviction;
mod fleet_commands;
mod foreign;
mod full_queues;
mod heartbeats;
mod loading;
mod logging;
mod managed_broker;
mod outcomes;
mod persistent_programs;
mod priority;
mod program_socket;
mod programs;
mod shutdown;
mod slots;
mod upgrade;
mod waits;

use federation_sdk::JobId;
use federation_tests::chaos;
use serde_json::json;

/// An envelope as another producer would write it.
fn envelope(payload: impl serde::Serialize) -> (JobId, Vec<u8>) {
    let id = uuid::Uuid::new_v4().to_string();
    let body = json!({"v": 1, "id": id, "queue": "drill.jobs", "created_at": "2026-12-25T17:00:00Z", "payload": payload});
    (id.parse().unwrap(), body.to_string().into_bytes())
}

#[tokio::test]
async fn a_short_chaos_run_loses_nothing() {
    let workload = chaos::Workload::Plain;
    let audit =
        chaos::run(chaos::Plan { seed: 1, jobs: 1500, nodes: 1, workload, only: Vec::new() }).await;
    assert!(audit.passes() && audit.done + audit.dead == 1500 && audit.dead > 0, "{audit}");
}
