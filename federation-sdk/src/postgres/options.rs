//! Reads `FEDERATION_DATABASE_URL`. Each setting that libpq takes is honoured, or refused with the
//! cause, unless it makes no difference here.

use std::{env, path::PathBuf, time::Duration};

use secrecy::{ExposeSecret, SecretString};
use sqlx::{ConnectOptions, postgres::PgConnectOptions};
use tracing::subscriber::{NoSubscriber, with_default};
use url::Url;

use super::conninfo::{self, Settings};
use crate::{error::Error, process::identity};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(8);

/// The variables that stand in for settings. sqlx reads those for the login by itself.
const VARIABLES: [(&str, &str); 19] = [
    ("host", "PGHOST"),
    ("hostaddr", "PGHOSTADDR"),
    ("port", "PGPORT"),
    ("connect_timeout", "PGCONNECT_TIMEOUT"),
    ("target_session_attrs", "PGTARGETSESSIONATTRS"),
    ("sslmode", "PGSSLMODE"),
    ("sslrootcert", "PGSSLROOTCERT"),
    ("sslcert", "PGSSLCERT"),
    ("sslkey", "PGSSLKEY"),
    ("sslcrl", "PGSSLCRL"),
    ("sslcrldir", "PGSSLCRLDIR"),
    ("sslcertmode", "PGSSLCERTMODE"),
    ("sslnegotiation", "PGSSLNEGOTIATION"),
    ("ssl_min_protocol_version", "PGSSLMINPROTOCOLVERSION"),
    ("channel_binding", "PGCHANNELBINDING"),
    ("gssencmode", "PGGSSENCMODE"),
    ("require_auth", "PGREQUIREAUTH"),
    ("requirepeer", "PGREQUIREPEER"),
    ("service", "PGSERVICE"),
];
/// What libpq uses from `~/.postgresql` unless it is given other files.
const FILES: [(&str, &str); 3] =
    [("sslrootcert", "root.crt"), ("sslcert", "postgresql.crt"), ("sslkey", "postgresql.key")];
/// Other drivers' names for libpq's settings.
const ALIASES: [(&str, &str); 5] = [
    ("ssl-mode", "sslmode"),
    ("ssl-root-cert", "sslrootcert"),
    ("ssl-ca", "sslrootcert"),
    ("ssl-cert", "sslcert"),
    ("ssl-key", "sslkey"),
];

/// The servers that may have the ledger.
pub(super) struct Servers {
    /// In the order to try them.
    pub hosts: Vec<PgConnectOptions>,
    /// Whether a server that takes no writes is passed over.
    pub needs_primary: bool,
    /// For each host.
    pub connect_timeout: Duration,
}

pub(super) fn parse(url: &SecretString) -> Result<Servers, Error> {
    let mut settings = conninfo::parse(url.expose_secret()).ok_or_else(malformed)?;
    for (alias, name) in ALIASES {
        let value = settings.remove(alias);
        settings.extend(value.map(|value| (name.to_owned(), value)));
    }
    let ssl = [("ssl", "true"), ("requiressl", "1")]
        .map(|(name, on)| settings.get(name).is_some_and(|it| it == on));
    let home = env::var_os("HOME").map(|home| PathBuf::from(home).join(".postgresql"));
    let file = |name| Some(home.as_ref()?.join(name)).filter(|path| path.exists());
    let defaults = ssl.contains(&true).then(|| ("sslmode", Some("require".to_owned()))).into_iter();
    let defaults =
        defaults.chain(VARIABLES.map(|(name, variable)| (name, env::var(variable).ok())));
    let files = FILES.map(|(name, path)| (name, file(path).map(|it| it.display().to_string())));
    for (name, value) in defaults.chain(files) {
        if let Some(value) = value.filter(|value| !value.is_empty()) {
            settings.entry(name.to_owned()).or_insert(value);
        }
    }
    servers(settings).map_err(|why| Error::config(format!("FEDERATION_DATABASE_URL: {why}")))
}

fn malformed() -> Error {
    Error::config(
        "FEDERATION_DATABASE_URL must be postgres://user:password@host/database, \
         with / ? @ & in the password percent-encoded",
    )
}

