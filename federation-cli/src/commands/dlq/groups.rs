use std::{cmp::Reverse, collections::HashMap, ops::ControlFlow, time::SystemTime};

use anyhow::Result;
use federation_sdk::{DeadJob, JobId, Reason, internal::error_shape};
use serde_json::json;

use crate::{
    output::{self, Form, known, short, tell},
    selection::Selection,
};

/// Bounds memory when errors have no shape in common.
const MAX_GROUPS: usize = 10_000;

/// Cluster dead jobs by queue, reason and the shape of their error
///
/// Ids, numbers and paths in an error are masked. A group's id is the same in
/// every run: give it to --group.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  fedctl dlq groups ocr")]
pub struct Groups {
    #[command(flatten)]
    selection: Selection,
}

struct Group {
    queue: Option<String>,
    reason: Reason,
    count: u64,
    first: Option<SystemTime>,
    last: Option<SystemTime>,
    sample_id: JobId,
    sample_error: String,
}

impl Group {
    fn around(job: &DeadJob) -> Self {
        Self {
            queue: job.queue().map(str::to_owned),
            reason: job.reason(),
            count: 0,
            first: None,
            last: None,
            sample_id: job.id(),
            sample_error: job.error().to_owned(),
        }
    }

    fn add(&mut self, job: &DeadJob) {
        self.count += 1;
        self.first = self.first.into_iter().chain(job.failed_at()).min();
        self.last = self.last.max(job.failed_at());
        // Browsing reorders a queue, and the sample should not change with it.
        if job.id() < self.sample_id {
            (self.sample_id, self.sample_error) = (job.id(), job.error().to_owned());
        }
    }
}

impl Groups {
    pub async fn run(self, form: Form) -> Result<()> {
        let (mut groups, mut ungrouped) = (HashMap::new(), 0u64);
        let browsing = self.selection.browse(|job| {
            let id = job.group();
            if groups.len() < MAX_GROUPS || groups.contains_key(&id) {
                groups.entry(id).or_insert_with(|| Group::around(job)).add(job);
            } else {
                ungrouped += 1;
            }
            Ok(ControlFlow::Continue(()))
        });
        browsing.await?;
        let mut groups: Vec<_> = groups.into_iter().collect();
        groups.sort_by_cached_key(|(id, group)| (Reverse(group.count), id.clone()));

        if form == Form::Json {
            for (id, group) in &groups {
                output::json(&json!({
                    "group": id, "queue": group.queue, "reason": group.reason, "count": group.count,
                    "first": group.first.map(output::time), "last": group.last.map(output::time),
                    "shape": error_shape(&group.sample_error),
                    "sample": {"id": group.sample_id, "error": group.sample_error},
                }))?;
            }
        } else if groups.is_empty() {
            output::line(format!("No job in {} matches.", self.selection.domain.dlq()))?;
        } else {
            let rows = groups.iter().map(|(id, group)| {
                let [first, last] = [group.first, group.last].map(|at| known(at.map(output::time)));
                let (queue, sample) =
                    (known(group.queue.as_ref()), short(&group.sample_error, 120));
                [
                    id.clone(),
                    group.count.to_string(),
                    queue,
                    group.reason.to_string(),
                    first,
                    last,
                    sample,
                ]
            });
            output::line(output::table(
                ["GROUP", "COUNT", "QUEUE", "REASON", "FIRST", "LAST", "SAMPLE"],
                rows,
            ))?;
        }
        if ungrouped > 0 {
            tell(format!(
                "{ungrouped} more jobs fall outside these {MAX_GROUPS} groups: narrow them with --error."
            ));
        }
        Ok(())
    }
}
