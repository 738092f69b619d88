//! Follows batches for a program that stays up. Counting a batch reads all of its rows, so
//! one that has ended is counted seldom.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Result;
use federation_sdk::{
    Batch, Config, Error, ErrorKind,
    internal::{BatchOutline, batch_outlines},
};
use parking_lot::Mutex;

use super::{BatchReport, BatchSummary};

/// Counting the ended batches again takes one part in this many of the time.
const DUTY: u32 = 200;
/// Each handle that is kept may hold a connection to the broker.
const MAX_HANDLES: usize = 16;

pub struct Monitor {
    config: Config,
    /// The batches in progress, which keep their connections from one count to the next.
    handles: Mutex<HashMap<String, Arc<Batch>>>,
    ended: Mutex<HashMap<String, Ended>>,
}

struct Ended {
    outline: BatchOutline,
    report: BatchReport,
    counted_at: Instant,
    took: Duration,
}

impl Monitor {
    pub fn new(config: &Config) -> Self {
        Self { config: config.clone(), handles: <_>::default(), ended: <_>::default() }
    }

    /// As [`report`](super::report()).
    pub async fn report(&self, name: &str) -> Result<BatchReport> {
        let kept = self.handles.lock().remove(name);
        let batch = kept.map_or_else(|| Batch::new(&self.config, name).map(Arc::new), Ok)?;
        let report = BatchReport::new(name, batch.status().await?);
        let mut handles = self.handles.lock();
        if report.status.pending > 0 && handles.len() < MAX_HANDLES {
            handles.insert(name.to_owned(), batch);
        }
        Ok(report)
    }

    /// As [`list`](super::list).
    pub async fn list(&self) -> Result<Vec<BatchSummary>> {
        let outlines = batch_outlines(&self.config).await?;
        self.drop_outdated(&outlines);
        let mut batches = Vec::new();
        for outline in outlines {
            let created_at = outline.created_at.into();
            match self.count(outline).await {
                Ok(report) => batches.push(BatchSummary { created_at, report }),
                // It was forgotten after it was listed.
                Err(error)
                    if error.downcast_ref().map(Error::kind) == Some(ErrorKind::NotFound) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(batches)
    }

    /// An outline misses a job that was added and ended between two readings, so even a
    /// count with the same outline expires.
    fn drop_outdated(&self, outlines: &[BatchOutline]) {
        let current: HashMap<_, _> = outlines.iter().map(|it| (&it.name, it)).collect();
        self.handles.lock().retain(|name, _| current.contains_key(name));
        let mut ended = self.ended.lock();
        let lifetime = ended.values().map(|it| it.took).sum::<Duration>() * DUTY;
        ended.retain(|name, it| {
            current.get(name) == Some(&&it.outline) && it.counted_at.elapsed() < lifetime
        });
    }

    async fn count(&self, outline: BatchOutline) -> Result<BatchReport> {
        if let Some(ended) = self.ended.lock().get(&outline.name) {
            return Ok(ended.report.clone());
        }
        let counted_at = Instant::now();
        let report = self.report(&outline.name).await?;
        if report.status.pending == 0 && !outline.has_pending {
            let took = counted_at.elapsed();
            let ended = Ended { outline, report: report.clone(), counted_at, took };
            self.ended.lock().insert(report.name.clone(), ended);
        }
        Ok(report)
    }
}
