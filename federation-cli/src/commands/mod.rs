//! The command line. Each command parses its arguments, reads the environment, calls
//! `ops` and prints the result. No command has logic of its own that a dashboard would need.
//!
//! It may use `web`, `programs`, `ops`, `input`, `output` and `text`, and only the SDK's public API.

mod activity;
mod actor;
mod batch;
mod cancel;
mod completions;
mod definitions;
mod dev;
mod dlq;
mod doctor;
mod emit;
mod init;
mod job;
mod jobs;
mod limit;
mod migrate;
mod packages;
mod pause;
mod publish;
mod relay;
mod schedule;
mod signal;
mod spend;
mod status;
mod topology;
mod ui;
mod work;
mod workers;

use std::process::ExitCode;

use anyhow::Result;

use crate::output::Form;

#[derive(clap::Subcommand)]
pub enum Command {
    Init(init::Init),
    Dev(dev::Dev),
    Topology(topology::Topology),
    Publish(publish::Publish),
    Work(work::Work),
    Emit(emit::Emit),
    Status(status::Status),
    Ui(ui::Ui),
    Workers(workers::Workers),
    Pause(pause::Pause),
    Resume(pause::Resume),
    Activity(activity::Activity),
    Doctor(doctor::Doctor),
    Dlq(dlq::Dlq),
    ReplayDlq(dlq::replay::Replay),
    Batch(batch::Batches),
    Limit(limit::LimitCommand),
    Job(job::Job),
    Jobs(jobs::Jobs),
    Retry(jobs::Retry),
    Signal(signal::Signal),
    Cancel(cancel::Cancel),
    Migrate(migrate::Migrate),
    Relay(relay::Relay),
    Schedule(schedule::ScheduleCommand),
    Completions(completions::Completions),
    Client(packages::Client),
    Harness(packages::Harness),
}

impl Command {
    pub async fn run(self, form: Form) -> Result<ExitCode> {
        match self {
            Self::Init(command) => command.run(form),
            Self::Dev(command) => command.run(form),
            Self::Topology(command) => command.run(form).await,
            Self::Publish(command) => command.run(form).await,
            Self::Work(command) => command.run().await,
            Self::Emit(command) => command.run(form).await,
            Self::Status(command) => command.run(form).await,
            Self::Ui(command) => command.run(form).await,
            Self::Workers(command) => command.run(form).await,
            Self::Pause(command) => command.run(form).await,
            Self::Resume(command) => command.run(form).await,
            Self::Activity(command) => command.run(form).await,
            Self::Doctor(command) => command.run(form).await,
            Self::Dlq(command) => command.run(form).await,
            Self::ReplayDlq(command) => command.run(form).await,
            Self::Batch(command) => command.run(form).await,
            Self::Limit(command) => command.run(form).await,
            Self::Job(command) => command.run(form).await,
            Self::Jobs(command) => command.run(form).await,
            Self::Retry(command) => command.run(form).await,
            Self::Signal(command) => command.run(form).await,
            Self::Cancel(command) => command.run(form).await,
            Self::Migrate(command) => command.run(form).await,
            Self::Relay(command) => command.run().await,
            Self::Schedule(command) => command.run(form).await,
            Self::Completions(command) => command.run(),
            Self::Client(command) => command.run().await,
            Self::Harness(command) => command.run().await,
        }
    }
}
