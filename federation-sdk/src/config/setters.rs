//! A setter for each variable, for an application that keeps its settings in code.

use std::{net::SocketAddr, path::PathBuf, time::Duration};

use super::{Config, HEARTBEAT_SEC, endpoint::management_url};
use crate::error::Error;

impl Config {
    /// `RABBITMQ_PASSWORD`: the password for each node whose URL has none.
    #[must_use]
    pub fn with_password(mut self, password: &str) -> Self {
        for node in &mut self.endpoints {
            node.password.get_or_insert_with(|| password.into());
        }
        self
    }

    /// `AMQP_MANAGEMENT_URL`: where the broker's management API is. A login that
    /// it lacks is taken from the broker's URL.
    pub fn with_management_url(self, url: &str) -> Result<Self, Error> {
        management_url(url)?;
        Ok(Self { management_url: Some(url.into()), ..self })
    }

    /// `AMQP_CA_FILE`: a PEM file of certificate authorities to trust beside the system's.
    #[must_use]
    pub fn with_ca_file(mut self, path: impl Into<PathBuf>) -> Self {
        self.tls.authorities = Some(path.into());
        self
    }

    /// `AMQP_CERT_FILE` and `AMQP_KEY_FILE`: the client's certificate and its key, as
    /// PEM files. They may be one file. With no password, the certificate is the login.
    #[must_use]
    pub fn with_client_certificate(
        mut self,
        certificate: impl Into<PathBuf>,
        key: impl Into<PathBuf>,
    ) -> Self {
        (self.tls.certificate, self.tls.key) = (Some(certificate.into()), Some(key.into()));
        self
    }

    /// `AMQP_HEARTBEAT_SEC`: less than 600 s is refused, and more than 65,535 s counts as 65,535 s.
    pub fn with_heartbeat(self, heartbeat: Duration) -> Result<Self, Error> {
        let heartbeat_sec = heartbeat.as_secs().try_into().unwrap_or(u16::MAX);
        if heartbeat_sec < HEARTBEAT_SEC {
            return Err(Error::config(format!(
                "AMQP_HEARTBEAT_SEC is {heartbeat_sec}, and the least is {HEARTBEAT_SEC}: with a \
                 shorter heartbeat the broker drops a busy machine's connection and runs its job again"
            )));
        }
        Ok(Self { heartbeat_sec, ..self })
    }

    /// `AMQP_PUBLISH_TIMEOUT_SEC`: the deadline of each publish, reconnecting included.
    #[must_use]
    pub fn with_publish_timeout(self, publish_timeout: Duration) -> Self {
        Self { publish_timeout, ..self }
    }

    /// `FEDERATION_GRACE_SEC`: see [`Worker::with_grace`](crate::Worker::with_grace).
    #[must_use]
    pub fn with_grace(self, grace: Duration) -> Self {
        Self { grace: Some(grace), ..self }
    }

    /// `FEDERATION_RETENTION_SEC`: how long this process keeps its queues' tracked jobs
    /// after they are done. The default is 7 days.
    #[must_use]
    pub fn with_retention(self, retention: Duration) -> Self {
        Self { retention, ..self }
    }

    /// `FEDERATION_KEEP_LOGS`: which runs' logs a worker keeps.
    #[must_use]
    pub fn with_kept_logs(self, kept_logs: super::KeptLogs) -> Self {
        Self { kept_logs, ..self }
    }

    /// `FEDERATION_DATABASE_URL`: Postgres, with feature `postgres`. The URL is checked
    /// only when it is used.
    #[must_use]
    pub fn with_database_url(self, url: &str) -> Self {
        Self { database_url: Some(url.into()), ..self }
    }

    /// `FEDERATION_METRICS_ADDR`: where a worker serves its metrics, with feature `prometheus`.
    #[must_use]
    pub fn with_metrics_addr(self, address: SocketAddr) -> Self {
        Self { metrics_addr: Some(address), ..self }
    }
}
