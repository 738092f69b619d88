//! A batch that says "done" ran every follow-up, and a last step saw all that it waits for.

use federation_tests::*;
use serde_json::json;
use sqlx::Executor;

use crate::{
    batch_site::assert_fields,
    shell_site::{LAST, PAGES, ShellSite},
};

#[tokio::test]
async fn one_key_on_two_parents_different_payloads_is_an_error_unless_the_first_is_to_be_kept() {
    for (flag, code, dead) in [("", 1, 2), ("--keep-first", 0, 0)] {
        let it = ShellSite::new().await;
        it.submit(1..=3, "").await;
        let split = format!(
            r#"printf '{{"of": %s, "page": %s}}\n' $job 1 $job 2 | fedctl emit publish {PAGES} --key page {flag}"#
        );
        let _workers = [it.work(&format!("{QUEUE} --max-attempts 1"), &split), it.work(PAGES, "")];
        let status = it.wait(code).await;
        assert_eq!((&status["dead"], it.ran(PAGES).len()), (&json!(dead), 2));
        if dead > 0 {
            assert_has(&status["causes"][0]["sample"]["error"].to_string(), "another payload");
        }
    }
}

#[tokio::test]
async fn a_job_that_runs_again_adds_no_follow_up_twice_and_equal_ones_are_all_kept() {
    let it = ShellSite::new().await;
    it.submit([0], "").await;
    let split = format!(
        r#"printf '1\n1\n2\n' | fedctl emit publish {PAGES} --format jsonl; [ "$FED_ATTEMPT" = 2 ]"#
    );
    let _workers = [it.work(&format!("{QUEUE} --backoff 10ms"), &split), it.work(PAGES, "")];
    it.wait(0).await;
    assert_eq!((it.ran(QUEUE).len(), it.ran(PAGES).len()), (2, 3));
}

#[tokio::test]
async fn equal_follow_ups_on_either_side_of_a_checkpoint_are_two() {
    let it = ShellSite::new().await;
    it.submit([0], "").await;
    let split = format!(
        r#"saved=$(fedctl emit checkpoint); echo '{{}}' | fedctl emit publish {PAGES}
           [ -n "$saved" ] || {{ fedctl emit checkpoint 1; exit 1; }}"#
    );
    let _workers = [it.work(&format!("{QUEUE} --backoff 10ms"), &split), it.work(PAGES, "")];
    assert_eq!(it.wait(0).await["done"], 3);
}

#[tokio::test]
async fn the_join_of_the_successful_run_stands_after_an_empty_one() {
    for in_batch in [true, false] {
        let it = ShellSite::new().await;
        if in_batch {
            it.submit([0], "").await;
        } else {
            it.site.publish(Act::Succeed).await;
        }
        let split = format!(
            r#"seq $((3 * (FED_ATTEMPT - 1))) | fedctl emit publish {PAGES} --format jsonl --then {LAST}; [ "$FED_ATTEMPT" = 2 ]"#
        );
        let last = it.work(LAST, "fedctl emit children > children");
        let _workers =
            [it.work(&format!("{QUEUE} --backoff 1s"), &split), it.work(PAGES, ""), last];
        it.until_count(&format!("queue = '{LAST}' AND state = 'done'"), 1).await;
        assert_eq!((it.ran(PAGES).len(), it.lines("children").len()), (3, 3));
    }
}

