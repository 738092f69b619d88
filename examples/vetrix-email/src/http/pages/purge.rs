//! Confirms a purge, and deletes only the jobs that the confirmation counted.
//!
//! The form lists a fingerprint for each of those jobs, so the server remembers nothing
//! between the two requests, and a job that is parked in between is kept.

use std::{collections::HashMap, ops::ControlFlow, time::UNIX_EPOCH};

use axum::{Form, extract::State, http::StatusCode, response::Response};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use federation_sdk::DeadJob;
use ring::digest;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{OVERVIEW, count_of, flash::Flash, render};
use crate::http::{App, HttpError};

/// The most jobs in one purge. Their fingerprints stay well under the limit on a request.
const MOST_JOBS: usize = 50_000;
const SAMPLES: usize = 5;

/// Includes the time of parking, so that a job that is parked again counts as a new one.
fn fingerprint(job: &DeadJob) -> String {
    let parked_at = job.failed_at().and_then(|at| at.duration_since(UNIX_EPOCH).ok());
    let mut hash = digest::Context::new(&digest::SHA256);
    hash.update(&parked_at.unwrap_or_default().as_nanos().to_be_bytes());
    hash.update(job.body());
    BASE64_URL_SAFE_NO_PAD.encode(&hash.finish().as_ref()[..12])
}

async fn list(app: &App) -> Result<Value, HttpError> {
    let parked = app.parked_jobs().await?;
    let total = parked.total();
    let (mut fingerprints, mut samples) = (Vec::new(), Vec::new());
    let browsing = parked.with_limit(MOST_JOBS).browse(|job| {
        fingerprints.push(fingerprint(job));
        if samples.len() < SAMPLES {
            samples.push(json!({"id": job.id(), "error": job.error()}));
        }
        ControlFlow::Continue(())
    });
    browsing.await.map_err(HttpError::unavailable)?;
    Ok(json!({
        "count": fingerprints.len(),
        "count_in_words": count_of(fingerprints.len() as u64, "parked job"),
        "total": total,
        "samples": samples,
        "jobs": fingerprints.join(" "),
    }))
}

pub async fn confirm(State(app): State<App>) -> Response {
    match list(&app).await {
        Ok(values) => render(StatusCode::OK, "purge.html", values),
        Err(HttpError(status, why)) => {
            let error = format!("The parked jobs cannot be counted: {why}");
            render(status, "purge.html", json!({"error": error}))
        }
    }
}

#[derive(Deserialize)]
pub struct Confirmed {
    /// Fingerprints, with spaces between them.
    jobs: String,
}

pub async fn submit(State(app): State<App>, Form(Confirmed { jobs }): Form<Confirmed>) -> Response {
    let flash = match delete(&app, &jobs).await {
        Ok(counts) => Flash::Notice(counts),
        Err(HttpError(_, why)) => Flash::Error(format!("The purge did not finish: {why}")),
    };
    flash.redirect(OVERVIEW)
}

async fn delete(app: &App, fingerprints: &str) -> Result<String, HttpError> {
    // Identical jobs share a fingerprint, so each fingerprint has a count.
    let mut confirmed = HashMap::<&str, usize>::new();
    fingerprints.split_whitespace().for_each(|job| *confirmed.entry(job).or_default() += 1);
    let parked = app.parked_jobs().await?;
    let total = parked.total();
    let parked = parked.with_filter(move |job| {
        let left = confirmed.get_mut(&*fingerprint(job)).filter(|left| **left > 0);
        left.map(|left| *left -= 1).is_some()
    });
    let deleted = parked.purge().await.map_err(HttpError::unavailable)?;
    let kept = total.saturating_sub(deleted);
    Ok(format!("Deleted {} and kept {kept}.", count_of(deleted as u64, "parked job")))
}
