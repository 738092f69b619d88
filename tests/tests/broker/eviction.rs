//! `fedctl workers evict`, which closes connections through the management API.

use federation_sdk::internal::FleetRecords;
use federation_tests::*;

const URL: &str = "FEDERATION_DATABASE_URL";

#[tokio::test]
async fn evicting_a_vanished_worker_frees_its_job_and_spares_a_live_one_of_the_same_name() {
    let database = Database::shared().await;
    let site = Site::new().await.with(URL, &database.url());
    let (through, broker) = site.proxied();
    let postgres = Proxy::to(database.port());
    let id = site.publish(Act::AwaitFlag("go".into())).await;
    let mut vanished = through.with(URL, &database.url_at(postgres.port)).start("drill-worker");
    site.journal.until(Mark::Started, 1).await;
    let live = site.start("drill-worker");
    let workers = site.until_workers(&["working", "idle"]).await;
    let name_of = |state: &str| {
        workers.iter().find(|it| it["state"] == state).unwrap()["name"].as_str().unwrap()
    };
    let evict = async |name: &str| site.fedctl(&format!("workers evict {name} --json")).await;
    assert_has(&evict(name_of("working")).await.exits(1).stderr, "still reports");
    assert_has(&evict("nobody").await.exits(1).stderr, "no worker has the name");

    broker.set(Flow::Silent);
    postgres.set(Flow::Silent);
    vanished.kill();
    site.until_workers(&["silent", "idle"]).await;
    // Two containers can have one program, host name and process id.
    let (old, name) = (name_of("working"), name_of("idle"));
    database
        .execute(&format!(
            "UPDATE federation.workers SET report = replace(report, '{old}', '{name}')"
        ))
        .await;
    assert_eq!(site.journal.count(Mark::Started), 1);
    let evicted = evict(name).await.exits(0).json();
    assert_eq!((&evicted["connections"], &evicted["jobs"]), (&1.into(), &1.into()));
    site.journal.raise("go");
    site.journal.until(Mark::Done, 1).await;
    assert_eq!(site.journal.attempts(id), [1, 1]);
    assert!(!live.log().contains("connection lost"), "{}", live.log());
    let activity = FleetRecords::required(&site.config()).unwrap().activity(None, 9).await.unwrap();
    let actions: Vec<_> = activity.iter().map(|it| (&*it.action, &*it.subject)).collect();
    assert_eq!(actions, [("workers evict", name)]);
    assert!(site.workers().await.iter().all(|worker| worker["state"] != "silent"));
}

#[tokio::test]
async fn a_worker_that_does_not_report_is_evicted_only_by_force_and_reconnects() {
    let site = Site::new().await;
    let worker = site.start("drill-worker");
    let listed = site.until_workers(&["unknown"]).await.remove(0);
    let command = format!("workers evict {}", listed["id"].as_str().unwrap());
    assert_has(&site.fedctl(&command).await.exits(1).stderr, "--force");
    assert_has(&site.fedctl(&(command + " --force")).await.exits(0).stdout, "closed 1 connection");
    worker.until_logged("reconnected").await;
}
