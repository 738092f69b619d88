//! What snapshots and actions promise, seen through the API.

use federation_tests::*;
use futures_util::future::join_all;
use reqwest::StatusCode;
use serde_json::{Value, json};

use super::{
    Ui,
    dead::{awaiting, park},
};
use crate::{batch_site::assert_fields, site_with_ledger};

/// Starts an action, and returns its path.
async fn start(ui: &Ui, verb: &str, order: Value) -> String {
    let (status, action) = ui.post(&format!("dead/drill/{verb}"), order).await;
    assert_eq!(status, StatusCode::OK, "{action}");
    format!("actions/{}", action["id"].as_str().unwrap())
}

async fn ended(ui: &Ui, action: &str) -> Value {
    until("the action ends", async || ui.get(action).await["phase"] == "ended").await;
    ui.get(action).await
}

#[tokio::test]
async fn an_action_covers_only_the_deaths_that_were_shown() {
    let site = Site::new().await;
    let old = park(&site, awaiting("a", 4)).await;
    let ui = Ui::start(&site, "").await;
    let mut dead = ui.get("dead/drill").await;
    let shown = dead["snapshot"].take();
    assert_eq!(
        dead["causes"],
        json!(site.fedctl("dlq groups drill --json").await.exits(0).lines())
    );
    let first = format!("dlq show drill --id {} --json", dead["jobs"][0]["id"].as_str().unwrap());
    let mut first = site.fedctl(&first).await.exits(0).json();
    first.as_object_mut().unwrap().remove("body");
    assert_eq!(dead["jobs"][0], first);

    // One job dies anew and another for the first time, and a later snapshot has both.
    site.fedctl(&format!("replay-dlq drill --id {}", old[0])).await.exits(0);
    let worker = site.work(site.drill());
    let new = site.publish(Act::RejectUntilFlag("a".into())).await;
    until("both are dead", async || site.dead(|_| ()).await.len() == 5).await;
    worker.stop().await;
    assert_eq!(ui.post("dead/drill/read", json!({})).await.1["total"], 5);

    let purge = start(&ui, "purge", json!({"snapshot": shown})).await;
    assert_fields(&ended(&ui, &purge).await, json!({"total": 3, "purged": 3}));
    let mut left = site.dead(|job| job.id()).await;
    left.sort();
    assert_eq!(left, [old[0], new]);

    let now = ui.post("dead/drill/read", json!({})).await.1["snapshot"].take();
    for (order, why) in [
        (json!({"snapshot": shown}), "look at it again"),
        (json!({}), "`snapshot` is missing"),
        (json!({"snapshot": now, "grop": "x"}), "no field `grop`"),
        (json!({"snapshot": now, "id": ""}), "`id` is empty"),
        (json!({"snapshot": now, "group": null}), "`group` is empty"),
        (json!({"snapshot": now, "batch": ""}), "`batch` is empty"),
        (json!({"snapshot": now, "rate": 0}), "the pace"),
        (json!({"snapshot": now, "payload": {}}), "is for one job"),
    ] {
        let (status, answer) = ui.post("dead/drill/replay", order).await;
        assert_eq!(status, StatusCode::BAD_REQUEST);
        assert_has(answer["error"].as_str().unwrap(), why);
    }
    let unfit = json!({"snapshot": now, "set": ["reject_until_flag.x=1"]});
    let kept = ended(&ui, &start(&ui, "replay", unfit).await).await;
    assert_fields(&kept, json!({"sent": 0, "kept": 2}));
    assert_has(kept["kept_causes"][0]["cause"].as_str().unwrap(), "is not an object");
    assert_eq!(ui.try_get("dead/absent").await.0, StatusCode::NOT_FOUND);
}

#[tokio::test]
async fn a_trial_tries_each_cause_and_passes_over_one_that_has_gone() {
    let (site, _database) = site_with_ledger(&[QUEUE]).await;
    let (jobs, _worker) =
        (federation_sdk::Jobs::new(&site.config()).unwrap(), site.work(site.drill()));
    for act in [awaiting("a", 6), awaiting("b", 8), awaiting("c", 1)].concat() {
        jobs.wait(jobs.enqueue(&act).await.unwrap()).await.unwrap();
    }
    until("all are dead", async || site.dead(|_| ()).await.len() == 15).await;
    let ui = Ui::start(&site, "").await;
    let dead = ui.get("dead/drill").await;
    let order = json!({"snapshot": dead["snapshot"], "trial": true});
    let smallest = dead["causes"][2]["group"].as_str().unwrap();
    site.fedctl(&format!("dlq purge drill --group {smallest} --yes")).await.exits(0);
    site.journal.raise("a");
    let trial = ended(&ui, &start(&ui, "replay", order).await).await;
    assert_fields(&trial, json!({"succeeded": 2, "died_again": 3, "sent": 5}));
    assert_eq!(trial["halt"]["reason"], "trial_failed");
    for action in ["dead/drill/read", "schedules/any/pause", "resume"] {
        assert_eq!(ui.post(action, json!({"for": "1h"})).await.0, StatusCode::BAD_REQUEST);
    }
}

#[tokio::test]
async fn viewers_share_a_snapshot_and_a_slow_replay_lets_the_terminal_in() {
    let site = Site::new().await;
    park(&site, awaiting("a", 200)).await;
    let ui = Ui::start(&site, "").await;
    let views = join_all([(); 10].map(|()| ui.get("dead/drill"))).await;
    assert!(views.iter().all(|view| view["snapshot"] == views[0]["snapshot"]));

    let order = json!({"snapshot": views[0]["snapshot"], "rate": 1});
    let action = start(&ui, "replay", order.clone()).await;
    assert_eq!(start(&ui, "replay", order).await, action, "a double click starts one action");
    until("a job is sent", async || ui.get(&action).await["sent"] != 0).await;
    // On a busy machine it may miss a gap between two passes, and then gives up after 30 s.
    let replay = async || site.fedctl("replay-dlq drill").await.status.success();
    until("the terminal has its turn", replay).await;
    until("no job is left", async || ui.get(&action).await["left"] == 0).await;
    assert_ne!(ui.get(&action).await["gone"], 0);
    site.until_ready(QUEUE, 200).await;
    assert!(site.dead(|_| ()).await.is_empty());
}

