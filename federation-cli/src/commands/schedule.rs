//! `fedctl schedule`: adds, shows and steers schedules.

use std::process::ExitCode;

use anyhow::{Result, ensure};
use chrono::{DateTime, FixedOffset, SecondsFormat, Utc};
use federation_sdk::{Config, QueueName};
use serde_json::{json, value::RawValue};

use super::actor;
use crate::{
    ops::{
        enqueue::is_missing,
        schedules::{
            self, SavedSchedule, Schedule, ScheduleChange, ScheduleName, ScheduleState,
            ScheduleStatus, Tick, Timetable,
        },
    },
    output::{self, Form, tell},
    text::{short, time},
};

/// Make a tracked job at each tick of a cron expression. Needs FEDERATION_DATABASE_URL
#[derive(clap::Args)]
#[command(after_help = "Example:
  fedctl schedule add nightly reports.build --cron '30 2 * * *' --tz Europe/Berlin")]
pub struct ScheduleCommand {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Add a schedule, or replace the one of that name
    ///
    /// The next tick moves only if the expression or the zone changes, so a
    /// deploy script can run this every time.
    #[command(after_help = "Example:
  fedctl schedule add nightly reports.build --cron '30 2 * * *' --payload '{\"days\": 1}'")]
    Add {
        /// The schedule
        name: ScheduleName,
        /// The work queue
        queue: QueueName,
        #[command(flatten)]
        when: When,
        /// Each job's payload
        #[arg(long, value_name = "JSON", default_value = "{}", value_parser = parse_payload)]
        payload: Box<RawValue>,
        /// Make a job at every tick, even while the last one has not ended
        #[arg(long)]
        overlap: bool,
    },
    /// List the schedules, or one schedule's latest ticks
    #[command(after_help = "Examples:\n  fedctl schedule list\n  fedctl schedule list nightly")]
    List {
        /// The schedule whose ticks to show
        name: Option<ScheduleName>,
    },
    /// Make a schedule's job now, and print its id
    #[command(after_help = "Example:\n  fedctl job --wait $(fedctl schedule run nightly)")]
    Run(Named),
    /// Stop firing a schedule until it is resumed
    #[command(after_help = "Example:\n  fedctl schedule pause nightly")]
    Pause(Named),
    /// Fire a paused schedule again, from its next tick
    #[command(after_help = "Example:\n  fedctl schedule resume nightly")]
    Resume(Named),
    /// Delete a schedule. The jobs that it made stay
    #[command(after_help = "Example:\n  fedctl schedule remove nightly")]
    Remove(Named),
    /// Print when an expression fires. Needs no server
    #[command(after_help = "Example:\n  fedctl schedule next --cron '0 9 * * MON' --tz Asia/Tokyo")]
    Next {
        #[command(flatten)]
        when: When,
        /// Start after this time, such as 2027-03-28T00:00:00Z [default: now]
        #[arg(long, value_name = "TIME", value_parser = parse_time)]
        from: Option<DateTime<Utc>>,
        /// How many times to print
        #[arg(long, value_name = "N", default_value_t = 5)]
        count: usize,
    },
}

#[derive(clap::Args)]
struct Named {
    /// The schedule
    name: ScheduleName,
}

#[derive(clap::Args)]
struct When {
    /// Minute, hour, day, month and weekday, or six fields with seconds first
    #[arg(long, value_name = "EXPR")]
    cron: String,
    /// The time zone, by its IANA name
    #[arg(long, value_name = "ZONE", default_value = "UTC")]
    tz: String,
}

impl When {
    fn timetable(&self) -> Result<Timetable> {
        Ok(Timetable::new(&self.cron, &self.tz)?)
    }
}

fn parse_payload(text: &str) -> Result<Box<RawValue>, String> {
    serde_json::from_str(text).map_err(|error| format!("it is not JSON: {error}"))
}

fn parse_time(text: &str) -> Result<DateTime<Utc>, &'static str> {
    text.parse().map_err(|_| "write a time with its offset, such as 2027-03-28T00:00:00+01:00")
}

