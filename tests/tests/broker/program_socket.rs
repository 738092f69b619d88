//! What a program can ask of its worker: `fedctl emit`, and the socket beneath it.

use std::{
    fs,
    path::Path,
    time::{Duration, Instant},
};

use federation_sdk::{Envelope, JobId};
use federation_tests::*;
use lapin::{
    BasicProperties,
    types::{AMQPValue, FieldTable},
};
use serde_json::json;

use crate::{
    envelope,
    full_queues::fill,
    programs::{lines, until_lines, work},
};

pub const NEXT: &str = "drill.next";

/// A site with a queue for follow-ups, whose programs find `fedctl` in `$FEDCTL`.
pub async fn two_stage_site() -> Site {
    let site = Site::on(Broker::shared(), Queues::Quorum, &[QUEUE, NEXT]).await;
    site.with("FEDCTL", binary("fedctl").to_str().unwrap())
}

pub async fn publish_texts(site: &Site, payloads: &[&str]) {
    site.inject(QUEUE, payloads.iter().map(|payload| (envelope(payload).1, <_>::default()))).await;
}

#[tokio::test]
async fn a_scripts_follow_up_has_its_key_its_parent_its_trace_and_every_digit() {
    let site = two_stage_site().await;
    let ((parent, body), trace_id) = (envelope(0), "1".repeat(32));
    let mut headers = FieldTable::default();
    let trace = format!("00-{trace_id}-{}-01", "2".repeat(16));
    headers.insert("traceparent".into(), AMQPValue::LongString(trace.into()));
    site.inject(QUEUE, [(body, BasicProperties::default().with_headers(headers))]).await;
    site.write("pages.jsonl", "{\"page\": \"a\", \"n\": 1.000000000000000000010}");
    let script = "$FEDCTL emit publish drill.next pages.jsonl --key page > said
        seq 100 | $FEDCTL emit publish drill.next >> said
        : | $FEDCTL emit publish drill.next >> said
        $FEDCTL emit checkpoint -1 2>> said
        echo 1 | $FEDCTL publish drill.next >> said 2>&1";
    let _worker = Process::start(&mut work(&site, "", script));
    let said = until_lines(&site, "said", 5).await;
    assert_eq!(
        said[..3],
        ["Confirmed 1 follow-up.", "Confirmed 100 follow-ups.", "Confirmed 0 follow-ups."]
    );
    assert_has(&said[3], "the checkpoint is not kept");
    assert_eq!(said[4], "Confirmed 1 job.", "outside a batch there is nothing to warn of");
    site.until_ready(NEXT, 102).await;

    let message = site.peek(NEXT).await;
    let follow_up = Envelope::decode(&message.data).unwrap();
    assert_eq!(follow_up.payload_json(), r#"{"page":"a","n":1.000000000000000000010}"#);
    assert_eq!(follow_up.id(), JobId::for_key(&NEXT.parse().unwrap(), "a"));
    assert_eq!(follow_up.parent_id(), Some(parent));
    let headers = message.properties.headers().clone().unwrap();
    assert_has(&headers.inner()["traceparent"].as_long_string().unwrap().to_string(), &trace_id);
}

#[tokio::test]
async fn emit_exits_with_the_status_that_gives_its_job_the_right_verdict() {
    let site = two_stage_site().await;
    assert_has(&site.fedctl("emit checkpoint").await.exits(1).stderr, "not inside a job");
    site.publish(Act::Succeed).await;
    let script = r#"
        echo 1 | $FEDCTL emit publish drill.missing; echo $? >> statuses
        $FEDCTL emit checkpoint "\"$(seq -s, 15000)\""; echo $? >> statuses
        printf '{}\n{' | $FEDCTL emit publish drill.next; echo $? >> statuses
        $FEDCTL emit checkpoint '{'; echo $? >> statuses"#;
    let _worker = Process::start(&mut work(&site, "", script));
    assert_eq!(until_lines(&site, "statuses", 4).await, ["69", "65", "1", "2"]);
    assert_eq!(site.count(NEXT).await.0, 0);
}

#[tokio::test]
async fn a_programs_timeout_stands_still_only_while_its_follow_up_waits() {
    let site = two_stage_site().await;
    fill(&site, NEXT).await;
    site.publish(Act::Succeed).await;
    let script = "echo 1 | $FEDCTL emit publish drill.next && echo sent >&2 && sleep 600";
    let worker = Process::start(&mut work(&site, "--timeout 3s --max-attempts 1", script));
    worker.until_logged("the job is waiting").await;
    let since = Instant::now();
    until("the timeout has passed", async || since.elapsed() > Duration::from_secs(3)).await;
    assert_eq!(site.count("drill.dlq").await.0, 0);
    site.delete("queues/{}/drill.next/contents").await;
    site.until_ready("drill.dlq", 1).await;
    assert_eq!(site.dead(|job| job.error().to_owned()).await, ["timed out after 3s: sent"]);
}

#[tokio::test]
async fn nonsense_fails_its_job_with_a_cause_and_the_worker_goes_on() {
    let site = two_stage_site().await;
    let publish =
        |queue| json!({"v": 1, "op": "publish", "queue": queue, "payload": 1}).to_string();
    let cases = [
        ("hello\n", "not a JSON object"),
        (r#"{"v": 1, "op": "pub"#, "not a JSON object"),
        (r#"{"v": 2, "op": "job"}"#, "version 2 is not supported"),
        (r#"{"v": 1, "op": "next"}"#, "--persistent"),
        ("flood", "over the limit of 9 MiB"),
        (&publish("drill.missing"), "did not wait for a request that failed"),
    ];
    publish_texts(&site, &cases.map(|(text, _)| text)).await;
    publish_texts(&site, &[&format!("{0}\r\n\n{0}\n", publish(NEXT))]).await;
    let mut command = site.command("fedctl work drill.jobs --max-attempts 1 -- /usr/bin/python3");
    let worker = Process::start(command.arg(project_file("tests/programs/send.py")));
    site.until_ready(NEXT, 2).await;
    worker.terminate();
    worker.ended().await.exits(0);
    let causes = site.dead(|job| job.error().to_owned()).await;
    assert_eq!(causes.len(), cases.len());
    causes.iter().zip(cases).for_each(|(cause, (_, expected))| assert_has(cause, expected));
}

#[tokio::test]
async fn each_slot_has_a_private_socket_that_goes_with_its_job_whatever_tmpdir_is() {
    for name in ["t".to_owned(), "long".repeat(30)] {
        let site = two_stage_site().await;
        fs::create_dir(site.path(&name)).unwrap();
        let site = site.with("TMPDIR", site.path(&name).to_str().unwrap());
        site.publish_all(vec![Act::Succeed; 3]).await;
        let script = r#"stat -c %a "$FED_SOCKET" "${FED_SOCKET%/*}" >> modes
            $FEDCTL emit checkpoint && echo "$FED_SOCKET" >> sockets
            until [ -e go ]; do sleep 0.02; done"#;
        let _worker = Process::start(&mut work(&site, "--slots 3", script));
        let sockets = until_lines(&site, "sockets", 3).await;
        assert!(sockets[0] != sockets[1] && sockets[1] != sockets[2]);
        assert_eq!(lines(&site, "modes"), ["600", "700"].repeat(3));

        site.write("go", "");
        let is_gone = |socket: &String| !Path::new(socket).parent().unwrap().exists();
        until("the folders are gone", async || sockets.iter().all(is_gone)).await;
        let late = site.with("FED_SOCKET", &sockets[0]).fedctl("emit checkpoint 1").await;
        assert_has(&late.exits(1).stderr, "the job may have ended");
    }
}

#[tokio::test]
async fn a_worker_removes_the_socket_of_a_killed_worker_and_spares_a_live_ones() {
    let site = two_stage_site().await;
    site.publish_all(vec![Act::Succeed; 3]).await;
    let start = || Process::start(&mut work(&site, "", "echo $FED_SOCKET >> sockets; sleep 600"));
    let mut killed = start();
    until_lines(&site, "sockets", 1).await;
    let _live = start();
    until_lines(&site, "sockets", 2).await;
    killed.kill();
    let _next = start();
    let sockets = until_lines(&site, "sockets", 3).await;
    let exist: Vec<_> = sockets.iter().map(|it| Path::new(it).parent().unwrap().exists()).collect();
    assert_eq!(exist, [false, true, true]);
}
