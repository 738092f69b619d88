//! A program written against the first release. It names every public item, and
//! must keep compiling and passing unchanged. Add to it; never edit it.

use std::{
    io::Write,
    num::{NonZeroU16, NonZeroU32},
    ops::ControlFlow,
    time::{Duration, SystemTime},
};

use federation_sdk::{
    testing::{Harness, Report, TestBroker, TestDatabase},
    *,
};
use futures_util::{StreamExt, stream};

const SECOND: Duration = Duration::from_secs(1);

#[derive(serde::Serialize, serde::Deserialize)]
struct Render {
    report: u64,
}

impl Job for Render {
    const QUEUE: &'static str = "reports.render";
}

struct Renderer;

impl Handler for Renderer {
    type Job = Render;

    fn policy(&self) -> RetryPolicy {
        RetryPolicy::default()
            .with_max_attempts(2)
            .with_backoff(SECOND, SECOND)
            .with_timeout(60 * SECOND)
    }

    async fn handle(&self, job: Render, ctx: &Context) -> JobResult {
        let _: (JobId, u32, bool, bool, bool) = (
            ctx.id(),
            ctx.attempt(),
            ctx.is_last_attempt(),
            ctx.is_stopping(),
            ctx.keeps_checkpoints(),
        );
        ctx.save_checkpoint(&ctx.load_checkpoint::<u8>().await?).await?;
        match job.report {
            0 => Ok(()),
            1 => ctx.publish(&Render { report: 0 }).await.map(drop),
            2 => ctx.publish_with(&Render { report: 0 }, PublishOptions::new()).await.map(drop),
            3 => Err(JobError::dead_letter(ctx.envelope().queue())),
            4 => Err(JobError::retry_after(SECOND, std::fmt::Error)),
            5 => Err(JobError::unavailable("down")),
            6 => Err(JobError::unavailable_for(SECOND, String::from("down"))),
            _ => {
                ctx.stopping().await;
                Err(JobError::snooze(SECOND))
            }
        }
    }
}

#[tokio::test]
async fn a_program_written_against_the_first_release_still_works()
-> Result<(), Box<dyn std::error::Error>> {
    let harness: Harness<Render> =
        Harness::new(Renderer).with_attempt(2).with_key("k").with_stopping(true);
    let report: Report = harness.run(&Render { report: 1 }).await;
    let follow_up: &Envelope = &report.follow_ups()[0];
    assert_eq!(harness.run_body(follow_up.as_json().as_bytes()).await.outcome(), &Outcome::Done);
    assert_eq!(harness.run_payload(&"text").await.outcome().reason(), Some(Reason::Undecodable));

    let (mut broker, mut database) = (TestBroker::start(&[Render::QUEUE])?, TestDatabase::start()?);
    broker.kill();
    broker.restart()?;
    database.stop();
    database.restart()?;
    let mut variables = broker.variables();
    variables.push(("FEDERATION_DATABASE_URL", database.url()));
    let config = Config::from_lookup(|name| {
        variables.iter().find(|(set, _)| *set == name).map(|(_, value)| value.clone())
    })?;
    let worker = Worker::new(config.clone(), Renderer)
        .with_queue(Render::QUEUE)
        .with_grace(SECOND)
        .with_observer(observe);
    let handle: WorkerHandle = worker.handle();
    let working = tokio::spawn(worker.run_until(std::future::pending::<()>()));

    let publisher = Publisher::connect(&broker.config().with_publish_timeout(30 * SECOND)).await?;
    let options =
        PublishOptions::new().with_key("k").with_delay(Duration::ZERO).with_queue(Render::QUEUE);
    let queue: QueueName = Render::QUEUE.parse()?;
    assert_eq!(
        publisher.publish_with(&Render { report: 0 }, options.clone()).await?,
        JobId::for_key(&queue, "k")
    );
    publisher.publish_confirmed(&Render { report: 0 }).await?;
    let plain = publisher.publish_all(stream::iter([Render { report: 1 }]));
    assert_eq!(
        plain
            .chain(publisher.publish_all_with(stream::iter([(Render { report: 2 }, options)])))
            .count()
            .await,
        2
    );
    let results = publisher.publish_all(stream::iter([Render { report: 0 }])).chain(
        publisher.publish_all_with(stream::iter([(Render { report: 0 }, PublishOptions::new())])),
    );
    assert!(matches!(results.collect::<Vec<_>>().await[..], [Ok(_), Ok(_)]));
    RateLimit::new(&config, "limit", NonZeroU32::MIN, SECOND)?.acquire().await.unwrap();

    let batch = Batch::new(&config, "december")?.with_window(NonZeroU16::MAX);
    let Submitted { added, known, .. } =
        batch.submit([1, 3].map(|report| Render { report })).await?;
    let BatchStatus { total, done, dead, .. } = batch.wait(|_| {}).await?;
    assert_eq!((added, known, total, done, dead), (2, 0, 3, 2, 1));
    batch.forget().await?;
    handle.stop();
    working.await??;
    assert_eq!(
        (handle.connection_state(), handle.is_ready(), handle.is_paused()),
        (ConnectionState::Disconnected, false, false)
    );
    assert_eq!(DeadLetters::open(&config, &queue.domain()).await?.purge().await?, 1);
    Ok(())
}

