//! A job's page, and the search box.

use federation_sdk::{EnqueueOptions, JobId, JobState, Jobs, PublishOptions, Worker};
use federation_tests::*;
use reqwest::StatusCode;
use serde_json::json;

use super::{Ui, tab::Tab};
use crate::{batch_site::assert_fields, site_with_ledger};

async fn search(tab: &Tab, text: &str) {
    tab.type_into("//*[@id='search']", &format!("{text}\n")).await;
}

#[tokio::test]
async fn a_job_is_found_edited_replayed_and_cancelled() {
    let (site, database) = site_with_ledger(&[QUEUE]).await;
    let jobs = Jobs::new(&site.config()).unwrap();
    let children = [Act::SetResult(1.into()), Act::Reject("page 2 is torn".into())];
    let work =
        Act::All(vec![Act::AddCost(0.25), Act::SetResult(u64::MAX.into()), Act::join(children)]);
    let parent = jobs.enqueue_with(&work, EnqueueOptions::new().with_key("order 7")).await.unwrap();
    let _worker = Running::start(Worker::new(site.config(), site.drill()).with_slots(3));
    site.until_ready("drill.dlq", 1).await;
    jobs.wait(parent).await.unwrap();
    let child = site.dead(|job| job.id()).await[0];

    let proxy = Proxy::to(database.port());
    let ui =
        Ui::start(&site.with("FEDERATION_DATABASE_URL", &database.url_at(proxy.port)), "").await;
    let tab = ui.browser().await;
    search(&tab, "order 8").await;
    tab.until_shows("No job found").await;
    tab.check("search").await;
    search(&tab, "order 7").await;
    for text in [&format!("Job {parent}"), "18446744073709551615", "Blocked by 1 dead job"] {
        tab.until_shows(text).await;
    }
    tab.check("job-tree").await;
    let mut terminal = site.fedctl(&format!("job {parent} --json")).await.exits(0).json();
    // The children may still be ending.
    terminal.as_object_mut().unwrap().retain(|name, _| name != "children" && name != "joins");
    assert_fields(&ui.get(&format!("jobs/{parent}")).await, terminal);

    tab.follow(&child.to_string()).await;
    tab.until_shows("Why it died: rejected").await;
    tab.until_shows("All jobs with this cause").await;
    tab.check("job-dead").await;
    tab.follow("Replay").await;
    tab.until_shows("Replayed 1 job: 1 died again.").await;
    site.until_ready("drill.dlq", 1).await;
    ui.post("dead/drill/read", json!({})).await;
    tab.follow(&child.to_string()).await;
    tab.follow("Edit and replay").await;
    tab.type_into("//textarea", "{\"set_result\":\n 2").await;
    tab.follow("Replay 1 job").await;
    tab.until_shows("The payload is not valid JSON").await;
    tab.check("job-edit").await;
    tab.element("//textarea").await.send_keys("}").await.unwrap();
    tab.follow("Replay 1 job").await;
    tab.until_shows("Replayed 1 job: 1 succeeded.").await;
    tab.follow(&child.to_string()).await;
    tab.until_shows("edited").await;
    assert_eq!(jobs.get(child).await.unwrap().unwrap().result_json(), Some("2"));

    let slow = Act::All(vec![Act::ShowProgress(3, 12), Act::AwaitFlag("never".into())]);
    let running = jobs.enqueue(&slow).await.unwrap();
    search(&tab, &running.to_string()).await;
    tab.until_shows("3 of 12").await;
    tab.check("job-running").await;
    assert_has(&tab.confirm("Cancel", "Cancel 1 job").await, "Cancelled 1 job");
    assert_eq!(jobs.wait(running).await.unwrap().state, JobState::Cancelled);

    let unknown = JobId::from_bytes([7; 16]);
    tab.visit(&format!("/jobs/{unknown}")).await;
    tab.until_shows("No such job is known").await;
    assert_eq!(ui.try_get(&format!("jobs/{unknown}")).await.0, StatusCode::NOT_FOUND);
    assert_eq!(ui.try_get(&format!("jobs/{parent}?batch=other")).await.0, StatusCode::NOT_FOUND);
    assert_eq!(ui.try_get("jobs/7").await.0, StatusCode::BAD_REQUEST);

    // A plain job's key decides its id, so it is found even while Postgres is away.
    let (publisher, keyed) = (site.publisher().await, PublishOptions::new().with_key("order 9"));
    let plain = publisher.publish_with(&Act::Reject("plain".into()), keyed).await.unwrap();
    until("it is found", async || ui.get("search?q=order+9").await[0]["state"] == "dead").await;
    proxy.set(Flow::Refusing);
    search(&tab, "order 9").await;
    tab.until_shows("Postgres").await;
    tab.follow(&plain.to_string()).await;
    tab.until_shows("Why it died").await;
    tab.check("job-broken").await;
    tab.confirm("Delete", "Delete 1 job").await;
    tab.until_shows("Deleted 1 job.").await;
    assert!(site.dead(|_| ()).await.is_empty());
}
