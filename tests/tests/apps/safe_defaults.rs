//! Commands and settings that must not undo or hide anything unless they are told to.

use std::process::Command;

use federation_tests::*;
use reqwest::Method;
use serde_json::json;

use crate::shell_site::{PAGES, ShellSite, work};

#[tokio::test]
async fn a_schedule_follows_the_machines_zone_files() {
    let it = ShellSite::new().await;
    it.site.write("rules", "Zone America/Vancouver -8 - PST 2026 Mar 8\n\t-7 - MST\n");
    let mut zic = Command::new("/usr/sbin/zic");
    assert!(
        zic.arg("-d")
            .arg(it.site.path("zones"))
            .arg(it.site.path("rules"))
            .status()
            .unwrap()
            .success()
    );
    let site = it.site.with("TZDIR", it.site.path("zones").to_str().unwrap());
    let mut next = site.command(
        "fedctl schedule next --count 1 --from 2027-01-05T00:00:00Z --tz America/Vancouver --cron",
    );
    let ran = Process::start(next.arg("0 9 * * *")).ended().await.exits(0);
    assert_has(&ran.stdout, "2027-01-05T09:00:00-07:00");

    let mut unclear = site.command("fedctl schedule next --cron");
    assert_has(&Process::start(unclear.arg("0 0 1 * */1")).ended().await.stderr, "crons disagree");
}

#[tokio::test]
async fn a_schedule_that_keeps_skipping_is_a_finding_and_fires_once_it_is_moved() {
    let it = ShellSite::new().await;
    let add = async |queue: &str| {
        let mut add = it.site.command(&format!("fedctl schedule add often {queue} --cron"));
        Process::start(add.arg("* * * * * *")).ended().await.exits(0)
    };
    add(QUEUE).await;
    let _relay = it.site.start(&format!("fedctl relay {QUEUE}"));
    let skips = async || it.site.fedctl("doctor").await.stdout.contains("keeps skipping");
    let is_skipping =
        async || it.site.fedctl("schedule list --json").await.json()["state"] == "skipping";
    until("it is a finding", async || skips().await && is_skipping().await).await;
    add(PAGES).await;
    let _worker = it.work(PAGES, "");
    it.until_ran(PAGES, 2).await;
}

#[tokio::test]
async fn apply_with_no_file_keeps_tuned_limits_and_mends_the_rest() {
    let site = Site::new().await;
    let path = "policies/{}/federation-quorum";
    let mut policy = site.get(path).await;
    policy["definition"]["max-length"] = 5_000_000.into();
    policy["definition"]["max-length-bytes"] = 1_000_000_000.into();
    policy["definition"].as_object_mut().unwrap().remove("message-ttl");
    let tuned = policy["definition"].clone();
    policy["definition"]["overflow"] = "drop-head".into();
    site.api(Method::PUT, path, policy).await;
    site.fedctl("topology apply").await.exits(0);
    assert_eq!(site.get(path).await["definition"], tuned);
    assert!(!site.fedctl("doctor").await.stdout.contains("differs"));
    site.apply().await;
    assert_eq!(site.get(path).await["definition"]["max-length"], 100_000);
}

#[tokio::test]
async fn resuming_all_leaves_a_queues_own_pause_unless_asked() {
    let it = ShellSite::new().await;
    it.site.fedctl(&format!("pause {PAGES}")).await.exits(0);
    it.site.fedctl("pause --all").await.exits(0);
    let resumed = it.site.fedctl("resume --all --json").await.exits(0).json();
    assert_eq!(resumed, json!({"resumed": ["*"], "still_paused": [PAGES]}));
    let resumed = it.site.fedctl("resume --all --every-pause --json").await.exits(0).json();
    assert_eq!(resumed, json!({"resumed": [PAGES], "still_paused": []}));
}

