//! The deadline on a request's body.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use axum::{
    BoxError,
    body::Body,
    extract::{Request, State},
    http::StatusCode,
    middleware::Next,
    response::Response,
};
use futures_util::{StreamExt, stream};
use tokio::time::Instant;

/// A minimum rate, unlike a fixed time, suits both small forms and large uploads.
const MIN_BYTES_PER_SECOND: f64 = 1024.0;

/// Makes a slow body fail as the route reads it. The route is not cancelled, so it
/// cleans up and words the error as it does for any broken body.
pub async fn enforce_deadline(
    State(max_pause): State<Duration>,
    request: Request,
    next: Next,
) -> Response {
    let is_late = Arc::new(AtomicBool::new(false));
    let request = request.map(|body| with_deadline(body, max_pause, is_late.clone()));
    let mut response = next.run(request).await;
    if is_late.load(Ordering::Relaxed) {
        *response.status_mut() = StatusCode::REQUEST_TIMEOUT;
    }
    response
}

fn with_deadline(body: Body, max_pause: Duration, is_late: Arc<AtomicBool>) -> Body {
    // Waiting uses up `time_left`, and each byte that arrives earns some of it back.
    let start = (body.into_data_stream(), max_pause, is_late);
    let chunks = stream::try_unfold(start, move |(mut chunks, time_left, is_late)| async move {
        let deadline = Instant::now() + time_left;
        let Ok(chunk) = tokio::time::timeout_at(deadline, chunks.next()).await else {
            is_late.store(true, Ordering::Relaxed);
            return Err(BoxError::from("the request's body arrived too slowly"));
        };
        Ok(chunk.transpose()?.map(|chunk| {
            let earned = Duration::from_secs_f64(chunk.len() as f64 / MIN_BYTES_PER_SECOND);
            let time_left = deadline.saturating_duration_since(Instant::now()) + earned;
            (chunk, (chunks, time_left.min(max_pause), is_late))
        }))
    });
    Body::from_stream(chunks)
}
