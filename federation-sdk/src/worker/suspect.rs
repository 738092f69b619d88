//! The evidence against a plain job that has been present at several crashes. It is guilty only
//! if its process died while it ran alone. A lost connection must not look like that.

use std::time::Duration;

use tokio::time::sleep;

use crate::{
    amqp::{Delivery, SoloMarker},
    error::Error,
    publish::PublishConnection,
};

const POLL: Duration = Duration::from_millis(100);
/// How long a worker that has lost its connection needs to remove its marker.
const ALIBI_TIME: Duration = Duration::from_secs(2);
/// The same when the broker may have been away, and the worker waits before it reconnects.
const ALIBI_TIME_AFTER_OUTAGE: Duration = Duration::from_secs(35);

/// Whether the job's last run alone has left its marker behind.
pub(super) async fn is_guilty(
    marker: SoloMarker<'_>,
    has_reconnected: bool,
) -> Result<bool, Error> {
    let mut left = if has_reconnected { ALIBI_TIME_AFTER_OUTAGE } else { ALIBI_TIME };
    while marker.exists().await? {
        if left.is_zero() {
            return Ok(true);
        }
        sleep(ALIBI_TIME).await;
        left = left.saturating_sub(ALIBI_TIME);
    }
    Ok(false)
}

/// Returns once the broker has taken the delivery back, and the marker has been removed.
pub(super) async fn clear_when_lost(
    marker: SoloMarker<'_>,
    delivery: &Delivery,
    publishing: &PublishConnection,
) {
    while delivery.is_held()
        || marker.clear_through(&publishing.usable().await.connection).await.is_err()
    {
        sleep(POLL).await;
    }
}
