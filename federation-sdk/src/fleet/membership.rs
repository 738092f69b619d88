//! Keeps a worker in its fleet.

use std::sync::Arc;

use super::Participant;
use crate::{config::Config, error::Error};

/// Keeps a worker in its process's report, until it leaves or is dropped.
pub(crate) struct Membership {
    #[cfg(feature = "postgres")]
    enrolment: super::reporter::Enrolment,
}

impl Membership {
    /// `None` if `config` names no database.
    #[cfg_attr(not(feature = "postgres"), allow(unused_variables))]
    pub(crate) fn join(
        config: &Config,
        participants: Vec<Arc<dyn Participant>>,
    ) -> Result<Option<Self>, Error> {
        #[cfg(feature = "postgres")]
        if let Some(url) = &config.database_url {
            return Ok(Some(Self { enrolment: super::reporter::enrol(url, participants)? }));
        }
        Ok(None)
    }

    /// If this is the process's last worker, waits briefly for its row to be deleted.
    pub(crate) async fn leave(self) {
        #[cfg(feature = "postgres")]
        self.enrolment.leave().await;
    }
}
