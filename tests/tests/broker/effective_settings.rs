//! `fedctl doctor` judges the settings that are in effect, whatever their source.

use federation_sdk::internal::dev::{Identity, Setup};
use federation_tests::*;
use reqwest::Method;
use serde_json::{Value, json};

use crate::fleet_commands::problems;

async fn set_operator_policy(site: &Site, pattern: &str, definition: Value) {
    let policy = json!({"pattern": pattern, "apply-to": "queues", "definition": definition});
    site.api(Method::PUT, "operator-policies/{}/house", policy).await;
}

async fn report(site: &Site) -> String {
    site.fedctl("doctor --file definitions.json").await.stdout
}

#[tokio::test]
async fn doctor_finds_work_and_wait_queues_that_an_operator_policy_lets_expire() {
    let site = Site::new().await;
    set_operator_policy(&site, "jobs|wait.1h", json!({"expires": 3_600_000})).await;
    assert_eq!(problems(&site).await, ["queue_expires drill.jobs", "queue_expires drill.wait.1h"]);
    assert_has(&report(&site).await, "operator policy house");
}

#[tokio::test]
async fn doctor_finds_a_delivery_limit_that_idle_slots_can_use_up() {
    let site = Site::new().await;
    let _worker = site.start("drill-worker 1 21");
    until("all slots consume", async || site.count(QUEUE).await.1 == 21).await;
    assert_eq!(problems(&site).await, [""; 0]);
    site.set_policy(QUEUE, json!({"delivery-limit": 20})).await;
    assert_eq!(problems(&site).await, ["delivery_limit drill.jobs"]);
    assert_has(&report(&site).await, "21 slots, and a delivery limit of 20");
}

#[tokio::test]
async fn doctor_knows_whose_overflow_wins() {
    let site = Site::new().await;
    site.set_policy(QUEUE, json!({"max-length": 9, "overflow": "reject-publish-dlx"})).await;
    assert_eq!(problems(&site).await, ["drops_oldest drill.jobs"]);
    site.delete("policies/{}/test").await;
    // RabbitMQ 3.10 refuses this key in an operator policy.
    if Broker::shared().version().await >= [4, 0] {
        set_operator_policy(&site, "jobs|wait.1h", json!({"overflow": "drop-head"})).await;
        assert_eq!(problems(&site).await, ["drops_oldest drill.jobs", "wait_queue drill.wait.1h"]);
        assert_has(&report(&site).await, "operator policy house");
    }
}

#[tokio::test]
async fn doctor_sees_through_a_policy_that_quorum_queues_skip() {
    let site = Site::new().await;
    // RabbitMQ 4 has no mirroring.
    let (key, value) = match Broker::shared().version().await {
        [3, _] => ("ha-mode", "all"),
        _ => ("queue-mode", "lazy"),
    };
    let mut file: Value =
        serde_json::from_slice(&std::fs::read(site.path("definitions.json")).unwrap()).unwrap();
    assert_eq!(file["policies"][0]["name"], "federation-dlq");
    file["policies"][0]["definition"][key] = value.into();
    site.write("definitions.json", file.to_string());
    site.apply().await;
    let expected =
        ["dlq_expires drill.dlq", "dlq_capped drill.dlq", "dlq_delivery_limit drill.dlq"];
    assert_eq!(problems(&site).await, expected);
    assert_has(&report(&site).await, &format!("skip policy federation-dlq, because it has {key}"));
}

#[tokio::test]
async fn doctor_does_not_pass_an_operator_policy_whose_pattern_it_cannot_read() {
    let site = Site::new().await;
    set_operator_policy(&site, r"^(?!amq\.).*dlq", json!({"message-ttl": 60_000})).await;
    let expected = match Broker::shared().version().await {
        [3, _] => "unchecked operator policy house",
        _ => "dlq_expires drill.dlq",
    };
    assert_eq!(problems(&site).await, [expected]);
}

#[tokio::test]
async fn without_statistics_doctor_finds_an_alarm_and_says_what_it_could_not_see() {
    let conf = vec!["management.disable_stats = true".into()];
    let broker = Broker::start(Identity::new().unwrap(), Setup { conf, ..Setup::default() });
    let site = Site::on(&broker, Queues::Quorum, &[QUEUE]).await;
    broker.set_memory_alarm(true);
    until("doctor names the alarm", async || {
        let found = problems(&site).await;
        assert!(found.contains(&"unchecked clients".to_owned()), "{found:?}");
        assert_has(&report(&site).await, "statistics are off");
        found == ["alarm the cluster", "unchecked clients"]
    })
    .await;
}