fn observe(event: &Event) {
    let _: Option<&JobInfo> = match event {
        Event::Connected { host: _, .. }
        | Event::Reconnected { host: _, .. }
        | Event::ConnectionLost { host: _, error: _, .. } => None,
        Event::ReconnectFailed { host: _, error: _, wait: _, .. }
        | Event::CancelFailed { error: _, .. } => None,
        Event::Paused | Event::Resumed | Event::Stopping | Event::Holding { wait: _, .. } => None,
        Event::JobStarted { job, age: _, .. }
        | Event::JobFinished { job, outcome: _, elapsed: _, .. } => Some(job),
        Event::SettleFailed { job, outcome: _, error: _, .. } => Some(job),
        other => return other.log(),
    };
}

struct Audit;

impl Middleware for Audit {
    async fn wrap(&self, _: &Context, next: Next<'_>) -> JobResult {
        next.run().await
    }

    async fn before_park(&self, job: &ParkedJob) {
        let _: (Option<JobId>, Option<&Envelope>, &QueueName) =
            (job.id(), job.envelope(), job.queue());
        let _: (u32, Reason, &str) = (job.attempt(), job.reason(), job.error());
    }
}

/// What later releases have added. It need only compile.
#[allow(dead_code)]
async fn the_additions(
    ctx: Context,
    report: Report,
    error: JobError,
) -> Result<(), Box<dyn std::error::Error>> {
    let config = Config::new("")?
        .with_password("")
        .with_management_url("")?
        .with_ca_file("")
        .with_client_certificate("", "")
        .with_heartbeat(SECOND)?
        .with_grace(SECOND)
        .with_database_url("")
        .with_metrics_addr("".parse()?);
    let _ = Worker::new(config.clone(), std::sync::Arc::new(Renderer)).with_extra_observer(observe);
    Publisher::new(&config).close().await;
    let _: Option<&u64> = queue_lengths(&config).await?.get("");
    let options: &PublishOptions = &report.follow_up_options()[0];
    let _: (Option<&str>, Duration, Context) = (options.key(), options.delay(), ctx.clone());
    let _: (JobErrorKind, Option<Duration>, JobId) =
        (error.kind(), error.wait(), JobId::from_bytes(*ctx.id().as_bytes()));
    let _ = [
        JobErrorKind::Retry,
        JobErrorKind::Snooze,
        JobErrorKind::Unavailable,
        JobErrorKind::DeadLetter,
    ];
    let Submitted { differing: _, .. } = Batch::new(&config, "")?.submit::<Render>([]).await?;

    let group: WorkerGroup = WorkerGroup::new(config.clone())
        .with(Renderer)
        .with_slots(Renderer, 20)
        .with_slots_on("reports.other", Renderer, 1)
        .with_middleware(Audit)
        .with_grace(SECOND)
        .with_observer(observe)
        .with_extra_observer(|event| {
            _ = matches!(event, Event::ChannelLost { queue: _, error: _, .. })
        });
    let _: (WorkerHandle, Option<Reason>) = (group.handle(), error.reason());
    tokio::spawn(group.run()).await??;
    WorkerGroup::new(config.clone()).run_until(async {}).await?;
    let _ = Worker::new(config, Renderer).with_slots(20).with_middleware(Audit);
    let _ = Harness::new(Renderer).with_middleware(Audit);

    Program::init();
    let program =
        Program::new("").with_args([""]).with_env("", "").with_current_dir("").with_timeout(SECOND);
    for output in [program.run(b"").await, program.capture(b"").await].into_iter().flatten() {
        let _: String = output.cause();
        let ProgramOutput { status: _, stdout: _, stderr: _, .. } = output;
    }
    Ok(())
}

