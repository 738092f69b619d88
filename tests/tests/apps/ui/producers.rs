//! A producer that has only HTTP.

use federation_tests::*;
use reqwest::{Method, StatusCode};
use serde_json::json;

use super::dashboard::Ui;
use crate::batch_site::BatchSite;

#[tokio::test]
async fn a_job_is_enqueued_once_for_its_key_is_signalled_and_gives_its_result() {
    let it = BatchSite::new().await;
    let (ui, _worker) = (Ui::start(&it.site, "").await, it.work(1));
    let job = json!({"queue": QUEUE, "payload": Act::wait_for("review"), "key": "order 7", "partition": "acme"});
    let (status, first) = ui.post("jobs", job.clone()).await;
    assert_eq!((status, &ui.post("jobs", job).await.1), (StatusCode::OK, &first));
    let path = format!("jobs/{}", first["id"].as_str().unwrap());
    assert_eq!(
        ui.post(&format!("{path}/signal"), json!({"name": "review", "value": "7"})).await.0,
        StatusCode::OK
    );
    until("it is done", async || ui.get(&path).await["state"] == "done").await;
    assert_eq!(ui.get(&path).await["result"], "7");
}

#[tokio::test]
async fn a_wrong_or_forbidden_enqueue_is_refused_with_its_cause() {
    let it = BatchSite::new().await;
    let ui = Ui::start(&it.site, "").await;
    for (job, fault) in [
        (json!({"queue": QUEUE}), "`payload` is missing"),
        (json!({"queue": "drill.jbos", "payload": 1}), "there is no queue"),
        (json!({"queue": QUEUE, "payload": 1, "key": ""}), "a key is 1 to"),
        (json!({"queue": QUEUE, "payload": 1, "kee": "a"}), "no field `kee`"),
        (json!({"queue": QUEUE, "payload": 1, "delay": "soon"}), "`delay` is not valid"),
    ] {
        let (status, answer) = ui.post("jobs", job).await;
        assert_eq!(status, StatusCode::BAD_REQUEST);
        assert_has(answer["error"].as_str().unwrap(), fault);
    }
    let job = json!({"queue": QUEUE, "payload": 1});
    let anonymous = ui.anonymous(Method::POST, "/api/v1/jobs").json(&job).send().await.unwrap();
    assert_eq!(anonymous.status(), StatusCode::UNAUTHORIZED);
    assert_eq!(
        Ui::start(&it.site, "--read-only").await.post("jobs", job).await.0,
        StatusCode::FORBIDDEN
    );
}