#[tokio::test]
async fn errors_that_differ_in_a_value_are_one_group_under_the_line_that_names_them() {
    let it = ShellSite::new().await;
    let fruits = ["pear", "fig", "star fruit", "plum", "lime", "date", "kiwi", "sloe"];
    it.submit(fruits.map(|it| json!(it)).into_iter().chain([json!(7), json!(null)]), "").await;
    it.site.write(
        "check.py",
        "import json, sys\ndef check(it):\n    raise ValueError(f'unknown fruit {it.strip()!r}') \
         if it else OSError('no basket')\ncheck(json.loads(sys.argv[1]))",
    );
    let _worker = it.work(&format!("{QUEUE} --max-attempts 1"), r#"python3 check.py "$job""#);
    let causes = it.wait(1).await["causes"].take();
    it.site.until_ready("drill.dlq", 10).await;
    let groups = it.site.fedctl("dlq groups drill --json").await.exits(0).lines();
    assert_eq!(groups.iter().map(|it| it["count"].clone()).collect::<Vec<_>>(), [8, 1, 1]);
    assert_eq!(causes[0]["group"], groups[0]["group"]);
    for command in ["dlq groups drill", "batch status b"] {
        let table = it.site.fedctl(command).await.stdout;
        assert!(!table.contains("Traceback"), "{table}");
        for error in ["ValueError: unknown fruit", "OSError: no basket", "AttributeError: 'int'"] {
            assert_has(&table, error);
        }
    }
}

#[tokio::test]
async fn a_job_that_comes_back_while_its_channel_is_open_is_not_run_by_another_slot() {
    // RabbitMQ 4.3 does this at a consumer timeout. Here a second copy of the job comes back.
    let site = Site::new().await;
    let (id, now) = (uuid::Uuid::new_v4(), "2026-12-25T17:00:00Z");
    let job =
        json!({"v": 1, "id": id, "queue": QUEUE, "created_at": now, "payload": 1}).to_string();
    site.inject(QUEUE, vec![(job.into_bytes(), <_>::default()); 2]).await;
    let (connection, channel) = site.foreign_client().await;
    channel.basic_get(QUEUE.into(), <_>::default()).await.unwrap().unwrap();
    let worker = work(&site, &format!("{QUEUE} --slots 2"), "await go");
    until("it runs", async || site.path(QUEUE).exists()).await;
    connection.close(200, "".into()).await.unwrap();
    let queue = format!("queues/{{}}/{QUEUE}");
    let has = async |field: &str, count: u32| site.get(&queue).await[field] == count;
    until("both slots have it", async || {
        has("messages_unacknowledged", 2).await && has("consumers", 2).await
    })
    .await;
    site.write("go", "");
    until("both are settled", async || has("messages", 0).await).await;
    assert!(!worker.log().contains("handed"), "{}", worker.log());
    let status = site.fedctl("status --json").await.json();
    assert_eq!(status["domains"][0]["waiting"], 0);
    assert_eq!(std::fs::read_to_string(site.path(QUEUE)).unwrap(), "1\n");
}

#[tokio::test]
async fn normal_jobs_keep_a_share_on_a_queue_with_strict_priorities() {
    let it = ShellSite::new().await;
    it.site.delete(&format!("queues/{{}}/{QUEUE}")).await;
    let strict =
        json!({"durable": true, "arguments": {"x-max-priority": 9, "x-queue-type": "classic"}});
    it.site.api(Method::PUT, &format!("queues/{{}}/{QUEUE}"), strict).await;
    let binding = format!("bindings/{{}}/e/federation.work/q/{QUEUE}");
    it.site.api(Method::POST, &binding, json!({"routing_key": QUEUE})).await;
    it.submit(1..=10, "--window 8").await;
    it.submit(101..=400, "--priority high").await;
    let _worker = it.work(&format!("{QUEUE} --slots 2"), "sleep 0.03");
    it.wait(0).await;
    let last_normal = it.ran(QUEUE).iter().rposition(|job| job.len() < 3).unwrap();
    assert!(last_normal < 200, "{last_normal}");
    assert!(it.ran(QUEUE)[0].len() == 3);
}