/// The rest need only compile.
#[allow(dead_code)]
async fn the_rest(
    job: &JobInfo,
    envelope: Envelope,
    outcome: Outcome,
    failure: PublishError,
) -> Result<(), Box<dyn std::error::Error + Send + Sync>> {
    let _: [Telemetry; 2] = [Telemetry::init()?, Telemetry::init_with_error_log("error.log")?];
    let config: Config = Config::from_url("")
        .or(Config::from_env())
        .inspect_err(|error: &Error| _ = error.kind())?;
    let worker = Worker::new(config.clone(), Renderer);
    [WorkerHandle::pause, WorkerHandle::resume, WorkerHandle::stop_now]
        .iter()
        .for_each(|order| order(&worker.handle()));
    tokio::spawn(worker.run()).await??;
    StopSignals::listen()?.next().await;
    ProcessGroup::new()?.adopt(&mut std::process::Command::new("true")).status()?;
    AtomicFile::write("a", "text")?;
    let mut file = AtomicFile::create("a")?;
    file.write_all(b"")?;
    file.commit()?;
    let _: JobError =
        RateLimit::new(&config, "", NonZeroU32::MIN, SECOND)?.hold(SECOND, "blocked").await;

    let _: (Option<JobId>, &str, u32, u32, Duration) = (
        job.id(),
        job.queue().as_str(),
        job.attempt(),
        Renderer.policy().max_attempts(),
        Renderer.policy().timeout(),
    );
    let _: (JobId, SystemTime, Option<&str>, Option<&str>) =
        (envelope.id(), envelope.created_at(), envelope.source(), envelope.batch());
    let _: (Option<JobId>, &str, Result<Render, DecodeError>) =
        (envelope.parent_id(), envelope.payload_json(), Envelope::decode(b"")?.payload());
    let _: (Result<JobId, JobIdError>, &str, Option<&str>, &str) =
        ("".parse(), outcome.name(), outcome.error(), Reason::ALL[0].name());
    let _ = matches!(
        outcome,
        Outcome::Retry { wait: _, error: _, .. }
            | Outcome::Snoozed { wait: _, .. }
            | Outcome::HandedBack
            | Outcome::Unavailable { hold: _, error: _, .. }
            | Outcome::Dead { reason: _, error: _, .. }
    );
    let _ = matches!(
        failure,
        PublishError::Unroutable { queue: _, .. }
            | PublishError::Rejected { queue: _, .. }
            | PublishError::TooLarge { bytes: _, .. }
            | PublishError::Invalid { cause: _, .. }
            | PublishError::NotSent { cause: _, .. }
            | PublishError::Unconfirmed { id: _, cause: _, .. }
    );
    {
        use {ErrorKind::*, Reason::*};
        let _ = [
            Exhausted,
            Rejected,
            Panicked,
            Undecodable,
            Crashed,
            Expired,
            DeliveryLimit,
            Overflow,
            Nacked,
            Unknown,
        ];
        let _ = [
            Config,
            Unreachable,
            Timeout,
            Tls,
            Login,
            Vhost,
            Topology,
            Broker,
            Busy,
            Database,
            NotFound,
            System,
        ];
        let _ = [ConnectionState::Connected, ConnectionState::Reconnecting];
    }

    let domain = "reports".parse::<Domain>().map_err(|error: NameError| error)?;
    let _: (&str, String, Vec<String>, usize) = (
        domain.as_str(),
        domain.dlq(),
        domain.wait_queues(),
        DeadLetters::count(&config, &domain).await?,
    );
    let pass = DeadLetters::open(&config, &domain)
        .await?
        .with_filter(|_| true)
        .with_limit(1)
        .with_rate(NonZeroU32::MIN);
    let _: (usize, usize) =
        (pass.total(), tokio::spawn(pass.replay(|_, _: Result<(), PublishError>| {})).await??);
    let look = |job: &DeadJob| {
        let _: (JobId, Option<&str>, Reason, &str, u32) =
            (job.id(), job.queue(), job.reason(), job.error(), job.attempts());
        let _: (Option<SystemTime>, Option<&str>, &[u8], Option<Envelope>, String) =
            (job.failed_at(), job.worker(), job.body(), job.envelope(), job.group());
        ControlFlow::Break(())
    };
    DeadLetters::open(&config, &domain).await?.browse(look).await?;

    let batch = Batch::new(&config, "december")?;
    let in_a_task = async move {
        let mut manifest: Manifest<'_> = batch.manifest().await?;
        manifest.add(&Render { report: 0 }).await?;
        manifest.add_with(&Render { report: 0 }, PublishOptions::new()).await?;
        manifest.submit().await?;
        let status = batch.status().await?;
        let _: (u64, u64, u64, Option<f64>, Option<Duration>) =
            (status.pending, status.running, status.held, status.rate, status.time_left());
        let Cause { group: _, queue: _, reason: _, count: _, sample: _, error: _, .. } =
            &status.causes[0];
        let Finished { replayed: _, republished: _, still_failing: _, .. } = batch.finish().await?;
        batch.finish_with_canaries(NonZeroU16::MIN).await?;
        batch.wait(|_| {}).await?;
        batch.abandon().await
    };
    Ok(tokio::spawn(in_a_task).await??)
}
