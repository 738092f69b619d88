//! Five workers fire one schedule while they are killed at random.

use std::{collections::HashSet, time::Duration};

use super::Application;
use crate::{Mark, QUEUE, Site, until_within};

const PATIENCE: Duration = Duration::from_secs(600);

/// Fires a schedule every second until `ticks` are on record, which must be under 100.
/// Panics unless each made exactly one job, which ran. Returns how many workers were
/// killed, and how many seconds had no tick because every worker was late.
pub async fn ticks_survive(site: &Site, app: &Application, ticks: i64) -> (usize, i64) {
    let mut workers = [(); 5].map(|()| site.start("drill-worker"));
    let mut add = site.command(&format!("fedctl schedule add beat {QUEUE} --overlap"));
    add.args(["--cron", "* * * * * *", "--payload", "\"succeed\""]);
    crate::Process::start(&mut add).ended().await.exits(0);

    let (mut random, mut kills) = (fastrand::Rng::with_seed(1), 0);
    until_within(PATIENCE, "the ticks have come", async || {
        tokio::time::sleep(Duration::from_millis(random.u64(100..700))).await;
        workers[random.usize(..5)] = site.start("drill-worker");
        kills += 1;
        app.count("federation.schedule_ticks").await >= ticks
    })
    .await;
    site.fedctl("schedule pause beat").await.exits(0);
    // The broker delivers a killed worker's job again, which waits for the dead lease.
    until_within(PATIENCE, "every job is done", async || {
        app.count("federation.job_status WHERE state <> 'done'").await == 0
    })
    .await;

    let shown = site.fedctl("schedule list beat --json").await.exits(0).json();
    let fired = shown["ticks"].as_array().unwrap();
    let distinct = |field: &str| -> HashSet<String> {
        fired.iter().map(|tick| tick[field].as_str().unwrap().to_owned()).collect()
    };
    let ran = site.journal.lines(Mark::Done).into_iter().map(|line| line.id.to_string());
    assert_eq!(ran.collect::<HashSet<_>>(), distinct("job"));
    assert_eq!([distinct("due_at").len(), distinct("job").len()], [fired.len(); 2]);
    assert_eq!(app.count("federation.job_status").await as usize, fired.len());
    // A tick may be missing only behind one that was fired late, and so stands for it.
    let lost = "(SELECT due_at, fired_at, lead(due_at) OVER (ORDER BY seq) AS next FROM federation.schedule_ticks) AS t
                WHERE next > due_at + interval '1 s' AND (fired_at < due_at + interval '2 s' OR next > fired_at + interval '1 s')";
    assert_eq!(app.count(lost).await, 0);
    let missed = "SELECT extract(epoch FROM max(due_at) - min(due_at))::bigint + 1 - count(*) FROM federation.schedule_ticks";
    (kills, app.column(missed).await[0])
}