#[tokio::test]
async fn a_stopping_dashboard_settles_its_replay_and_records_it() {
    let (site, database) = site_with_ledger(&[QUEUE]).await;
    site.fedctl("migrate").await.exits(0);
    park(&site, awaiting("a", 150)).await;
    let ui = Ui::start(&site, "").await;
    let order = json!({"snapshot": ui.get("dead/drill").await["snapshot"], "rate": 1});
    let action = start(&ui, "replay", order).await;
    until("a job is sent", async || ui.get(&action).await["sent"] != 0).await;
    ui.process.terminate();
    ui.process.ended().await.exits(0);

    let held = async || site.count(QUEUE).await.0 + site.count("drill.dlq").await.0;
    until("each job is in one of the queues", async || held().await == 150).await;
    let left = site.fedctl("dlq purge drill --yes --json").await.exits(0).json()["purged"].take();
    let sent = 150 - left.as_u64().unwrap();
    site.until_ready(QUEUE, sent as u32).await;
    let details = sqlx::query_scalar("SELECT detail FROM federation.activity ORDER BY id");
    let details: Vec<String> = details.fetch_all(&mut database.connect().await).await.unwrap();
    let outcome = format!("replayed {sent} of 150 jobs: {sent} with no known outcome");
    assert_eq!(details, ["began with 150 jobs", &outcome, &format!("deleted {left} jobs")]);
}

#[tokio::test]
async fn a_queue_that_drops_browsed_jobs_is_left_alone() {
    let site = Site::new().await;
    park(&site, awaiting("a", 2)).await;
    let ui = Ui::start(&site, "").await;
    let order = json!({"snapshot": ui.get("dead/drill").await["snapshot"]});
    site.set_policy("drill.dlq", json!({"delivery-limit": 1000})).await;
    until("it declines to read", async || {
        let (_, answer) = ui.post("dead/drill/read", json!({})).await;
        answer.to_string().contains("leaves drill.dlq alone")
    })
    .await;
    let replay = ended(&ui, &start(&ui, "replay", order).await).await;
    assert_fields(&replay, json!({"sent": 0, "left": 2}));
    assert_has(replay["halt"]["message"].as_str().unwrap(), "`fedctl doctor` has the remedy");
    site.delete("policies/{}/test").await;
    until("it reads again", async || ui.post("dead/drill/read", json!({})).await.1["total"] == 2)
        .await;
}

#[tokio::test]
async fn hidden_payloads_and_read_only_hold_for_dead_jobs_and_job_pages() {
    let (site, _database) = site_with_ledger(&[QUEUE]).await;
    let secret = || Act::Reject("a secret".into());
    let plain = park(&site, vec![secret()]).await[0];
    let jobs = federation_sdk::Jobs::new(&site.config()).unwrap();
    let options = federation_sdk::EnqueueOptions::new().with_key("secret-key");
    let parent = Act::All(vec![Act::SetResult("secret".into()), Act::join([secret()])]);
    let parent = jobs.enqueue_with(&parent, options).await.unwrap();
    let tracked = jobs.enqueue(&secret()).await.unwrap();
    let _worker = site.work(site.drill());
    jobs.wait(parent).await.unwrap();
    until("three are dead", async || site.dead(|_| ()).await.len() == 3).await;

    let (hiding, reading) =
        (Ui::start(&site, "--hide-payloads").await, Ui::start(&site, "--read-only").await);
    let group = reading.get("dead/drill").await["causes"][0]["group"].take();
    let mut paths = vec!["dead".to_owned(), "dead/drill".to_owned()];
    paths.push(format!("dead/drill?group={}", group.as_str().unwrap()));
    paths.extend([plain, tracked, parent].map(|id| format!("jobs/{id}")));
    for path in &paths {
        for (ui, is_shown) in [(&reading, true), (&hiding, false)] {
            until(path, async || ui.get(path).await.to_string().contains("secret") == is_shown)
                .await;
            let html = ui.html(&format!("/{path}")).await;
            assert_has(&html, "drill");
            assert_eq!(html.contains("secret"), is_shown, "{path}: {html}");
            assert!(!is_shown || !html.contains("/replay") && !html.contains("/purge"), "{html}");
        }
    }
    assert!(!hiding.html(&format!("/dead/drill/replay?id={plain}")).await.contains("secret"));
    assert_eq!(reading.get("search?q=secret-key").await[0]["id"], json!(parent));
    assert_eq!(hiding.try_get("search?q=secret-key").await.0, StatusCode::FORBIDDEN);

    let edit = json!({"snapshot": hiding.get("dead/drill").await["snapshot"], "set": "a=1"});
    assert_eq!(hiding.post("dead/drill/replay", edit).await.0, StatusCode::FORBIDDEN);
    let order = json!({"snapshot": reading.get("dead/drill").await["snapshot"]});
    for action in ["dead/drill/replay", "dead/drill/purge", &format!("jobs/{parent}/cancel")] {
        assert_eq!(reading.post(action, order.clone()).await.0, StatusCode::FORBIDDEN);
    }
    assert_eq!(site.dead(|_| ()).await.len(), 3);
}
