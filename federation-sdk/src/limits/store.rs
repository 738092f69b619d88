//! Where limits' states are kept. A visit reads one, and writes it back only if nobody else has.
//! So no lock is held between statements, and a frozen process holds up no other.

use std::{
    collections::HashMap,
    sync::LazyLock,
    time::{Duration, Instant},
};

use federation_core::internal::{LimitState, Rule};
use parking_lot::Mutex;
use uuid::Uuid;

use super::Limit;
use crate::error::Error;
#[cfg(feature = "postgres")]
use crate::postgres::{Database, Statements, ascii_only, row};

#[derive(Clone, PartialEq)]
pub(super) enum Store {
    Process,
    #[cfg(feature = "postgres")]
    Fleet(Database),
}

/// A state as it was read.
pub(super) struct Reading {
    pub now: f64,
    pub rule: Rule,
    pub state: LimitState,
    /// Empty unless the rule is for each key.
    key: String,
    version: Option<Uuid>,
}

struct Kept {
    state: LimitState,
    version: Uuid,
    expires_at: Instant,
}

static STATES: LazyLock<Mutex<HashMap<(String, String), Kept>>> = LazyLock::new(<_>::default);
static BEGAN: LazyLock<Instant> = LazyLock::new(Instant::now);

#[cfg(feature = "postgres")]
row! {
    struct Stored {
        now: f64,
        rule: Option<Rule>,
        key: String,
        state: Option<LimitState>,
        version: Option<Uuid>,
    }
}

impl Store {
    pub(super) async fn read(&self, limit: &Limit) -> Result<Reading, Error> {
        let own_key = if limit.rule.per_key { limit.key.clone() } else { String::new() };
        match self {
            Self::Process => {
                let states = STATES.lock();
                let kept = states.get(&(limit.name.clone(), own_key.clone()));
                let (state, version) = (
                    kept.map(|it| it.state.clone()).unwrap_or_default(),
                    kept.map(|it| it.version),
                );
                // A state's zero times lie well before the first visit.
                Ok(Reading {
                    now: 1e6 + BEGAN.elapsed().as_secs_f64(),
                    rule: limit.rule,
                    state,
                    key: own_key,
                    version,
                })
            }
            #[cfg(feature = "postgres")]
            Self::Fleet(database) => {
                let read = |text: fn(&str) -> String| {
                    sql!("read").bind(text(&limit.name)).bind(text(&limit.key)).bind(text(&own_key))
                };
                let stored = database.all_with_text::<Stored>(read).await?.pop();
                let Stored { now, rule, key, state, version } =
                    stored.ok_or_else(|| Error::unavailable("the limit was not read"))?;
                let rule = rule.map_or(limit.rule, |rule| rule.or(limit.rule));
                Ok(Reading { now, rule, state: state.unwrap_or_default(), key, version })
            }
        }
    }

    /// Returns false if another visit came in between.
    pub(super) async fn write(&self, name: &str, reading: &Reading) -> Result<bool, Error> {
        let (Reading { now, state, key, .. }, version) = (reading, Uuid::new_v4());
        let lifetime = state.lifetime(*now);
        match self {
            Self::Process => {
                let (mut states, id) = (STATES.lock(), (name.to_owned(), key.clone()));
                if states.get(&id).map(|it| it.version) != reading.version {
                    return Ok(false);
                } else if reading.version.is_none() {
                    states.retain(|_, it| it.expires_at > Instant::now());
                }
                let expires_at = Instant::now() + Duration::from_secs_f64(lifetime);
                states.insert(id, Kept { state: state.clone(), version, expires_at });
                Ok(true)
            }
            #[cfg(feature = "postgres")]
            Self::Fleet(database) => {
                let json = ascii_only(&serde_json::to_string(state).unwrap_or_default());
                let write = |text: fn(&str) -> String| {
                    sql!("write")
                        .bind(text(name))
                        .bind(key.clone())
                        .bind(json.clone())
                        .bind(version)
                        .bind(reading.version)
                        .bind(lifetime)
                };
                Ok(!database.all_with_text::<()>(write).await?.is_empty())
            }
        }
    }
}
