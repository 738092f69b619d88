//! The public items for tracked jobs, pipelines and the fleet. This need only compile.
//! Add to it; never edit it.
#![expect(dead_code)]

use std::{
    num::NonZeroU64,
    time::{Duration, SystemTime},
};

use federation_sdk::{
    testing::{Harness, PipelineJob, PipelineReport, Report},
    *,
};

type Checked = Result<(), Box<dyn std::error::Error>>;

#[derive(serde::Serialize, serde::Deserialize)]
struct Page;

impl Job for Page {
    const QUEUE: &'static str = "ocr.page";
}

struct Reader;

impl Handler for Reader {
    type Job = Page;

    async fn handle(&self, _: Page, ctx: &Context) -> JobResult {
        ctx.progress(1, 2);
        ctx.progress_with_note(1, 2, "");
        ctx.add_cost(0.5);
        ctx.set_result("text")?;
        let (_, ()): (bool, _) = (ctx.is_cancelled(), ctx.cancelled().await);
        let _: JobId = ctx.fan_out([Page]).despite_failures().then(&Page).await?;
        let children: FanOut<'_> = ctx.fan_out_with([(Page, PublishOptions::new())]);
        let _: JobId = children.then_with(&Page, PublishOptions::new()).await?;

        let _: (Vec<String>, Vec<Child>) = (ctx.results().await?, ctx.failures().await?);
        let mut children: Children<'_> = ctx.children();
        while let Some(child) = children.next().await? {
            let _: (JobId, &Envelope, JobState) = (child.id(), child.envelope(), child.state());
            let _: (String, Option<&str>, Option<&str>) =
                (child.result()?, child.result_json(), child.error());
        }
        Ok(())
    }
}

async fn tracked_jobs(config: Config) -> Checked {
    let options = EnqueueOptions::new()
        .with_key("")
        .with_unique_for(Duration::ZERO)
        .with_run_at(SystemTime::now())
        .with_delay(Duration::ZERO)
        .with_priority(Priority::High)
        .with_batch("")
        .with_queue("");
    let _: (&str, String) = (Jobs::ENQUEUE_SQL, Jobs::enqueue_argument(&Page, options.clone())?);
    let jobs = Jobs::new(&config)?;
    let in_a_task = async move {
        let id: JobId = jobs.enqueue(&Page).await?;
        let _: JobId = jobs.enqueue_with(&Page, options.clone()).await?;
        let _: Vec<JobId> = jobs.enqueue_all([(Page, options)]).await?;
        let _: [Option<JobStatus>; 2] = [jobs.get(id).await?, jobs.get_by_key("", "").await?];
        let Cancellation { state: _, jobs: _, .. } = jobs.cancel(id).await?;
        let _: Cancellation = jobs.cancel_in("", id).await?;
        jobs.wait(id).await
    };
    let status: JobStatus = tokio::spawn(in_a_task).await??;
    let _: (String, Option<&str>) = (status.result()?, status.result_json());
    let _: (JobId, String, JobState, Option<String>, Option<String>) =
        (status.id, status.queue, status.state, status.key, status.batch);
    let _: (Option<JobId>, Option<String>, u64, f64) =
        (status.parent_id, status.error, status.runs, status.cost);
    let _: (SystemTime, [Option<SystemTime>; 2]) =
        (status.created_at, [status.run_at, status.finished_at]);
    let _: Option<(u64, u64, Option<String>)> =
        status.progress.map(|Progress { done, total, note, .. }| (done, total, note));
    let _: (&str, bool) = (JobState::Pending.name(), JobState::Running.has_ended());
    let _ = [JobState::Done, JobState::Dead, JobState::Cancelled];
    Ok(())
}

async fn batches(config: Config) -> Checked {
    let batch = Batch::new(&config, "")?.with_budget(1.0).with_max_dead(NonZeroU64::MIN);
    let mut manifest = batch.updating_manifest().await?;
    manifest.then(&Page)?;
    manifest.then_with(&Page, PublishOptions::new())?;
    let _: u64 = manifest.dry_run().await?.updated;
    let _: [(); 3] = [batch.pause().await?, batch.resume().await?, batch.cancel().await?];

    let status = batch.status().await?;
    let _: [u64; 4] = [status.cancelled, status.blocked, status.records, status.records_submitted];
    let _: (Option<PauseReason>, bool, bool) =
        (status.paused, status.is_cancelled, status.is_blocked);
    let _: (f64, Option<f64>, Option<f64>, Option<u64>) =
        (status.cost, status.projected_cost, status.budget, status.max_dead);
    let _ = [PauseReason::Requested, PauseReason::Budget, PauseReason::MaxDead];
    let it: &QueueCounts = &status.queues[0];
    let _: (&String, [u64; 4]) = (&it.queue, [it.total, it.done, it.dead, it.cancelled]);
    let _: [u64; 4] = [it.pending, it.running, it.joining, it.delayed];
    Ok(())
}

fn the_fleet(event: &Event) {
    let options = PublishOptions::new().with_priority(Priority::Normal);
    let _: (Option<Priority>, &str) = (options.priority(), Priority::High.name());
    let _: Result<Priority, PriorityError> = "high".parse();
    let _: Option<&QueueName> = match event {
        Event::FleetPaused { queue, by: _, reason: _, .. }
        | Event::FleetResumed { queue, .. }
        | Event::Holding { queue, .. } => Some(queue),
        _ => None,
    };
}

async fn the_harness() -> Checked {
    let harness = Harness::new(Reader)
        .with_stage(Reader)
        .with_stage_on("", Reader)
        .with_child_results(["text"])
        .with_cancel_after(Duration::ZERO);
    let report: Report = harness.run_payload(&()).await;
    let _: (&[Envelope], &[Envelope]) = (report.children(), report.last_steps());
    let _: (String, Option<&Progress>, f64) = (report.result()?, report.progress(), report.cost());

    let pipeline: PipelineReport = harness.run_pipeline(&Page).await;
    let _: (bool, f64, &[PipelineJob]) = (pipeline.is_done(), pipeline.cost(), pipeline.jobs());
    let job: &PipelineJob = pipeline.jobs_on("")[0];
    let _: (&Envelope, JobState, u32) = (job.envelope(), job.state(), job.runs());
    let _: (String, Option<&str>) = (job.result()?, job.error());
    Ok(())
}
