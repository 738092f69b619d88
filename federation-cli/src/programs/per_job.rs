//! The handler that starts a program for each job, and takes its exit status as the verdict.

use std::{future::pending, sync::Once, time::Duration};

use federation_sdk::{Context, Handler, JobResult, RetryPolicy};

use super::{
    Settings, failure,
    protocol::{KEY_VARIABLE, RUN_VARIABLE},
    run::Run,
    server::run_program,
    session::{Mode, Session},
    socket::SocketFile,
};
use crate::input::Payload;

pub struct PerJob {
    settings: Settings,
    socket_warning: Once,
}

impl PerJob {
    pub fn new(settings: Settings) -> Self {
        Self { settings, socket_warning: Once::new() }
    }
}

impl Handler for PerJob {
    type Job = Payload;

    fn policy(&self) -> RetryPolicy {
        self.settings.policy(Duration::ZERO)
    }

    async fn handle(&self, Payload(payload): Payload, ctx: &Context) -> JobResult {
        // A program that asks for nothing must still run where no folder is writable.
        let socket = SocketFile::listen()
            .inspect_err(|error| self.socket_warning.call_once(|| tracing::warn!("{error}")))
            .ok();
        let run = Run::begin(ctx, self.settings.timeout);
        let session = Session::new(Mode::PerJob);
        session.begin(&run);
        let program = self
            .settings
            .program
            .clone()
            .with_env("FED_JOB_ID", ctx.id().to_string())
            .with_env("FED_ATTEMPT", ctx.attempt().to_string())
            .with_env(KEY_VARIABLE, "")
            .with_env(RUN_VARIABLE, &run.token);
        // The payload goes on one line, so that a script can take it with `read`.
        let line = payload.get().replace(['\r', '\n'], " ") + "\n";
        let end_if_interrupted = async {
            if let Some(cause) = session.exited.run_until_cancelled(run.interrupted()).await {
                session.end(cause).await;
            }
            pending().await
        };
        let output = tokio::select! {
            output = run_program(program, line.as_bytes(), socket, &session) => output,
            never = end_if_interrupted => never,
        };
        // A wait has ended the run.
        if let Some(verdict) = run.given_verdict() {
            return verdict;
        }
        let output = output?;
        if output.status.success() { Ok(()) } else { Err(failure(&output)) }
    }
}
