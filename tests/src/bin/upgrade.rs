//! Stores work with a release's programs, upgrades, and checks that each job ends once.
//! Its arguments are the folder of those programs, and their schema's version.

use std::{collections::HashMap, path::PathBuf};

use anyhow::{Context, Result};
use federation_tests::*;
use serde_json::json;

struct Release {
    site: Site,
    programs: PathBuf,
}

impl Release {
    fn start(&self, line: &str) -> Process {
        let mut words = line.split(' ');
        let program = self.programs.join(words.next().unwrap_or_default());
        Process::start(self.site.program(program).args(words))
    }

    /// Runs a command that reads `acts` from `jobs.json`.
    async fn load(&self, command: &str, acts: &[Act]) {
        self.site.write("jobs.json", json!(acts).to_string());
        self.start(&format!("fedctl {command}")).ended().await.exits(0);
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let argument = |at| std::env::args().nth(at).context("too few arguments");
    let has_tracked_jobs = argument(2)?.parse::<u32>()? >= 4;
    let database = Database::shared().await;
    let site = Site::new().await.with("FEDERATION_DATABASE_URL", &database.url());
    let old = Release { site: site.clone(), programs: argument(1)?.into() };
    let (submit, track) =
        (format!("batch submit b {QUEUE} jobs.json"), format!("publish {QUEUE} jobs.json --track"));

    // Done, retrying and dead jobs, a checkpoint, and joins that wait for each of these.
    let mut ran = vec![
        Act::Succeed,
        Act::RetryAfter(vec![40_000]),
        Act::RejectUntilFlag("mended".into()),
        Act::CountTo(4),
    ];
    let (mut jobs, mut runs, mut dead) = (4, 6, 2);
    if has_tracked_jobs {
        ran.push(Act::join(ran.clone()));
        old.load(&track, &ran).await;
        (jobs, runs, dead) = (20, 26, 8);
    }
    old.load(&submit, &ran).await;
    let worker = old.start("drill-worker");
    site.journal.until(Mark::Started, runs).await;
    site.until_ready("drill.dlq", dead).await;

    // A job that is running when its worker is killed, with more than a window behind it.
    let mut waiting = vec![Act::AwaitFlag("go".into())];
    waiting.extend((0..300).map(|n| Act::Sleep(n % 2)));
    old.load(&submit, &waiting).await;
    old.load(&format!("publish {QUEUE} jobs.json"), &[Act::Succeed]).await;
    old.load(&format!("publish {QUEUE} jobs.json --delay 25s"), &[Act::Succeed]).await;
    jobs += 303;
    if has_tracked_jobs {
        old.load(&track, &vec![Act::Succeed; 5]).await;
        old.load(&format!("{track} --delay 25s"), &[Act::Succeed]).await;
        old.load(&format!("schedule add s {QUEUE} --cron @yearly --payload \"succeed\""), &[])
            .await;
        jobs += 7;
    }
    site.journal.until(Mark::Started, runs + 1).await;
    assert_has(&site.fedctl("migrate").await.exits(1).stderr, "still report");
    drop(worker);
    until("it migrates", async || site.fedctl("migrate").await.status.success()).await;

    // An old worker that comes back runs no job of the ledger, and changes no row.
    let ledger = "SELECT md5(string_agg(j::text, '' ORDER BY seq)) FROM federation.jobs j";
    let mut session = database.connect().await;
    let before: String = sqlx::query_scalar(ledger).fetch_one(&mut session).await?;
    let late = old.start("drill-worker");
    late.until_logged("does not exist").await;
    late.terminate();
    late.ended().await;
    assert_eq!(before, sqlx::query_scalar::<_, String>(ledger).fetch_one(&mut session).await?);

    site.journal.raise("go");
    site.journal.raise("mended");
    database.execute("UPDATE federation.schedules SET next_at = now()").await;
    let _worker = site.start("drill-worker 1 4");
    site.fedctl("replay-dlq drill").await.exits(0);
    site.fedctl("batch wait b").await.exits(0);
    site.journal.until(Mark::Done, jobs).await;
    for queue in [QUEUE, "drill.wait.30s", "drill.wait.2m", "drill.dlq"] {
        site.until_ready(queue, 0).await;
    }
    let mut successes = HashMap::<_, u32>::new();
    site.journal
        .lines(Mark::Done)
        .iter()
        .for_each(|line| *successes.entry(line.id).or_default() += 1);
    assert!(
        successes.len() == jobs && successes.values().all(|count| *count == 1),
        "{successes:?}"
    );
    // Each dead, retrying or killed job ran once more, so each checkpoint was kept.
    let repeats = if has_tracked_jobs { 4 * 5 } else { 5 } + 1;
    assert_eq!(site.journal.count(Mark::Started), jobs + repeats);
    println!("{jobs} jobs that {} stored each ended once.", old.programs.display());
    Ok(())
}