fn servers(mut settings: Settings) -> Result<Servers, String> {
    verify_as_libpq_does(&mut settings)?;
    let mut list = |name| -> Vec<String> {
        settings.remove(name).unwrap_or_default().split(',').map(str::to_owned).collect()
    };
    let lists = ["host", "hostaddr", "port"].map(|name| (name, list(name)));
    let count = lists[0].1.len().max(lists[1].1.len());
    if lists.iter().any(|(_, list)| ![1, count].contains(&list.len())) {
        return Err("its lists of hosts and ports differ in length".into());
    }
    let needs_primary = match settings.remove("target_session_attrs").as_deref() {
        None | Some("any") => count > 1,
        Some("read-write" | "primary") => true,
        Some(_) => {
            return Err("the ledger writes, so target_session_attrs must be read-write".into());
        }
    };
    let connect_timeout = match settings.remove("connect_timeout").map(|it| it.parse::<i32>()) {
        Some(Ok(seconds @ 1..)) => Duration::from_secs(seconds.unsigned_abs().into()),
        Some(Err(_)) => return Err("connect_timeout is a whole number of seconds".into()),
        _ => CONNECT_TIMEOUT,
    };
    let mut shared = Url::parse("postgres://").map_err(|error| error.to_string())?;
    let has_secret = ["password", "sslpassword"].iter().any(|name| settings.contains_key(*name));
    for (name, value) in &settings {
        match treatment(name, value) {
            Treatment::Pass => _ = shared.query_pairs_mut().append_pair(name, value),
            Treatment::Ignore => {}
            Treatment::Refuse(why) => return Err(format!("{name} cannot be honoured: {why}")),
            // An unescaped `&` makes a name of the rest of a password.
            Treatment::Unknown if has_secret && !looks_like_a_setting(name) => {
                return Err("it has a parameter that libpq does not know".into());
            }
            Treatment::Unknown => return Err(format!("libpq has no parameter {name:?}")),
        }
    }
    let host = |at: usize| {
        let mut url = shared.clone();
        let values = lists.iter().map(|(name, list)| (name, &list[at.min(list.len() - 1)]));
        url.query_pairs_mut().extend_pairs(values.filter(|(_, value)| !value.is_empty()));
        // sqlx logs a line of `.pgpass` that it cannot read, with its password.
        let options = with_default(NoSubscriber::new(), || PgConnectOptions::from_url(&url));
        let options = options.map_err(|_| {
            "a port, a hostaddr or the sslmode is not valid; in a password, \
             / ? @ & must be percent-encoded"
        })?;
        // PgBouncer refuses `extra_float_digits`, and results in binary form do not need it.
        let options = options.application_name(&identity::PROCESS).extra_float_digits(None);
        Ok::<_, String>(options.disable_statement_logging())
    };
    Ok(Servers {
        hosts: (0..count).map(host).collect::<Result<_, _>>()?,
        needs_primary,
        connect_timeout,
    })
}

fn looks_like_a_setting(name: &str) -> bool {
    name.starts_with("ssl")
        || name.contains('_') && name.chars().all(|c| c == '_' || c.is_ascii_lowercase())
}

/// libpq verifies the server when it has a root certificate. sqlx would ignore the file.
fn verify_as_libpq_does(settings: &mut Settings) -> Result<(), String> {
    let [root, mode] =
        ["sslrootcert", "sslmode"].map(|name| settings.get(name).map(String::as_str));
    let mode = match (root, mode) {
        (Some("system"), None | Some("verify-full")) => {
            settings.remove("sslrootcert");
            "verify-full"
        }
        (Some("system"), _) => return Err("sslrootcert=system needs sslmode=verify-full".into()),
        (Some(_), Some("require")) => "verify-ca",
        _ => return Ok(()),
    };
    settings.insert("sslmode".into(), mode.into());
    Ok(())
}