impl ScheduleCommand {
    pub async fn run(self, form: Form) -> Result<ExitCode> {
        // `next` reads no settings, since it needs no server.
        let (config, actor) = (Config::from_env, actor::current());
        match self.action {
            Action::Add { name, queue, when, payload, overlap } => {
                let schedule =
                    Schedule { name, queue, timetable: when.timetable()?, payload, overlap };
                let saved = schedules::add(&config()?, &actor, &schedule).await?;
                form.print(&saved, saved_text(&saved))?;
                // It is no error, since a deploy may add the queue next.
                if is_missing(&config()?, &schedule.queue).await {
                    tell(format!(
                        "warning: there is no queue {}, so its jobs cannot run",
                        schedule.queue
                    ));
                }
            }
            Action::List { name: None } => list(&schedules::list(&config()?).await?, form)?,
            Action::List { name: Some(name) } => {
                let status = schedules::get(&config()?, &name).await?;
                form.print(&status, ticks_text(&status))?;
                advise(&status);
            }
            Action::Run(Named { name }) => {
                let id = schedules::run(&config()?, &actor, &name).await?;
                form.print(&json!({"name": name.as_str(), "id": id}), id)?;
            }
            Action::Pause(Named { name }) => {
                let status = schedules::pause(&config()?, &actor, &name).await?;
                form.print(&status, format!("Paused schedule {name}."))?;
            }
            Action::Resume(Named { name }) => {
                let status = schedules::resume(&config()?, &actor, &name).await?;
                let next = status.next_at.map(local_time).unwrap_or_default();
                form.print(&status, format!("Schedule {name} fires next at {next}."))?;
            }
            Action::Remove(Named { name }) => {
                schedules::remove(&config()?, &actor, &name).await?;
                let text = format!("Removed schedule {name}.");
                form.print(&json!({"removed": name.as_str()}), text)?;
            }
            Action::Next { when, from, count } => {
                print_next(&when.timetable()?, from.unwrap_or_else(Utc::now), count, form)?;
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn local_time(at: DateTime<FixedOffset>) -> String {
    at.to_rfc3339_opts(SecondsFormat::Secs, true)
}

fn print_next(timetable: &Timetable, from: DateTime<Utc>, count: usize, form: Form) -> Result<()> {
    let mut ticks = timetable.ticks_after(from).peekable();
    ensure!(ticks.peek().is_some(), "times after the year 4999 cannot be computed");
    for at in ticks.take(count).take_while(|_| !output::is_closed()).map(local_time) {
        form.print(&json!({"at": at}), &at)?;
    }
    Ok(())
}

fn saved_text(SavedSchedule { change, status, next }: &SavedSchedule) -> String {
    let ScheduleStatus { name, tz, .. } = status;
    let heading = match change {
        ScheduleChange::Added => format!("Added schedule {name}."),
        ScheduleChange::Updated => format!("Updated schedule {name}."),
        ScheduleChange::Unchanged => format!("Schedule {name} is unchanged."),
    };
    let times: String = next.iter().map(|at| format!("\n  {}", local_time(*at))).collect();
    match status.state {
        ScheduleState::Paused => {
            format!("{heading} It stays paused until `fedctl schedule resume {name}`.")
        }
        _ => format!("{heading} It fires next, in {tz} time, at:{times}"),
    }
}

fn outcome(tick: &Tick) -> &str {
    match (tick.skipped, &tick.job_state) {
        (true, _) => "skipped",
        (false, Some(state)) => state,
        (false, None) => "pruned",
    }
}

fn schedules_table<'a>(schedules: impl IntoIterator<Item = &'a ScheduleStatus>) -> String {
    let row = |it: &ScheduleStatus| {
        let last = |tick: &Tick| format!("{} {}", time(tick.fired_at.into()), outcome(tick));
        [
            it.name.clone(),
            it.queue.clone(),
            it.cron.clone(),
            it.tz.clone(),
            format!("{:?}", it.state).to_lowercase(),
            it.next_at.map(local_time).unwrap_or_default(),
            it.ticks.first().map(last).unwrap_or_default(),
        ]
    };
    let header = ["SCHEDULE", "QUEUE", "CRON", "ZONE", "STATE", "NEXT", "LAST"];
    output::table(header, schedules.into_iter().map(row))
}

fn list(schedules: &[ScheduleStatus], form: Form) -> Result<()> {
    match form {
        Form::Text => output::line(schedules_table(schedules))?,
        Form::Json => schedules.iter().try_for_each(output::json)?,
    }
    schedules.iter().for_each(advise);
    Ok(())
}

fn ticks_text(status: &ScheduleStatus) -> String {
    let row = |tick: &Tick| {
        [
            tick.due_at.map_or("by hand".into(), |at| time(at.into())),
            time(tick.fired_at.into()),
            outcome(tick).to_owned(),
            tick.job.map(|job| job.to_string()).unwrap_or_default(),
        ]
    };
    format!(
        "{}\n\nwhen     {}\npayload  {}\n\n{}",
        schedules_table([status]),
        status.description.as_deref().unwrap_or("unknown"),
        short(status.payload.get(), 1000),
        output::table(["DUE", "FIRED", "OUTCOME", "JOB"], status.ticks.iter().map(row)),
    )
}

/// Says why a schedule does not fire.
fn advise(ScheduleStatus { name, queue, state, error, .. }: &ScheduleStatus) {
    match (state, error) {
        (ScheduleState::Failing, Some(error)) => {
            tell(format!("warning: schedule {name} cannot fire: {}", short(error, 300)));
        }
        (ScheduleState::Skipping, _) => tell(format!(
            "warning: schedule {name} keeps skipping its ticks, because its last job has not ended"
        )),
        (ScheduleState::Overdue, _) => tell(format!(
            "warning: schedule {name} is overdue: start a worker of {queue} that has the \
             database, or `fedctl relay {queue}`"
        )),
        _ => {}
    }
}
