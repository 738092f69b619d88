//! What the indexes alone say of each batch. It shows which batches are worth counting again.

use chrono::{DateTime, Utc};

use crate::{
    config::Config,
    error::Error,
    postgres::{Database, Statements, row},
};

row! {
    /// The facts of a batch that cost little to read, whatever its size.
    #[derive(Debug, Clone, PartialEq, Eq)]
    pub struct BatchOutline {
        /// Its name.
        pub name: String,
        /// When it was first submitted.
        pub created_at: DateTime<Utc>,
        /// How many of its jobs are dead.
        pub dead: u64,
        /// When the latest of those died.
        pub died_at: Option<DateTime<Utc>>,
        /// Whether it has jobs that have not ended.
        pub has_pending: bool,
        /// Whether it is cancelled as a whole.
        pub is_cancelled: bool,
    }
}

/// Every batch, oldest first.
pub async fn batch_outlines(config: &Config) -> Result<Vec<BatchOutline>, Error> {
    Database::required(config)?.all(sql!("batch_outlines")).await
}