enum Treatment {
    /// sqlx honours it.
    Pass,
    /// It makes no difference here.
    Ignore,
    Refuse(&'static str),
    Unknown,
}

fn treatment(name: &str, value: &str) -> Treatment {
    match (name, value) {
        ("user" | "password" | "dbname" | "options" | "statement-cache-capacity", _)
        | ("sslmode" | "sslrootcert" | "sslcert" | "sslkey", _) => Treatment::Pass,
        _ if name.starts_with("options[") => Treatment::Pass,
        ("channel_binding" | "gssencmode", "disable" | "prefer")
        | ("sslcertmode", "allow")
        | ("sslnegotiation", "postgres")
        | ("ssl_min_protocol_version", "TLSv1" | "TLSv1.1" | "TLSv1.2")
        | ("ssl_max_protocol_version", "TLSv1.3")
        | ("min_protocol_version", "3.0")
        | ("replication", "false" | "off" | "no" | "0") => Treatment::Ignore,
        // Every request has a deadline, the text is UTF-8, and only one host takes writes.
        ("keepalives" | "keepalives_idle" | "keepalives_interval" | "keepalives_count", _)
        | ("tcp_user_timeout" | "client_encoding" | "load_balance_hosts", _)
        | ("application_name" | "fallback_application_name" | "max_protocol_version", _)
        | ("ssl" | "requiressl" | "sslsni" | "sslcompression" | "sslkeylogfile", _)
        | ("krbsrvname" | "gsslib" | "gssdelegation", _)
        // These are for the pools of Prisma and pgx.
        | ("schema" | "pgbouncer" | "connection_limit" | "pool_timeout" | "pool_max_conns", _) => {
            Treatment::Ignore
        }
        ("channel_binding" | "require_auth" | "gssencmode", _) => Treatment::Refuse(
            "this client cannot insist on a way to log in. Take it out, and let \
             sslmode=verify-full prove who the server is",
        ),
        ("sslpassword", _) => Treatment::Refuse(
            "this client reads no encrypted key. Give sslkey a copy from `openssl pkey`",
        ),
        ("passfile", _) => Treatment::Refuse("name the file in PGPASSFILE instead"),
        ("service", _) => Treatment::Refuse("this client reads no service file. Copy its settings"),
        ("sslcrl" | "sslcrldir", _) => Treatment::Refuse("this client reads no revocation list"),
        ("sslcertmode" | "sslnegotiation" | "requirepeer" | "replication", _)
        | ("ssl_min_protocol_version" | "ssl_max_protocol_version" | "min_protocol_version", _)
        | ("scram_client_key" | "scram_server_key" | "oauth_issuer" | "oauth_scope", _)
        | ("oauth_client_id" | "oauth_client_secret", _) => {
            Treatment::Refuse("this client has only libpq's default")
        }
        _ => Treatment::Unknown,
    }
}

/// Host, port and database, for messages. It has no user and no password.
pub(super) fn address(options: &PgConnectOptions) -> String {
    let database = options.get_database().map(|name| format!("/{name}")).unwrap_or_default();
    format!("{}:{}{database}", options.get_host(), options.get_port())
}

#[cfg(test)]
mod tests {
    use sqlx::postgres::PgSslMode;

    use super::*;

    #[test]
    fn tls_is_as_strict_as_in_libpq() {
        for (query, mode) in [
            ("ssl=true", PgSslMode::Require),
            ("sslmode=require&sslrootcert=ca.pem", PgSslMode::VerifyCa),
            ("ssl-mode=require&ssl-ca=ca.pem", PgSslMode::VerifyCa),
            ("sslrootcert=system", PgSslMode::VerifyFull),
        ] {
            let servers = parse(&format!("postgres://db/shop?{query}").into()).unwrap();
            assert_eq!(format!("{:?}", servers.hosts[0].get_ssl_mode()), format!("{mode:?}"));
        }
    }

    #[test]
    fn each_host_of_a_list_has_its_own_port_or_the_only_one() {
        for (url, addresses) in [
            ("postgres://app@one:1,two/shop", ["one:1/shop", "two:5432/shop"]),
            ("host=one,two port=7 dbname=shop", ["one:7/shop", "two:7/shop"]),
        ] {
            let servers = parse(&url.into()).unwrap();
            assert_eq!(servers.hosts.iter().map(address).collect::<Vec<_>>(), addresses);
            assert!(servers.needs_primary);
        }
    }
}
