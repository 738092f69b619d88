//! Schedules. A test makes a tick due by moving the schedule's row into the past.

use federation_tests::{
    tracked::{Application, ticks_survive},
    *,
};
use serde_json::{Value, json};
use sqlx::Connection;

use super::{application, run_one_more};

/// It fires once in 28 years, so no test meets a tick that it did not ask for.
const RARELY: &str = "0 0 29 2 +MON";

async fn schedule(site: &Site, arguments: &str, cron: &str) -> Ran {
    let mut command = site.command(&format!("fedctl schedule {arguments}"));
    Process::start(command.args(["--cron", cron])).ended().await
}

async fn add(site: &Site, name: &str, act: &Act, more: &str) -> Value {
    let arguments = format!("add {name} {QUEUE} --json --payload {} {more}", json!(act));
    schedule(site, &arguments, RARELY).await.exits(0).json()
}

async fn show(site: &Site, name: &str) -> Value {
    site.fedctl(&format!("schedule list {name} --json")).await.exits(0).json()
}

async fn make_due(app: &Application) {
    app.database.execute("UPDATE federation.schedules SET next_at = '2016-02-29Z'").await;
}

async fn until_ticks(app: &Application, count: i64) {
    until("it has fired", async || app.count("federation.schedule_ticks").await >= count).await;
}

#[tokio::test]
async fn next_prints_local_times_with_no_server_and_refuses_what_cannot_fire() {
    let next = async |arguments: &str, cron: &str| {
        let mut command = std::process::Command::new(binary("fedctl"));
        command.env_clear().args(["schedule", "next", "--cron", cron]).args(arguments.split(' '));
        Process::start(&mut command).ended().await
    };
    let spring = "--tz Europe/Berlin --from 2027-03-27T12:00:00Z --count 2";
    let times = next(spring, "30 2 * * *").await.exits(0).stdout;
    assert_eq!(times, "2027-03-28T03:00:00+02:00\n2027-03-29T02:30:00+02:00\n");
    assert_has(&next(spring, "0 0 30 2 *").await.exits(1).stderr, "would never fire");
    assert_has(&next("--tz Mars", "@daily").await.exits(1).stderr, "not a known time zone");
    assert_has(&next("--from 2027-03-27", "@daily").await.exits(2).stderr, "with its offset");
}

#[tokio::test]
async fn adding_a_schedule_at_every_deploy_does_not_lose_its_tick() {
    let (site, app) = application().await;
    let added = add(&site, "weekly", &Act::Succeed, "--tz asia/tokyo").await;
    let years = ["2044", "2072", "2112"].map(|year| format!("{year}-02-29T00:00:00+09:00"));
    assert_eq!((&added["change"], &added["next"]), (&json!("added"), &json!(years)));

    // The tick falls due while the workers are down for a deploy.
    make_due(&app).await;
    for (act, change) in [(Act::Succeed, "unchanged"), (Act::Sleep(1), "updated")] {
        let again = add(&site, "weekly", &act, "--tz Asia/Tokyo").await;
        assert_eq!([&again["change"], &again["next_at"]], [change, "2016-02-29T09:00:00+09:00"]);
    }
    assert_has(&site.fedctl("schedule list").await.exits(0).stderr, "weekly is overdue");
    assert_has(&site.fedctl("doctor").await.exits(1).stdout, "a schedule is overdue");
    let _worker = site.start("drill-worker");
    site.journal.until(Mark::Done, 1).await;
    assert_eq!(show(&site, "weekly").await["next_at"], years[0]);
    assert_eq!(add(&site, "weekly", &Act::Succeed, "").await["next_at"], "2044-02-29T00:00:00Z");
}

#[tokio::test]
async fn missed_ticks_make_one_job() {
    let (site, app) = application().await;
    add(&site, "s", &Act::Succeed, "--overlap").await;
    app.database.execute("UPDATE federation.schedules SET next_at = '1904-02-29Z'").await;
    let _workers = site.start("drill-worker 3");
    until_ticks(&app, 1).await;
    assert_eq!(show(&site, "s").await["next_at"], "2044-02-29T00:00:00Z");
    assert_eq!(app.count("federation.job_status").await, 1);
}

#[tokio::test]
async fn a_tick_is_skipped_on_record_while_the_last_job_has_not_ended() {
    let (site, app) = application().await;
    let slow = Act::AwaitFlag("go".into());
    add(&site, "s", &slow, "").await;
    let _worker = site.start("drill-worker");
    let tick = async |count| {
        make_due(&app).await;
        until_ticks(&app, count).await;
        show(&site, "s").await["ticks"][0].clone()
    };
    assert_eq!(tick(1).await["skipped"], false);
    assert_eq!(tick(2).await["skipped"], true);
    add(&site, "s", &slow, "--overlap").await;
    let last = tick(3).await["job"].as_str().unwrap().parse().unwrap();
    add(&site, "s", &slow, "").await;
    site.journal.raise("go");
    app.until_state(last, "done").await;
    assert_eq!(tick(4).await["skipped"], false);
    assert_eq!(app.count("federation.job_status").await, 3);
    assert_has(&site.fedctl("schedule list s").await.exits(0).stdout, "skipped");
}

