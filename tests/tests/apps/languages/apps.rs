//! What only an app's process can suffer, and a pipeline of all three languages.

use std::{collections::HashSet, time::Duration};

use federation_sdk::{JobState, Jobs};
use federation_tests::*;
use serde_json::json;

use super::{conformance::work, in_languages};
use crate::{
    batch_site::{BatchSite, NEXT, assert_fields, follow_up},
    observability::with_collector,
    site_with_ledger,
};

in_languages!([python = Python, node = Node]:
    a_job_that_blocks_the_loop_is_named_and_costs_no_other_an_attempt,
    a_job_that_will_not_stop_loses_its_process_and_costs_no_other_an_attempt,
    an_app_that_cannot_serve_says_why,
);

async fn beside_a_block(language: Language, block_ms: u64) -> Process {
    let it = BatchSite::new().await;
    let site = it.site.with("DRILL_TIMEOUT_MS", "3000").with("DRILL_ATTEMPTS", "1");
    let (jobs, worker) = (Jobs::new(&site.config()).unwrap(), work(&site, language, 3));
    let go = || Act::AwaitFlag("go".into());
    let blocker = jobs.enqueue(&Act::All(vec![go(), Act::Block(block_ms)])).await.unwrap();
    let other = jobs.enqueue(&Act::All(vec![go(), Act::Sleep(200)])).await.unwrap();
    site.journal.until(Mark::Started, 2).await;
    site.journal.raise("go");
    assert_has(&jobs.wait(blocker).await.unwrap().error.unwrap(), "timed out after 3s");
    assert_eq!(jobs.wait(other).await.unwrap().state, JobState::Done);
    let log = worker.log();
    let named: Vec<_> = log.lines().filter(|line| line.contains("blocks the event loop")).collect();
    assert!(named.iter().any(|line| line.contains(&blocker.to_string())), "{log}");
    worker
}

async fn a_job_that_blocks_the_loop_is_named_and_costs_no_other_an_attempt(language: Language) {
    assert!(!beside_a_block(language, 5000).await.log().contains("will not stop"));
}

async fn a_job_that_will_not_stop_loses_its_process_and_costs_no_other_an_attempt(
    language: Language,
) {
    assert_has(&beside_a_block(language, 600_000).await.log(), "will not stop");
}

async fn an_app_that_cannot_serve_says_why(language: Language) {
    let site = Site::new().await;
    site.write("empty", "");
    site.write("faulty", "no_such_name()");
    let example = project_file(match language {
        Language::Node => "federation-node/examples/pipeline.js",
        _ => "federation-python/examples/pipeline.py",
    });
    for (queues, script, fault) in [
        ("", site.path("empty"), "an app must call `serve`"),
        ("", site.path("faulty"), "no_such_name"),
        ("docs.raed", example.clone(), "no handler for docs.raed, only for docs.split"),
        ("docs.read", example, "docs.read"),
    ] {
        let ran = Process::start(&mut language.app(&site, queues, &script)).ended().await.exits(1);
        assert_has(ran.stderr.split_once("error: ").unwrap().1, fault);
    }
}

#[tokio::test]
async fn three_languages_share_a_limit_a_budget_a_cache_and_a_trace() {
    const LAST: &str = "drill.last";
    let (site, _database) = site_with_ledger(&[QUEUE, NEXT, LAST]).await;
    let ((site, spans), provider) = (with_collector(site).await, Provider::start());
    provider.set(Quota::AtOnce(1), Duration::from_millis(30));
    site.fedctl("limit set llm --concurrency 1").await.exits(0);
    let shared = Call {
        cache_ms: Some(600_000),
        input: "é".into(),
        ..provider.call("shared").under("llm", 0)
    };
    let stage = |name, next| {
        let own = Call { estimate: Some(PRICE), ..provider.call(name).under("llm", 0) };
        Act::All(vec![shared.clone().into(), own.into(), next])
    };
    let record = stage(
        "python",
        follow_up(NEXT, stage("node", follow_up(LAST, stage("rust", Act::Succeed)))),
    );
    site.write("jobs.json", json!(vec![record; 6]).to_string());
    site.fedctl("batch submit b drill.jobs jobs.json --budget 0.012").await.exits(0);
    let only = |language: Language, queue, script| {
        Process::start(language.app(&site, queue, &project_file(script)).args(["4", NEXT]))
    };
    let _python = only(Language::Python, QUEUE, "federation-python/tests/drill.py");
    let _node = only(Language::Node, NEXT, "federation-node/test/drill.js");
    let _rust = site.start(&format!("drill-worker 0 1 {LAST}"));
    let status = async || site.fedctl("batch status b --json").await.json();
    until(
        "it stops",
        async || matches!(status().await, it if it["paused"] == "budget" && it["running"] == 0),
    )
    .await;
    assert_eq!(provider.bill().len(), 12);
    site.fedctl("batch resume b --budget 1").await.exits(0);
    assert_fields(
        &site.fedctl("batch wait b --json").await.exits(0).json(),
        json!({"done": 18, "cost": 0.019}),
    );
    assert_eq!(provider.refusals(), 0);

    let traces_of = |queue: &str| -> HashSet<String> {
        let spans = spans.lock().unwrap();
        let jobs = spans
            .iter()
            .filter(|it| it["name"] == "job" && it["attributes"].to_string().contains(queue));
        jobs.map(|it| it["traceId"].to_string()).collect()
    };
    until("each trace has all three stages", async || {
        let last = traces_of(LAST);
        !last.is_empty() && last.is_subset(&traces_of(NEXT)) && last.is_subset(&traces_of(QUEUE))
    })
    .await;
}
