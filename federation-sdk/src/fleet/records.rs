//! An operator's way into the fleet's tables.

use crate::{config::Config, error::Error, postgres::Database};

/// The fleet's workers, pauses and activity. It connects on first use.
#[derive(Clone)]
pub struct FleetRecords {
    pub(crate) database: Database,
}

impl FleetRecords {
    /// Fails, and says how to get one, if `config` names no database.
    pub fn required(config: &Config) -> Result<Self, Error> {
        Ok(Self { database: Database::required(config)? })
    }

    /// `None` if `config` names no database.
    pub fn optional(config: &Config) -> Result<Option<Self>, Error> {
        config.database_url.as_ref().map(|_| Self::required(config)).transpose()
    }
}
