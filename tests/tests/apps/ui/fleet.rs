//! The overview, queues, workers and the record of activity, in the browser.

use fantoccini::key::Key;
use federation_tests::*;
use reqwest::StatusCode;
use serde_json::json;

use super::Ui;
use crate::site_with_ledger;

#[tokio::test]
async fn a_queue_is_paused_and_resumed_and_each_action_is_on_record() {
    let (site, database) = site_with_ledger(&[QUEUE]).await;
    let ui = Ui::start(&site, "").await;
    let tab = ui.browser().await;
    tab.until_shows("Nothing needs you").await;
    tab.check("overview-empty").await;
    tab.follow(QUEUE).await;

    // A refresh leaves typed text, the focus and a selection where they are.
    tab.type_into("//input[@name='reason']", "<b>moving</b> the store").await;
    tab.script("document.activeElement.setSelectionRange(3, 9)").await;
    site.publish_all(vec![Act::Succeed; 3]).await;
    tab.until_shows("drill.jobs has no worker 3 jobs are waiting").await;
    let typed = "const it = document.activeElement; return it.value.slice(it.selectionStart, it.selectionEnd)";
    assert_eq!(tab.script(typed).await, "moving");
    tab.element("//figure//*[contains(@aria-label, '3 at most')]").await;
    tab.check("queue").await;

    assert_has(&tab.act("Pause this queue").await, "Paused drill.jobs. 0 workers obeyed");
    let _worker = site.work(site.drill());
    site.until_workers(&["paused"]).await;
    ui.agrees_with(&site, "queues/drill.jobs", "status drill.jobs").await;
    ui.agrees_with(&site, "queues", "status").await;
    database.execute("UPDATE federation.pauses SET paused_at = now() - interval '3 h'").await;
    tab.visit("/").await;
    tab.until_shows("drill.jobs has been paused for 3h").await;
    tab.until_shows("by dashboard@127.0.0.1: “<b>moving</b> the store”").await;
    tab.until_shows("may have been forgotten").await;
    assert_eq!(tab.act("Resume drill.jobs").await, "Resumed drill.jobs.");
    site.journal.until(Mark::Done, 3).await;

    // A reload does not repeat that action, which would lift this pause.
    site.fedctl("pause drill.jobs --reason upkeep").await.exits(0);
    tab.refresh().await.unwrap();
    tab.until_shows("“upkeep”").await;
    tab.visit("/queues").await;
    site.fedctl("resume drill.jobs").await.exits(0);
    site.fedctl("pause --all").await.exits(0);
    tab.until_shows("Resume all queues").await;
    assert_eq!(tab.act("Resume all queues").await, "Resumed all queues.");
    tab.click("//option[@value='1h']").await;
    assert_has(&tab.act("Pause all queues").await, "Paused all queues for 1h 0m.");
    tab.check("queues").await;
    assert_eq!(ui.post("resume", json!({})).await.1, json!({"resumed": ["*"], "still_paused": []}));
    assert_eq!(ui.post("queues/drill.none/pause", json!({})).await.0, StatusCode::BAD_REQUEST);
    assert_eq!(ui.try_get("queues/drill.none").await.0, StatusCode::NOT_FOUND);

    tab.visit("/activity").await;
    tab.until_shows("Resumed all queues api@127.0.0.1").await;
    tab.until_shows("Paused queue drill.jobs “upkeep” unknown@").await;
    tab.check("activity").await;
    ui.agrees_with(&site, "activity", "activity").await;
    assert_eq!(ui.get("activity").await.as_array().unwrap().len(), 8);
    let older = "INSERT INTO federation.activity (actor, action, subject)
                 SELECT 'script', 'resume', 'drill.jobs' FROM generate_series(1, 47)";
    database.execute(older).await;
    tab.follow("Older").await;
    tab.until_shows("“<b>moving</b> the store”").await;
    tab.until_lacks("script").await;
}

#[tokio::test]
async fn a_silent_worker_an_outage_and_a_finding_each_come_with_their_next_step() {
    let (site, database) = site_with_ledger(&[QUEUE]).await;
    site.set_policy("drill.dlq", json!({"max-length": 7})).await;
    let ui = Ui::start(&site, "").await;
    let tab = ui.browser().await;
    tab.until_shows("drill.dlq: the DLQ is capped at 7 jobs").await;
    tab.follow("See the findings: drill.dlq").await;
    tab.until_shows("The DLQ is capped at 7 jobs").await;
    tab.check("doctor").await;
    assert_has(&ui.get("doctor").await["findings"].to_string(), "dlq_capped");

    tab.visit("/workers").await;
    tab.until_shows("No workers").await;
    let (cut_off, postgres) = (Proxy::to(database.port()), "FEDERATION_DATABASE_URL");
    let vanishing = site.with(postgres, &database.url_at(cut_off.port)).start("drill-worker");
    site.publish(Act::All(vec![Act::ShowProgress(2, 5), Act::AwaitFlag("go".into())])).await;
    tab.until_shows("2 of 5").await;
    ui.agrees_with(&site, "workers", "workers").await;
    let name = site.workers().await[0]["name"].as_str().unwrap().to_owned();
    tab.follow(&name).await;
    tab.until_shows("Running jobs").await;
    tab.check("worker").await;
    tab.click_on("Evict").await;
    tab.until_shows("It is alive, with 1 job running").await;
    tab.active_element().await.unwrap().send_keys(&Key::Escape).await.unwrap();
    tab.until_lacks("It is alive").await;
    let (status, refusal) = ui.post(&format!("workers/{name}/evict"), json!({})).await;
    assert_eq!(status, StatusCode::BAD_REQUEST);
    assert_has(refusal["error"].as_str().unwrap(), "still reports");

    cut_off.set(Flow::Refusing);
    tab.visit("/workers?state=silent").await;
    tab.until_shows("has not reported for").await;
    tab.check("workers").await;
    tab.visit("/").await;
    tab.click_on(&format!("Evict {name}")).await;
    tab.until_shows("It has stopped reporting, with 1 job running").await;
    tab.check("evict").await;

    // The dialog stays open while the page behind it changes.
    let _other = site.work(site.drill());
    site.publish_all(vec![Act::UnavailableUntilFlag("the OCR service".into()); 30]).await;
    tab.until_shows(
        "drill.jobs waits for a dependency that is down or refuses its calls the OCR service",
    )
    .await;
    assert_has(&tab.act("Evict 1 worker").await, "and its jobs are back in their queues");
    drop(vanishing);
    assert_eq!(ui.get("activity").await[0]["action"], "workers evict");
    ["go", "the OCR service"].into_iter().for_each(|flag| site.journal.raise(flag));
    site.journal.until(Mark::Done, 31).await;
}
