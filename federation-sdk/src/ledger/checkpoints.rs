//! The table of checkpoints: one for each job, in a batch or not.

use federation_core::{JobId, internal::uuid_of};
use sqlx::query;

use crate::{
    error::Error,
    handler::CheckpointKey,
    postgres::{Database, Statements},
};

pub(super) async fn load(database: &Database, key: CheckpointKey) -> Result<Option<String>, Error> {
    let load = query("SELECT value FROM federation.checkpoints WHERE id = $1 AND payload = $2");
    let saved = database.optional(load.bind(uuid_of(key.job)).bind(key.payload_digest)).await?;
    Ok(saved.map(|(json,)| json))
}

pub(super) async fn save(database: &Database, key: CheckpointKey, json: &str) -> Result<(), Error> {
    let save = |text: fn(&str) -> String| {
        query(
            "INSERT INTO federation.checkpoints (id, payload, value) VALUES ($1, $2, $3)
             ON CONFLICT (id) DO UPDATE SET payload = $2, value = $3, saved_at = now()",
        )
        .bind(uuid_of(key.job))
        .bind(key.payload_digest)
        .bind(text(json))
    };
    database.all_with_text::<()>(save).await.map(drop)
}

pub(super) async fn clear(database: &Database, job: JobId) -> Result<(), Error> {
    database
        .execute(query("DELETE FROM federation.checkpoints WHERE id = $1").bind(uuid_of(job)))
        .await
}
