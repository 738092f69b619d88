//! Calls to a broker that stops answering end by their deadline, and name the cause.

use std::time::Duration;

use federation_sdk::{PublishError, PublishOptions, Publisher};
use federation_tests::*;

use crate::dlq_passes::{park, small};

#[tokio::test]
async fn a_connection_on_which_a_publish_missed_its_deadline_is_not_used_again() {
    let site = Site::on(Broker::shared(), Queues::Quorum, &[QUEUE, "drill.slow"]).await;
    let (through, proxy) = site.proxied();
    let config = through.config().with_publish_timeout(Duration::from_secs(3));
    let publisher = Publisher::connect(&config).await.unwrap();
    Broker::shared().suspend_queue(&site.vhost, "drill.slow");
    let to_slow = PublishOptions::new().with_queue("drill.slow");
    let missed = publisher.publish_with(&Act::Succeed, to_slow).await;
    Broker::shared().resume_queue(&site.vhost, "drill.slow");
    assert!(matches!(missed, Err(PublishError::Unconfirmed { .. })), "{missed:?}");
    publisher.publish_confirmed(&Act::Succeed).await.unwrap();
    assert_eq!(proxy.accepted(), 2);
}

/// One test, so that the commands wait out their 30 s together.
#[tokio::test]
async fn commands_end_and_name_the_silence_when_the_network_stops_under_them() {
    let site = Site::new().await;
    park(&site, QUEUE, small(500)).await;
    let (through, amqp) = site.proxied();
    let http = Proxy::to(site.node.management_port);
    let through = through.with("AMQP_MANAGEMENT_URL", &format!("http://127.0.0.1:{}", http.port));
    let watch = through.start("fedctl status --watch");
    let hasty = through.with("AMQP_PUBLISH_TIMEOUT_SEC", "3");
    let replay = hasty.start("fedctl replay-dlq drill --rate 5");
    until("both are under way", async || {
        watch.output().contains("DEAD") && site.count(QUEUE).await.0 > 0
    })
    .await;
    [&amqp, &http].iter().for_each(|proxy| proxy.set(Flow::Silent));

    let doctor = through.fedctl("doctor").await.exits(1).stderr;
    assert_has(&doctor, &format!("API at 127.0.0.1:{} did not answer within 30s", http.port));
    let silent = format!("the broker at 127.0.0.1:{} did not answer within", amqp.port);
    let replay = replay.ended().await.exits(1).stderr;
    assert!(replay.contains(&silent) && replay.contains("may be in the DLQ again"), "{replay}");
    watch.until_logged(&silent).await;
    let shown = watch.output().len();
    [&amqp, &http].iter().for_each(|proxy| proxy.set(Flow::Open));
    until("status comes back", async || watch.output().len() > shown).await;
}
