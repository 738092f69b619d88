//! Reads, checks and saves the settings in the table `app_settings`.

use std::{collections::BTreeMap, fmt, time::Duration};

use serde_json::{Map, Value, json};
use sqlx::{PgExecutor, PgPool, PgTransaction};

use crate::{
    config::{DURATION_FORM, SECRET_REFUSED, looks_like_broker_url, parse_duration},
    database::with_deadline,
};

pub const EVENTS_ENABLED: &str = "events.enabled";
pub const BROKER_RETRY: &str = "email.broker_retry";
pub const POLL_INTERVAL: &str = "email.reconcile_poll_interval";
const DEPRECATED_POLL_INTERVAL: &str = "email.retry_poll_interval";

#[derive(Default)]
pub struct Settings(BTreeMap<String, String>);

impl Settings {
    fn is_on(&self, key: &str) -> bool {
        self.0.get(key).is_some_and(|value| value.eq_ignore_ascii_case("true"))
    }

    pub fn events_enabled(&self) -> bool {
        self.is_on(EVENTS_ENABLED)
    }

    pub fn broker_retry(&self) -> bool {
        self.is_on(BROKER_RETRY)
    }

    pub fn poll_interval(&self) -> Duration {
        let set = [POLL_INTERVAL, DEPRECATED_POLL_INTERVAL]
            .iter()
            .find_map(|key| parse_duration(self.0.get(*key)?));
        set.unwrap_or(Duration::from_secs(30))
    }

    /// How long the poller leaves a row to the broker.
    pub fn poller_delay(&self) -> Duration {
        (2 * self.poll_interval()).max(Duration::from_secs(5))
    }

    /// The interval as it was typed, or empty if it is unset.
    pub fn poll_interval_text(&self) -> &str {
        self.0.get(POLL_INTERVAL).map_or("", String::as_str)
    }

    pub fn to_json(&self) -> Value {
        json!({
            EVENTS_ENABLED: self.events_enabled(),
            BROKER_RETRY: self.broker_retry(),
            POLL_INTERVAL: self.0.get(POLL_INTERVAL),
            DEPRECATED_POLL_INTERVAL: self.0.get(DEPRECATED_POLL_INTERVAL),
        })
    }
}

#[derive(Debug)]
pub enum LoadError {
    Database(sqlx::Error),
    /// Somebody has put a broker URL in the table.
    StoredSecret,
}

impl fmt::Display for LoadError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Database(error) => error.fmt(f),
            Self::StoredSecret => {
                write!(f, "app_settings has a row that must be deleted: {SECRET_REFUSED}")
            }
        }
    }
}

impl std::error::Error for LoadError {}

pub async fn load(database: impl PgExecutor<'_>) -> Result<Settings, LoadError> {
    let query = sqlx::query_as("SELECT key, value FROM app_settings");
    let rows: Vec<(String, String)> =
        with_deadline(query.fetch_all(database)).await.map_err(LoadError::Database)?;
    if rows.iter().any(|(key, value)| looks_like_broker_url(key) || looks_like_broker_url(value)) {
        return Err(LoadError::StoredSecret);
    }
    Ok(Settings(rows.into_iter().collect()))
}

/// Begins a transaction in which nobody else can change a setting.
pub async fn lock(database: &PgPool) -> sqlx::Result<PgTransaction<'static>> {
    let mut transaction = with_deadline(database.begin()).await?;
    let lock = sqlx::query("LOCK TABLE app_settings IN SHARE ROW EXCLUSIVE MODE");
    with_deadline(lock.execute(&mut *transaction)).await?;
    Ok(transaction)
}

/// Falls back to the defaults, so that a running process keeps sending if the table is unreadable.
pub async fn load_or_default(database: &PgPool) -> Settings {
    load(database).await.unwrap_or_default()
}

/// New values that have been validated, by key. `None` unsets a key.
pub struct Changes(Vec<(String, Option<String>)>);

impl Changes {
    pub fn check(wanted: Map<String, Value>) -> Result<Self, String> {
        let check = |(key, value): (String, Value)| {
            let text = value.as_str().map_or(value.to_string(), |text| text.trim().to_owned());
            let fault = match &*key {
                _ if looks_like_broker_url(&key) || looks_like_broker_url(&text) => {
                    return Err(SECRET_REFUSED.to_owned());
                }
                EVENTS_ENABLED | BROKER_RETRY => {
                    text.parse::<bool>().is_err().then_some("give true or false")
                }
                POLL_INTERVAL | DEPRECATED_POLL_INTERVAL => {
                    parse_duration(&text).is_none().then_some(DURATION_FORM)
                }
                _ => return Err(format!("there is no setting {key:?}")),
            };
            match fault {
                _ if value.is_null() || text.is_empty() => Ok((key, None)),
                Some(fault) => Err(format!("{key}: {fault}")),
                None => Ok((key, Some(text))),
            }
        };
        wanted.into_iter().map(check).collect::<Result<_, _>>().map(Self)
    }

    pub async fn save(self, database: impl PgExecutor<'_>) -> sqlx::Result<()> {
        let (keys, values): (Vec<_>, Vec<_>) = self.0.into_iter().unzip();
        let query = sqlx::query(
            "WITH given AS (SELECT * FROM unnest($1::text[], $2::text[]) AS t (key, value)),
             unset AS (DELETE FROM app_settings WHERE key IN (SELECT key FROM given WHERE value IS NULL))
             INSERT INTO app_settings SELECT * FROM given WHERE value IS NOT NULL
             ON CONFLICT (key) DO UPDATE SET value = excluded.value",
        );
        with_deadline(query.bind(keys).bind(values).execute(database)).await.map(drop)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_poll_interval_falls_back_to_the_deprecated_key_and_then_the_default() {
        let set = [(DEPRECATED_POLL_INTERVAL, "7"), (POLL_INTERVAL, "2m")]
            .map(|(key, value)| (key.into(), value.into()));
        let seconds = [0, 1, 2].map(|count| {
            Settings(set[..count].iter().cloned().collect()).poll_interval().as_secs()
        });
        assert_eq!(seconds, [30, 7, 120]);
    }
}
