//! Reads `FEDERATION_DATABASE_URL`.

use secrecy::{ExposeSecret, SecretString};
use sqlx::{
    ConnectOptions,
    postgres::{PgConnectOptions, PgSslMode},
};
use url::Url;

use crate::{config::parse_secret_url, error::Error, process::identity};

pub(super) fn parse(url: &SecretString) -> Result<PgConnectOptions, Error> {
    let malformed = || {
        Error::config(
            "FEDERATION_DATABASE_URL must be postgres://user:password@host/database, \
             with / ? # @ in the password percent-encoded",
        )
    };
    // sqlx would take an unescaped password for a host or an option, and log it.
    let url =
        parse_secret_url(url.expose_secret()).filter(|url| url.scheme().starts_with("postgres"));
    let url = url.ok_or_else(malformed)?;
    let mut options = PgConnectOptions::from_url(&url).map_err(|_| malformed())?;
    // libpq verifies the server when it has a root certificate. sqlx would ignore the file.
    if matches!(options.get_ssl_mode(), PgSslMode::Require) && has_root_certificate(&url) {
        options = options.ssl_mode(PgSslMode::VerifyCa);
    }
    Ok(options
        .application_name(&identity::PROCESS)
        // PgBouncer refuses this parameter, and results in binary form do not need it.
        .extra_float_digits(None)
        .disable_statement_logging())
}

fn has_root_certificate(url: &Url) -> bool {
    url.query_pairs().any(|(name, _)| matches!(&*name, "sslrootcert" | "ssl-root-cert" | "ssl-ca"))
        || std::env::var_os("PGSSLROOTCERT").is_some()
}

/// Host, port and database, for messages. It has no user and no password.
pub(super) fn address(options: &PgConnectOptions) -> String {
    let database = options.get_database().map(|name| format!("/{name}")).unwrap_or_default();
    format!("{}:{}{database}", options.get_host(), options.get_port())
}
