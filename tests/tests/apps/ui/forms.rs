//! An action does only what its page showed, and a form that is refused loses nothing.

use federation_sdk::Batch;
use federation_tests::*;
use reqwest::{Method, StatusCode};
use serde_json::json;

use super::{
    Ui,
    dashboard::TOKEN,
    dead::{awaiting, park},
};
use crate::batch_site::{BatchSite, assert_fields};

#[tokio::test]
async fn at_the_limit_of_dead_jobs_the_five_run_and_the_rest_stays_paused() {
    let it = BatchSite::new().await;
    it.submit(awaiting("mended", 60), "--max-dead 8").await;
    let _worker = it.work(1);
    it.until("it has stopped", |it| it.paused.is_some() && it.held == it.pending).await;
    let dead = it.batch.status().await.unwrap().dead;
    it.site.until_ready("drill.dlq", dead as u32).await;
    it.site.journal.raise("mended");
    let ui = Ui::start(&it.site, "").await;
    let tab = ui.browser().await;
    tab.follow("Mend its dead jobs: b").await;
    tab.click("//button[.='Try five, then the rest']").await;
    tab.until_shows(&format!("Replayed {dead} jobs: {dead} succeeded")).await;
    assert_fields(
        &it.status().await,
        json!({"paused": "max_dead", "done": dead, "pending": 60 - dead}),
    );

    // A limit is set or removed without resuming.
    tab.visit("/batches/b").await;
    tab.fill("max_dead", "").await;
    tab.fill("budget", "7").await;
    assert_eq!(
        tab.act("Set limits").await,
        "Batch b stays paused, with a budget of 7 and no limit of dead jobs."
    );
    assert_fields(
        &it.status().await,
        json!({"paused": "requested", "max_dead": null, "budget": 7.0, "done": dead}),
    );
    tab.follow("Resume b").await;
    it.wait(0).await;
}

#[tokio::test]
async fn a_cancelled_batch_is_not_mended_and_a_finished_one_is_not_cancelled() {
    let it = BatchSite::new().await;
    it.submit([Act::Reject("blank".into()), Act::AwaitFlag("go".into())], "").await;
    let _worker = it.work(2);
    it.site.until_ready("drill.dlq", 1).await;
    it.batch.cancel().await.unwrap();
    let ui = Ui::start(&it.site, "").await;
    let tab = ui.browser().await;
    tab.visit("/batches/b").await;
    tab.click("//a[.='List them']").await;
    tab.until_shows("The batch is cancelled, so its jobs cannot run again").await;
    tab.until_lacks("Replay 1 job").await;
    tab.visit("/dead/drill").await;
    tab.click("//button[.='Replay 1 job']").await;
    tab.until_shows("its batch is cancelled, so it would not run").await;
    it.site.until_ready("drill.dlq", 1).await;
    assert_eq!(it.status().await["dead"], 1);

    let other = Batch::new(&it.site.config(), "c").unwrap();
    other.submit([Act::AwaitFlag("end".into())]).await.unwrap();
    tab.visit("/batches/c").await;
    tab.click_on("Cancel").await;
    tab.until_shows("Cancel batch c?").await;
    ["go", "end"].into_iter().for_each(|flag| it.site.journal.raise(flag));
    other.wait(|_| ()).await.unwrap();
    assert_has(&tab.act("Cancel 1 job").await, "has ended, so there was nothing to cancel");
    assert!(!other.status().await.unwrap().is_cancelled);
}

