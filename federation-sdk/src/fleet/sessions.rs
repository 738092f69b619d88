//! The dashboard's sessions that have ended, for its other copies and its next start.

use std::time::Duration;

use federation_core::{JobId, internal::uuid_of};
use sqlx::query;

use super::FleetRecords;
use crate::{
    error::Error,
    postgres::{Statements, column},
};

impl FleetRecords {
    /// Keeps each of `ended` for `lifetime`, and returns all that are kept.
    pub async fn share_ended_sessions(
        &self,
        ended: &[JobId],
        lifetime: Duration,
    ) -> Result<Vec<JobId>, Error> {
        if !ended.is_empty() {
            let keep = query(
                "WITH expired AS (DELETE FROM federation.ended_sessions WHERE expires_at < now())
                 INSERT INTO federation.ended_sessions SELECT unnest($1), now() + make_interval(secs => $2) ON CONFLICT DO NOTHING",
            );
            self.database
                .execute(keep.bind(column(ended, |id| uuid_of(*id))).bind(lifetime.as_secs_f64()))
                .await?;
        }
        self.database.values(query("SELECT id FROM federation.ended_sessions")).await
    }
}