#[tokio::test]
async fn a_worker_that_dies_in_the_middle_of_a_tick_leaves_it_to_another() {
    let (site, app) = application().await;
    add(&site, "s", &Act::Succeed, "").await;
    make_due(&app).await;
    // The lock stops the tick after it has made its job, and before it commits.
    let mut holder = app.database.connect().await;
    sqlx::raw_sql("BEGIN; LOCK federation.schedule_ticks").execute(&mut holder).await.unwrap();
    let mut first = site.start("drill-worker");
    let waiting =
        "pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'";
    until("the tick waits", async || app.count(waiting).await > 0).await;
    first.kill();
    let _second = site.start("drill-worker");
    holder.close().await.unwrap();
    site.journal.until(Mark::Done, 1).await;
    assert_eq!(app.count("federation.job_status").await, 1);
    assert_eq!(app.count("federation.schedule_ticks").await, 1);
}

#[tokio::test]
async fn five_workers_that_are_killed_at_random_fire_each_tick_once() {
    let (site, app) = application().await;
    ticks_survive(&site, &app, 5).await;
}

#[tokio::test]
async fn a_broken_schedule_says_why_keeps_its_tick_and_stops_no_other() {
    let (site, app) = application().await;
    for name in ["broken", "sound"] {
        add(&site, name, &Act::Succeed, "").await;
    }
    let set_zone = async |zone: &str| {
        let update = "UPDATE federation.schedules SET retry_at = NULL, next_at = '2000-01-01Z'";
        app.database.execute(&format!("{update}, zone = '{zone}' WHERE name = 'broken'")).await;
    };
    set_zone("Mars/Olympus").await;
    make_due(&app).await;
    let _worker = site.start("drill-worker");
    site.journal.until(Mark::Done, 1).await;
    until("it is failing", async || show(&site, "broken").await["state"] == "failing").await;
    assert_has(&site.fedctl("schedule list").await.exits(0).stderr, "Mars/Olympus");
    assert_eq!(show(&site, "broken").await["next_at"], "2016-02-29T00:00:00Z");
    set_zone("UTC").await;
    site.journal.until(Mark::Done, 2).await;
    assert_eq!(show(&site, "broken").await["state"], "active");
}

#[tokio::test]
async fn a_paused_schedule_fires_only_by_hand_and_makes_up_no_ticks() {
    let (site, app) = application().await;
    add(&site, "s", &Act::Succeed, "").await;
    site.fedctl("schedule pause s").await.exits(0);
    assert_eq!(add(&site, "s", &Act::Sleep(1), "").await["state"], "paused");
    make_due(&app).await;
    let _worker = site.start("drill-worker");
    let id = site.fedctl("schedule run s").await.exits(0).stdout;
    site.fedctl(&format!("job {id} --wait")).await.exits(0);
    let resumed = site.fedctl("schedule resume s --json").await.exits(0).json();
    assert_eq!([&resumed["state"], &resumed["next_at"]], ["active", "2044-02-29T00:00:00Z"]);
    run_one_more(&app).await;
    assert_eq!(app.count("federation.job_status").await, 2);

    site.fedctl("schedule remove s").await.exits(0);
    assert_eq!(app.count("federation.schedule_ticks").await, 0);
    for action in ["list", "run", "pause", "resume", "remove"] {
        let ran = site.fedctl(&format!("schedule {action} s")).await.exits(1);
        assert_has(&ran.stderr, "there is no schedule s");
    }
}

#[tokio::test]
async fn only_the_latest_hundred_ticks_stay_on_record() {
    let (site, app) = application().await;
    add(&site, "s", &Act::Succeed, "").await;
    let old =
        "INSERT INTO federation.schedule_ticks (schedule) SELECT 's' FROM generate_series(1, 100)";
    app.database.execute(old).await;
    let id = site.fedctl("schedule run s --json").await.exits(0).json()["id"].clone();
    let ticks = show(&site, "s").await["ticks"].clone();
    assert_eq!((ticks.as_array().unwrap().len(), &ticks[0]["job"]), (100, &id));
}

#[tokio::test]
async fn a_payload_that_no_tick_could_enqueue_is_refused_at_once() {
    let (site, app) = application().await;
    for (payload, code, reason) in [("{a}", 2, "not JSON"), (r#""\u0000""#, 1, "cannot store")] {
        let ran = schedule(&site, &format!("add s {QUEUE} --payload {payload}"), RARELY).await;
        assert_has(&ran.exits(code).stderr, reason);
    }
    assert_eq!(app.count("federation.schedules").await, 0);
    let mistyped = schedule(&site, "add s drill.jbos", RARELY).await.exits(0);
    assert_has(&mistyped.stderr, "there is no queue drill.jbos");
}
