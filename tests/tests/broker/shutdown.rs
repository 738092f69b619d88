//! Stopping a worker, and the programs that `fedctl work` runs.

use federation_sdk::Reason;
use federation_tests::*;

#[tokio::test]
async fn sigterm_lets_the_job_in_hand_finish_and_takes_no_other() {
    let site = Site::new().await;
    site.publish_all([Act::AwaitFlag("go".into()), Act::Succeed]).await;
    let worker = site.start("drill-worker");
    site.journal.until(Mark::Started, 1).await;
    worker.terminate();
    worker.until_logged("stopping").await;
    site.journal.raise("go");
    worker.ended().await.exits(0);
    assert_eq!((site.journal.count(Mark::Started), site.journal.count(Mark::Done)), (1, 1));
    assert_eq!(site.count(QUEUE).await.0, 1);
    assert!(!site.peek(QUEUE).await.redelivered);
}

#[tokio::test]
async fn thirty_deploys_that_hand_a_job_back_cost_it_nothing() {
    for site in Site::of_both_kinds().await {
        let id = site.publish(Act::AwaitFlag("go".into())).await;
        for deploy in 1..=30 {
            let has_grace = deploy % 2 == 0;
            let worker = site
                .with("FEDERATION_GRACE_SEC", if has_grace { "0" } else { "" })
                .start("drill-worker");
            site.journal.until(Mark::Started, deploy).await;
            worker.terminate();
            if !has_grace {
                worker.until_logged("stopping").await;
                worker.terminate();
            }
            worker.ended().await.exits(0);
        }
        site.journal.raise("go");
        let _worker = site.work(site.drill());
        site.journal.until(Mark::Done, 1).await;
        assert_eq!(site.journal.attempts(id), [1; 31]);
    }
}

fn work(site: &Site, flags: &str, script: &str) -> Process {
    Process::start(site.command(&format!("fedctl work {QUEUE} {flags} -- sh -c")).arg(script))
}

#[tokio::test]
async fn work_maps_a_programs_exit_status_to_the_outcome() {
    let site = Site::new().await;
    site.write("jobs.jsonl", "0\n65\n3\n69\n");
    site.fedctl("publish drill.jobs jobs.jsonl").await.exits(0);
    let script =
        r#"read code; echo "$FED_JOB_ID $FED_ATTEMPT $code"; echo "trouble $code" >&2; exit $code"#;
    let worker = work(&site, "--max-attempts 2 --backoff 10ms", script);
    site.until_ready("drill.dlq", 2).await;
    worker.until_logged("holding").await;
    let dead = site
        .dead(|job| {
            (job.reason(), job.error().to_owned(), format!("{} {}", job.id(), job.attempts()))
        })
        .await;
    assert_eq!((dead[0].0, &*dead[0].1), (Reason::Rejected, "trouble 65"));
    assert_eq!((dead[1].0, &*dead[1].1), (Reason::Exhausted, "trouble 3"));
    assert_has(&worker.output(), &format!("{} 3\n", dead[1].2));
    assert_eq!(
        (worker.output().matches(" 1 0\n").count(), worker.output().matches(" 2 69\n").count()),
        (1, 0)
    );
    assert_has(
        &site.fedctl("work drill.jobs -- no-such-program").await.exits(1).stderr,
        "no such program",
    );
}

#[tokio::test]
async fn no_child_outlives_a_timeout_a_grace_or_a_killed_worker() {
    for ending in ["--timeout 1s --max-attempts 1", "--grace 100ms", ""] {
        let site = Site::new().await;
        site.publish(Act::Succeed).await;
        let mut worker = work(&site, ending, "sleep 600 & echo $!; wait");
        until("the grandchild runs", async || worker.output().ends_with('\n')).await;
        let stat = format!("/proc/{}/stat", worker.output().trim());
        match ending {
            "" => worker.kill(),
            "--grace 100ms" => worker.terminate(),
            _ => {}
        }
        until("it is gone", async || {
            std::fs::read_to_string(&stat).map_or(true, |stat| stat.contains(") Z "))
        })
        .await;
    }
}
