//! The older topology, upgraded in place.

use federation_tests::*;
use reqwest::Method;
use serde_json::json;

use crate::fleet_commands::problems;

#[tokio::test]
async fn apply_upgrades_an_older_broker_and_keeps_its_jobs() {
    let site = Site::on(Broker::shared(), Queues::Older, &[QUEUE]).await;
    site.publish_all([Act::FailOnce, Act::RejectUntilFlag("mended".into())]).await;
    let found = problems(&site).await;
    assert!(
        ["dlq_expires drill.dlq", "drops_oldest drill.jobs"]
            .iter()
            .all(|it| found.contains(&it.to_string())),
        "{found:?}"
    );

    // The built-in definitions do not have this queue, and it is upgraded all the same.
    site.fedctl("topology apply").await.exits(0);
    assert_eq!(site.get("queues/{}/drill.jobs").await["type"], "classic");
    let worker = site.work(site.drill());
    worker.until(Seen::Finished, 3).await;
    site.journal.raise("mended");
    site.fedctl("replay-dlq drill").await.exits(0);
    site.journal.until(Mark::Done, 2).await;
    assert_eq!(problems(&site).await, [""; 0]);
    assert_has(&site.apply().await.stdout, "Made 0 changes");
}

#[tokio::test]
async fn a_job_that_was_dead_before_the_upgrade_keeps_its_old_expiry() {
    let site = Site::on(Broker::shared(), Queues::Older, &[QUEUE]).await;
    let short =
        json!({"pattern": ".*", "apply-to": "queues", "definition": {"message-ttl": 15_000}});
    site.api(Method::PUT, "policies/{}/ha-default", short).await;
    until("it applies", async || {
        site.get("queues/{}/drill.dlq").await["effective_policy_definition"]["message-ttl"]
            == 15_000
    })
    .await;
    site.inject("drill.dlq", [(b"before".to_vec(), <_>::default())]).await;
    assert_has(&site.apply().await.stderr, "drill.dlq");
    site.inject("drill.dlq", [(b"after".to_vec(), <_>::default())]).await;
    site.until_ready("drill.dlq", 1).await;
    assert_eq!(site.dead(|job| job.body().to_vec()).await, [b"after"]);
}
