//! `fedctl dev`, `status` and `doctor`.

use federation_sdk::{PublishOptions, internal::dev::free_port};
use federation_tests::*;
use reqwest::Method;
use serde_json::{Value, json};

const DOCTOR: &str = "doctor --file definitions.json --json";

/// Each problem, as its check and its object.
pub async fn problems(site: &Site) -> Vec<String> {
    let ran = site.fedctl(DOCTOR).await;
    let findings = ran.json()["findings"].as_array().unwrap().clone();
    let problems = findings.iter().filter(|it| it["severity"] == "problem" && it["remedy"] != "");
    let problems: Vec<_> =
        problems.map(|it| format!("{} {}", it["check"], it["object"]).replace('"', "")).collect();
    ran.exits((!problems.is_empty()).into());
    problems
}

async fn until_found(site: &Site, problem: &str) {
    until(problem, async || problems(site).await.iter().any(|found| found.starts_with(problem)))
        .await;
}

#[tokio::test]
async fn dev_up_gives_a_sound_broker_that_keeps_its_jobs_and_dev_down_leaves_nothing() {
    struct Folder(tempfile::TempDir);
    impl Folder {
        fn fedctl(&self, arguments: &str) -> std::process::Command {
            let mut command = std::process::Command::new(binary("fedctl"));
            command.args(arguments.split(' ')).current_dir(&self.0);
            for name in
                ["AMQP_URL", "AMQP_MANAGEMENT_URL", "RABBITMQ_PASSWORD", "FEDERATION_DATABASE_URL"]
            {
                command.env_remove(name);
            }
            command
        }
    }
    impl Drop for Folder {
        fn drop(&mut self) {
            self.fedctl("dev down --wipe").output().unwrap();
        }
    }
    let folder = Folder(tempfile::TempDir::with_prefix("a folder ").unwrap());
    let (env, fedctl) = (folder.0.path().join(".env"), async |arguments| {
        Process::start(&mut folder.fedctl(arguments)).ended().await
    });
    std::fs::write(&env, "AMQP_URL=amqp://production\n").unwrap();
    assert_has(&fedctl("dev up").await.exits(1).stderr, "already sets AMQP_URL");
    std::fs::write(&env, "MINE=1").unwrap();
    std::fs::write(folder.0.path().join("jobs.jsonl"), "{}\n").unwrap();

    let up = fedctl("dev up --postgres --json").await.exits(0).json();
    for command in
        ["dev up", "doctor", "batch list", "publish ocr.jobs jobs.jsonl", "dev down", "dev up"]
    {
        fedctl(command).await.exits(0);
    }
    until("the job is back", async || {
        fedctl("status ocr.jobs --json").await.json()["queues"][0]["ready"] == 1
    })
    .await;
    fedctl("dev down --wipe").await.exits(0);
    assert!(std::net::TcpStream::connect(up["amqp"].as_str().unwrap()).is_err());
    assert_eq!(std::fs::read_to_string(&env).unwrap(), "MINE=1\n");
}

#[tokio::test]
async fn status_counts_the_fleet_and_shows_what_it_cannot_know_as_unknown() {
    let site = Site::new().await;
    let later = PublishOptions::new().with_delay(std::time::Duration::from_secs(600));
    site.publisher().await.publish_with(&Act::Succeed, later).await.unwrap();
    site.publish_all([Act::Panic, Act::AwaitFlag("never".into()), Act::Succeed, Act::Succeed])
        .await;
    let _worker = site.work(site.drill());
    let figures =
        |status: Value| json!(["ready", "running", "workers"].map(|key| &status["queues"][0][key]));
    until("the figures are in", async || {
        figures(site.fedctl("status --json").await.json()) == json!([2, 1, 1])
    })
    .await;

    let blind = site.with(
        "AMQP_MANAGEMENT_URL",
        &format!("http://u:hunter2@127.0.0.1:{}", free_port().unwrap()),
    );
    let status = blind.fedctl("status --file definitions.json --json").await.exits(0).json();
    assert_eq!(status["domains"], json!([{"domain": "drill", "waiting": 1, "dead": 1}]));
    assert_eq!(figures(status), json!([2, null, 1]));
    let text = blind.fedctl("status --file definitions.json").await;
    assert!(
        text.stdout.contains("unknown") && !format!("{text:?}").contains("hunter2"),
        "{text:?}"
    );
}

#[tokio::test]
async fn doctor_names_drift_and_routes_that_lead_nowhere_and_apply_mends_them() {
    let site = Site::new().await;
    assert_eq!(problems(&site).await, [""; 0]);
    site.delete("bindings/{}/e/federation.dlx/q/drill.dlq/drill.dlq").await;
    site.delete("policies/{}/federation-dlq").await;
    let weaker = json!({"pattern": "\\.wait\\.", "priority": 10, "definition": {"max-length": 5}});
    site.api(Method::PUT, "policies/{}/federation-wait", weaker).await;
    let found = problems(&site).await;
    for problem in [
        "dead_letter_route drill.jobs",
        "dlq_expires drill.dlq",
        "dlq_capped drill.dlq",
        "dlq_delivery_limit drill.dlq",
        "wait_queue drill.wait.1s",
        "missing policy federation-dlq",
        "drift policy federation-wait",
    ] {
        assert!(found.iter().any(|it| it == problem), "{problem}: {found:?}");
    }
    assert_has(
        &site.fedctl("topology apply --file definitions.json --dry-run").await.exits(0).stdout,
        "Would make 3",
    );
    assert_eq!(problems(&site).await, found);
    site.apply().await;
    assert_eq!(problems(&site).await, [""; 0]);

    site.delete("queues/{}/drill.wait.5s").await;
    let other_ttl =
        json!({"durable": true, "arguments": {"x-queue-type": "quorum", "x-message-ttl": 7}});
    site.api(Method::PUT, "queues/{}/drill.wait.5s", other_ttl).await;
    assert_has(
        &site.fedctl("topology apply --file definitions.json").await.exits(1).stdout,
        "x-message-ttl is 7",
    );
}

#[tokio::test]
async fn doctor_names_backlogs_and_clients_that_break_the_rules() {
    let site = Site::new().await;
    site.publish_all(vec![Act::Sleep(500); 3000]).await;
    assert_eq!(problems(&site).await, ["no_worker drill.jobs"]);
    site.set_policy(QUEUE, json!({"message-ttl": 300_000})).await;
    let _worker = site.work(site.drill());
    until_found(&site, "backlog drill.jobs").await;

    let hasty = lapin::Connection::connect(&(site.full_url() + "?heartbeat=30"), <_>::default())
        .await
        .unwrap();
    let channel = hasty.create_channel().await.unwrap();
    channel.basic_qos(10, <_>::default()).await.unwrap();
    let _consumer = channel
        .basic_consume(QUEUE.into(), "".into(), <_>::default(), <_>::default())
        .await
        .unwrap();
    until_found(&site, "heartbeat").await;
    until_found(&site, "prefetch").await;
}
