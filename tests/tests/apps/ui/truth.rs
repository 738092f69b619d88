//! What a page says is true, and it stays so by itself.

use federation_sdk::{Batch, JobId};
use federation_tests::*;

use super::{Ui, dead::park};
use crate::batch_site::BatchSite;

const DATABASE: &str = "FEDERATION_DATABASE_URL";

#[tokio::test]
async fn pages_recover_from_an_outage_and_from_a_404() {
    let it = BatchSite::new().await;
    let _worker = it.site.start("drill-worker");
    it.site.until_workers(&["idle"]).await;
    let ((site, broker), postgres) = (it.site.proxied(), Proxy::to(it.database.port()));
    postgres.set(Flow::Refusing);
    let ui = Ui::start(&site.with(DATABASE, &it.database.url_at(postgres.port)), "").await;
    let tab = ui.browser().await;
    tab.visit("/workers").await;
    tab.click("//tbody//th/a").await;
    tab.until_shows("cannot be read while the database is away").await;
    postgres.set(Flow::Open);
    tab.until_shows("Busy slots 0 of 1").await;

    tab.visit("/batches/b").await;
    tab.until_shows("There is no batch").await;
    tab.check("not-found").await;
    it.submit([Act::Succeed], "").await;
    tab.until_shows("Done 1 of 1 job").await;

    tab.visit("/queues").await;
    tab.until_shows("drill.jobs working").await;
    broker.set(Flow::Refusing);
    it.site.fedctl("pause drill.jobs").await.exits(0);
    tab.until_shows("The broker is not answering").await;
    tab.until_shows("drill.jobs paused").await;
}

#[tokio::test]
async fn a_new_users_front_page_is_clean_and_a_notice_does_not_outlive_its_truth() {
    let it = BatchSite::new().await;
    let ui = Ui::start_with(&it.site, "--listen 127.0.0.1:0 --hide-payloads").await;
    let tab = ui.browser().await;
    tab.until_shows("All is well").await;
    it.site.fedctl("doctor").await.exits(0);

    let _worker = it.work(1);
    tab.visit("/queues/drill.jobs").await;
    tab.fill("reason", "waiting for a dependency: the scanner").await;
    assert_has(&tab.act("Pause this queue").await, "Paused drill.jobs");
    tab.until_shows("“waiting for a dependency: the scanner”").await;
    assert_has(ui.get("workers").await[0]["reason"].as_str().unwrap(), "dependency: the scanner");
    it.site.fedctl("resume drill.jobs").await.exits(0);
    tab.until_lacks("Paused drill.jobs").await;
}

#[tokio::test]
async fn deaths_are_dated_only_as_far_as_they_are_known() {
    let site = Site::new().await;
    park(&site, vec![Act::Reject("blank".into()); 3]).await;
    let ui = Ui::start(&site, "").await;
    let tab = ui.browser().await;
    tab.until_shows("3 jobs died in drill in the last day").await;
    let _worker = site.work(site.drill());
    site.publish_all(vec![Act::Reject("blank".into()); 40]).await;
    until("all are counted", async || {
        let shown = tab.shown().await;
        assert!(!shown.contains("of its"), "{shown}");
        shown.contains("43 jobs died in drill in the last day")
    })
    .await;
}

#[tokio::test]
async fn a_key_opens_its_dead_job_whose_edit_names_the_editor_and_the_old_payload() {
    let it = BatchSite::new().await;
    let _worker = it.work(1);
    for (name, act) in [("first", Act::Reject("<i>torn</i>".into())), ("second", Act::Succeed)] {
        let batch = Batch::new(&it.site.config(), name).unwrap();
        let mut manifest = batch.manifest().await.unwrap();
        manifest
            .add_with(&act, federation_sdk::PublishOptions::new().with_key("scan 7"))
            .await
            .unwrap();
        manifest.submit().await.unwrap();
        batch.wait(|_| ()).await.unwrap();
    }
    it.site.until_ready("drill.dlq", 1).await;
    let ui = Ui::start(&it.site, "").await;
    let tab = ui.browser().await;
    tab.visit("/search?q=scan+7").await;
    tab.until_shows("dead drill.jobs first").await;
    tab.until_shows("done drill.jobs second").await;
    let id = JobId::for_key(&QUEUE.parse().unwrap(), "scan 7");
    tab.visit(&format!("/jobs/{id}")).await;
    tab.follow("Edit and replay").await;
    tab.fill("payload", "\"succeed\"").await;
    tab.follow("Replay 1 job").await;
    tab.until_shows("1 succeeded").await;
    tab.visit(&format!("/jobs/{id}?batch=first")).await;
    tab.until_shows("by dashboard@127.0.0.1 The payload before { \"reject\": \"<i>torn</i>\" }")
        .await;
    tab.check("job-edited").await;
}

#[tokio::test]
async fn a_killed_worker_whose_job_another_has_done_needs_nobody() {
    let it = BatchSite::new().await;
    let mut killed = it.site.start("drill-worker");
    it.site.publish(Act::AwaitFlag("go".into())).await;
    it.site.until_workers(&["working"]).await;
    killed.kill();
    it.site.journal.raise("go");
    let _next = it.site.start("drill-worker");
    let ui = Ui::start(&it.site, "").await;
    let tab = ui.browser().await;
    tab.visit("/workers").await;
    tab.until_shows("and the broker has taken its jobs back").await;
    tab.visit("/").await;
    tab.until_shows("All is well").await;
}

#[tokio::test]
async fn workers_are_sorted_and_an_evicted_one_does_not_return_as_unknown() {
    let it = BatchSite::new().await;
    let cut_off = Proxy::to(it.database.port());
    let idle = it.site.start("drill-worker");
    it.site.until_workers(&["idle"]).await;
    idle.signal(rustix::process::Signal::STOP);
    let _busy = it.site.with(DATABASE, &it.database.url_at(cut_off.port)).start("drill-worker 1 3");
    it.site.publish_all(vec![Act::AwaitFlag("go".into()); 4]).await;
    let ui = Ui::start(&it.site, "").await;
    let tab = ui.browser().await;
    tab.visit("/workers").await;
    tab.until_shows("Silent 1").await;
    assert_has(&tab.text("//tbody/tr[1]").await, "silent");
    tab.follow("Sort by busy slots").await;
    assert_has(&tab.text("//tbody/tr[1]").await, "3 of 3");

    tab.click("//a[normalize-space()='Evict']").await;
    assert_has(&tab.act("Evict 1 worker").await, "Evicted");
    assert_has(&tab.shown().await, "All 1 Working 1");
    assert_eq!(it.site.workers().await.len(), 1);
    cut_off.set(Flow::Refusing);
    tab.until_shows("Silent 1").await;
    tab.click("//a[normalize-space()='Evict']").await;
    tab.follow("Evict 1 worker").await;
    tab.until_shows("was evicted and has connected again").await;
}