#[tokio::test]
async fn an_action_on_something_that_has_changed_is_refused() {
    let it = BatchSite::new().await;
    let ui = Ui::start(&it.site, "").await;
    let tab = ui.browser().await;
    tab.visit("/queues/drill.jobs").await;
    tab.fill("reason", "mine").await;
    it.site.fedctl("pause drill.jobs --reason theirs").await.exits(0);
    tab.until_shows("“theirs”").await;
    assert_has(&tab.act("Pause this queue").await, "The pause of drill.jobs has changed");
    tab.click_on("Stop refreshing").await;
    it.site.fedctl("pause drill.jobs --reason newer").await.exits(0);
    assert_has(&tab.act("Resume drill.jobs").await, "has changed");
    tab.until_shows("“newer”").await;
    it.site.fedctl("resume drill.jobs").await.exits(0);

    let batches = ["a", "b"].map(|name| Batch::new(&it.site.config(), name).unwrap());
    for batch in &batches {
        batch.submit([Act::Succeed]).await.unwrap();
        batch.pause().await.unwrap();
    }
    // A concern about the queue would come or go by itself, and move the buttons.
    let _worker = it.work(1);
    it.site.until_ready(QUEUE, 0).await;
    tab.visit("/").await;
    tab.until_shows("Batch b is paused").await;
    tab.until_lacks("drill.jobs has no worker").await;
    tab.until_lacks("drill.jobs is paused").await;
    let (x, y, width, height) =
        tab.element("//button[@aria-label='Resume a']").await.rectangle().await.unwrap();
    let middle = (x + width / 2.0, y + height / 2.0);
    tab.click_at(middle, 0).await;
    batches[0].cancel().await.unwrap();
    tab.until_lacks("Batch a is paused").await;
    tab.click_at(middle, 1).await;
    tab.until_shows("The page has changed under the pointer").await;
    assert_eq!(it.status().await["paused"], "requested");
}

#[tokio::test]
async fn a_typed_payload_outlasts_a_refusal_and_a_restart() {
    let site = Site::new().await;
    let id = park(&site, vec![Act::Reject("blank".into())]).await[0];
    let ui = Ui::start(&site, "").await;
    let tab = ui.browser().await;
    tab.visit(&format!("/jobs/{id}")).await;
    tab.follow("Edit and replay").await;
    tab.fill("payload", "   ").await;
    tab.follow("Replay 1 job").await;
    tab.until_shows("Nothing was replayed. The payload is empty").await;
    tab.fill("payload", "\"succeed\"").await;

    let ui = ui.restart(&site).await;
    tab.follow("Replay 1 job").await;
    tab.until_shows("You were signed out, so nothing was done").await;
    tab.fill("token", &ui.token).await;
    tab.follow("Sign in").await;
    until("the text is back", async || tab.value_of("payload").await == "\"succeed\"").await;
    let _worker = site.work(site.drill());
    tab.follow("Replay 1 job").await;
    site.journal.until(Mark::Done, 1).await;
}

#[tokio::test]
async fn a_session_ends_at_its_sign_out_in_every_copy_and_after_a_restart() {
    let it = BatchSite::new().await;
    let site = it.site.with("FEDERATION_UI_TOKEN", TOKEN);
    let (ui, copy) = tokio::join!(Ui::start(&site, ""), Ui::start(&site, ""));
    let tab = ui.browser().await;
    let value = tab.get_all_cookies().await.unwrap()[0].value().to_owned();
    let status = async |ui: &Ui| {
        let cookie = format!("fedctl-session-{}={value}", ui.url("").rsplit(':').next().unwrap());
        ui.anonymous(Method::GET, "/queues").header("cookie", cookie).send().await.unwrap().status()
    };
    let ui = ui.restart(&site).await;
    assert_eq!([status(&ui).await, status(&copy).await], [StatusCode::OK; 2]);
    tab.follow("Sign out").await;
    assert_eq!(status(&ui).await, StatusCode::SEE_OTHER);
    until("the copy knows", async || status(&copy).await == StatusCode::SEE_OTHER).await;
    let ui = ui.restart(&site).await;
    assert_eq!(status(&ui).await, StatusCode::SEE_OTHER);
    // With no database, nothing says whether an earlier process's session has ended.
    assert_eq!(
        status(&ui.restart(&site.with("FEDERATION_DATABASE_URL", "")).await).await,
        StatusCode::SEE_OTHER
    );
}
