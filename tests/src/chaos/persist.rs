//! Requests to Postgres that outlast its faults.

use std::time::Duration;

use sqlx::{Connection, PgConnection};
use tokio::time::sleep;

pub(super) const RETRY: Duration = Duration::from_millis(500);

/// The primary's URL, and the standby's.
pub(super) type Urls = [String; 2];

/// Repeats `request` on new connections until it succeeds.
pub(super) async fn persist<T>(
    urls: &Urls,
    kept: &mut Option<PgConnection>,
    request: impl AsyncFn(&mut PgConnection) -> sqlx::Result<T>,
) -> T {
    loop {
        for url in urls {
            if kept.is_none() {
                *kept = PgConnection::connect(url).await.ok();
            }
        }
        if let Some(connection) = kept
            && let Ok(answer) = request(connection).await
        {
            return answer;
        }
        *kept = None;
        sleep(RETRY).await;
    }
}