#[tokio::test]
async fn a_retry_keeps_the_equal_children_cancels_the_rest_and_adds_the_new() {
    let it = ShellSite::new().await;
    it.submit([0], &format!("--then {LAST}")).await;
    let split = format!(
        r#"if [ "$FED_ATTEMPT" = 1 ]; then pages='1 2 3'; else pages='4 3 2'; fi
           printf '%s\n' $pages | fedctl emit publish {PAGES} --format jsonl --then {LAST}; [ "$FED_ATTEMPT" = 2 ]"#
    );
    let _splitter = it.work(&format!("{QUEUE} --backoff 10ms"), &split);
    it.until_count("state = 'done'", 1).await;
    let last = it.work(LAST, r#"[ "$job" != 0 ] || fedctl emit children > children"#);
    let _workers = [it.work(PAGES, ""), last];
    assert_fields(
        &it.wait(0).await,
        json!({"done": 6, "cancelled": 1, "withdrawn": 1, "records": 1}),
    );
    let payload =
        |line: &String| serde_json::from_str::<serde_json::Value>(line).unwrap()["payload"].clone();
    assert_eq!(it.lines("children").iter().map(payload).collect::<Vec<_>>(), [4, 3, 2]);
    assert_eq!(it.ran(PAGES).len(), 3);
}

#[tokio::test]
async fn a_job_of_a_new_batch_does_not_resume_from_the_checkpoint_of_a_cancelled_one() {
    let it = ShellSite::new().await;
    it.submit([json!({"k": 1})], "--key k").await;
    let split = format!(
        r#"[ -z "$(fedctl emit checkpoint)" ] || exit 0
           seq 6 | fedctl emit publish {PAGES} --format jsonl; fedctl emit checkpoint 1; [ -e mended ] || exit 65"#
    );
    let _splitter = it.work(QUEUE, &split);
    it.until_count("state = 'dead'", 1).await;
    it.site.fedctl("batch cancel b --yes").await.exits(0);
    it.raise("mended");
    it.site.fedctl(&format!("batch submit again {QUEUE} jobs.jsonl --key k")).await.exits(0);
    let _reader = it.work(PAGES, "");
    assert_eq!(it.site.fedctl("batch wait again --json").await.exits(0).json()["done"], 7);
}

#[tokio::test]
async fn a_last_step_whose_batch_was_forgotten_does_not_run() {
    let it = ShellSite::new().await;
    it.submit([0], &format!("--then {LAST}")).await;
    let _worker = it.work(QUEUE, "");
    it.site.until_ready(LAST, 1).await;
    it.site.fedctl("batch forget b --yes").await.exits(0);
    it.site.write("probe.jsonl", "7");
    it.site.fedctl(&format!("publish {LAST} probe.jsonl")).await.exits(0);
    let _last = it.work(LAST, "");
    it.until_ran(LAST, 1).await;
    assert_eq!(it.ran(LAST), ["7"]);
}

#[tokio::test]
async fn every_join_that_asked_for_a_keyed_follow_up_waits_for_it() {
    let it = ShellSite::new().await;
    let shared = Act::KeyedFollowUp("shared".into(), Act::AwaitFlag("go".into()).into());
    let join = |n: u64| json!(Act::join([Act::All(vec![Act::Sleep(n), shared.clone()])]));
    it.submit([join(1), join(2)], "").await;
    let _worker = it.site.start("drill-worker 1 4");
    it.until_count("state = 'running' AND EXISTS (SELECT FROM federation.job_status WHERE state = 'done' OFFSET 3)", 1).await;
    // Whatever the children's ends released has run before this job.
    let probe = it.enqueue(r#"'{"sleep": 500}'"#).await;
    it.site.fedctl(&format!("job {probe} --wait")).await.exits(0);
    assert_fields(&it.status().await, json!({"done": 4, "pending": 3}));
    it.raise("go");
    assert_eq!(it.wait(0).await["done"], 7);
}

#[tokio::test]
async fn an_outer_step_that_runs_despite_failures_sees_a_dead_grandchild() {
    for is_inner_lenient in [false, true] {
        let it = ShellSite::new().await;
        let join = |child, despite_failures| Act::Join {
            children: vec![child],
            last_step: Act::Collect.into(),
            despite_failures,
        };
        let parent = it
            .enqueue(&format!("'{}'", json!(join(join(Act::Panic, is_inner_lenient), true))))
            .await;
        let _worker = it.site.start("drill-worker");
        let outer = format!("parent_id = '{parent}' AND result::jsonb->'failed' = '[\"dead\"]'");
        it.until_count(&outer, 1).await;
        let waited = it.site.fedctl(&format!("job {parent} --wait --json")).await.exits(0).json();
        assert_eq!(waited["result"]["failed"], json!(["dead"]));
    }
}

#[tokio::test]
async fn a_batchs_last_step_sees_every_job_however_and_whenever_that_was_added() {
    let it = ShellSite::new().await;
    it.submit([1], &format!("--then {LAST}")).await;
    let _worker = it.work(QUEUE, r#"[ "$job" != 2 ] || await go"#);
    it.site.until_ready(LAST, 1).await;
    it.submit([2], "").await;
    let _last = it.work(LAST, "fedctl emit children | grep -c '\"done\"' >> seen");
    it.site.until_ready(LAST, 0).await;
    it.raise("go");
    it.wait(0).await;
    assert_eq!(it.lines("seen"), ["2"]);

    it.enqueue("'3', batch => 'b'").await;
    it.wait(0).await;
    assert_eq!(it.lines("seen"), ["2", "3"]);
}

#[tokio::test]
async fn a_join_ends_when_its_dead_child_is_purged_and_cancelled() {
    let it = ShellSite::new().await;
    let parent = it.enqueue(&format!("'{}'", json!(Act::join([Act::Panic])))).await;
    let _worker = it.site.start("drill-worker");
    it.site.until_ready("drill.dlq", 1).await;
    let child = it.select("SELECT id FROM federation.job_status WHERE state = 'dead'").await;
    it.site.fedctl("dlq purge drill --yes").await.exits(0);
    it.site.fedctl(&format!("cancel {child}")).await;
    it.until_count("state = 'pending'", 0).await;
    assert_eq!(
        it.site.fedctl(&format!("job {parent} --wait --json")).await.exits(1).json()["state"],
        "cancelled"
    );
}

#[tokio::test]
async fn a_wait_for_a_parent_ends_at_the_dead_job_that_blocks_its_join() {
    let it = ShellSite::new().await;
    let parent = it
        .enqueue(&format!("'{}'", json!(Act::join([Act::join([Act::Reject("torn".into())])]))))
        .await;
    let _worker = it.site.start("drill-worker");
    assert_eq!(
        it.site.fedctl(&format!("job {parent} --wait --json")).await.exits(1).json()["error"],
        "torn"
    );
}

/// How many rows of `jobs` a statement reads and changes.
async fn rows_touched(it: &ShellSite, statement: &str) -> (i64, i64) {
    let mut session = it.database.connect().await;
    session.execute(sqlx::AssertSqlSafe(format!("BEGIN; {statement}"))).await.unwrap();
    let counts = "SELECT seq_tup_read + idx_tup_fetch, n_tup_upd FROM pg_stat_xact_user_tables WHERE relid = 'federation.jobs'::regclass";
    let counts = sqlx::query_as(counts).fetch_one(&mut session).await.unwrap();
    session.execute("COMMIT").await.unwrap();
    counts
}

#[tokio::test]
async fn a_cancel_reads_each_job_a_few_times_and_reaches_all_descendants_at_once() {
    let it = ShellSite::new().await;
    let ids = it
        .select(&format!(
            "SELECT array_agg(federation.enqueue('{PAGES}', '1')) FROM generate_series(1, 2000)"
        ))
        .await;
    let (read, _) =
        rows_touched(&it, &format!("SELECT federation.cancel(id) FROM unnest('{ids}'::uuid[]) id"))
            .await;
    assert!(read < 2000 * 20, "{read}");

    it.submit([0], "").await;
    let splitter = it.work(
        QUEUE,
        &format!("seq 5000 | fedctl emit publish {PAGES} --format jsonl --then {LAST}"),
    );
    it.until_count("state = 'done'", 1).await;
    drop(splitter);
    let parent = it.select("SELECT id FROM federation.job_status WHERE state = 'done'").await;
    let (read, changed) = rows_touched(&it, &format!("SELECT federation.cancel('{parent}')")).await;
    assert!(read < 5000 * 3 && changed <= 1, "{read} {changed}");
    assert_fields(&it.status().await, json!({"cancelled": 5001, "pending": 0}));
    let _reader = it.work(PAGES, "");
    it.until_count("finished_at IS NULL", 0).await;
    assert!(it.ran(PAGES).is_empty());
}

#[tokio::test]
async fn a_cancel_under_repeatable_read_misses_no_child_that_came_after_its_snapshot() {
    let it = ShellSite::new().await;
    let root = it.enqueue("'0'").await;
    let _worker = it.work(
        QUEUE,
        &format!("await go; echo 1 | fedctl emit publish {PAGES} --format jsonl; await never"),
    );
    it.until_ran(QUEUE, 1).await;
    let mut session = it.database.connect().await;
    session.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1").await.unwrap();
    it.raise("go");
    it.site.until_ready(PAGES, 1).await;
    let cancel = || sqlx::AssertSqlSafe(format!("SELECT federation.cancel('{root}'); COMMIT"));
    // If the run has renewed its lease since the snapshot, Postgres asks for a retry.
    if session.execute(cancel()).await.is_err() {
        it.database.connect().await.execute(cancel()).await.unwrap();
    }
    let _reader = it.work(PAGES, "");
    it.until_count(
        &format!("queue = '{PAGES}' AND state = 'cancelled' AND finished_at IS NOT NULL"),
        1,
    )
    .await;
    assert!(it.ran(PAGES).is_empty());
}

#[tokio::test]
async fn a_run_that_resumes_keeps_the_join_before_its_checkpoint_whether_or_not_it_asks_again() {
    for (resumed, pages, last_steps) in [("join 1", 1, 1), ("join 2", 2, 2), ("true", 1, 1)] {
        let it = ShellSite::new().await;
        it.submit([0], "").await;
        let split = format!(
            r#"join() {{ echo $1 | fedctl emit publish {PAGES} --format jsonl --then {LAST}; }}
               if [ -n "$(fedctl emit checkpoint)" ]; then {resumed}; else join 1; fedctl emit checkpoint 1; exit 1; fi"#
        );
        let _workers = [
            it.work(&format!("{QUEUE} --backoff 10ms"), &split),
            it.work(PAGES, ""),
            it.work(LAST, ""),
        ];
        assert_eq!(it.wait(0).await["cancelled"], 0);
        assert_eq!((it.ran(PAGES).len(), it.ran(LAST).len()), (pages, last_steps), "{resumed}");
    }
}

#[tokio::test]
async fn a_keyed_follow_up_of_a_withdrawn_child_runs_once_with_all_that_follows_it() {
    let it = ShellSite::new().await;
    it.submit([0], "").await;
    let split = format!(
        r#"echo $FED_ATTEMPT | fedctl emit publish {PAGES} --format jsonl --then {PAGES}; [ $FED_ATTEMPT = 2 ] || {{ await go; exit 1; }}"#
    );
    let page = format!(r#"[ $job = 0 ] || echo '{{"k":1}}' | fedctl emit publish {LAST} --key k"#);
    let keyed = format!(
        "[ $job = 9 ] || {{ echo 9 | fedctl emit publish {LAST} --format jsonl --delay 3s; touch go; }}"
    );
    let _workers = [
        it.work(&format!("{QUEUE} --backoff 10ms"), &split),
        it.work(PAGES, &page),
        it.work(LAST, &keyed),
    ];
    it.wait(0).await;
    assert_eq!(it.ran(LAST), [r#"{"k":1}"#, "9"]);
}

#[tokio::test]
async fn a_tracked_follow_up_runs_though_a_cancelled_or_dead_job_has_its_key() {
    let it = ShellSite::new().await;
    let _splitter =
        it.work(QUEUE, &format!(r#"echo '{{"k":1}}' | fedctl emit publish {PAGES} --key k"#));
    let first = it.enqueue("'1'").await;
    it.until_count("state = 'done'", 1).await;
    it.select(&format!("federation.cancel('{first}') || federation.enqueue('{QUEUE}', '2')::text"))
        .await;
    it.until_count("state = 'done'", 2).await;
    let _reader = it.work(PAGES, "[ -e mended ] || exit 65");
    it.until_count("state = 'dead'", 1).await;
    it.raise("mended");
    it.enqueue("'3'").await;
    it.until_count("state = 'done'", 4).await;
    assert_eq!(it.ran(PAGES).len(), 2);
}

#[tokio::test]
async fn an_edit_withdraws_the_join_that_the_old_payloads_checkpoint_kept() {
    let it = ShellSite::new().await;
    it.submit([json!({"k": 1, "v": "old"})], "--key k").await;
    let split = format!(
        r#"fedctl emit checkpoint >/dev/null; fedctl emit checkpoint 1
           case $job$FED_ATTEMPT in *new*1) exit 1; esac
           echo "$job" | fedctl emit publish {PAGES} --then {LAST}; fedctl emit checkpoint 2
           case $job in *old*) exit 65; esac"#
    );
    let _workers = [
        it.work(&format!("{QUEUE} --backoff 10ms"), &split),
        it.work(PAGES, ""),
        it.work(LAST, ""),
    ];
    it.wait(1).await;
    it.submit([json!({"k": 1, "v": "new"})], "--key k --update").await;
    it.wait(0).await;
    assert!(matches!(&it.ran(LAST)[..], [only] if only.contains("new")), "{:?}", it.ran(LAST));
}

#[tokio::test]
async fn a_last_step_that_has_not_started_waits_again_for_a_child_that_is_replayed() {
    let it = ShellSite::new().await;
    it.submit([0], "").await;
    let split = format!(
        "echo 1 | fedctl emit publish {PAGES} --format jsonl --then {LAST} --despite-failures"
    );
    let _workers = [it.work(QUEUE, &split), it.work(PAGES, "[ -e mended ] || exit 65; await go")];
    it.site.until_ready(LAST, 1).await;
    it.raise("mended");
    it.site.fedctl("batch finish b").await.exits(0);
    let _last = it.work(LAST, "fedctl emit children > children");
    until("it waits again", async || it.status().await["queues"][2]["joining"] == 1).await;
    it.raise("go");
    it.wait(0).await;
    assert_has(&it.lines("children")[0], "\"done\"");
}
