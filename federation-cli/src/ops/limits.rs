//! The limits on calls and the caps of queues, with their use.

use std::{
    num::{NonZeroU32, NonZeroU64},
    time::Duration,
};

use anyhow::Result;
use federation_sdk::{
    Config, Limit,
    admin::{Admin, LimitStatus, QueueLimit},
};
use serde::Serialize;

#[derive(Clone, Default, Serialize)]
pub struct Limits {
    pub limits: Vec<LimitStatus>,
    pub queue_limits: Vec<QueueLimit>,
}

pub async fn read(config: &Config) -> Result<Limits> {
    let admin = Admin::new(config)?;
    Ok(Limits { limits: admin.limits().await?, queue_limits: admin.queue_limits().await? })
}

pub fn parse_rate(text: &str) -> Result<(NonZeroU64, Duration), &'static str> {
    let parsed = text.split_once('/').and_then(|(count, period)| {
        let period = humantime::parse_duration(period)
            .or_else(|_| humantime::parse_duration(&format!("1{period}")));
        count.parse().ok().zip(period.ok().filter(|it| !it.is_zero()))
    });
    parsed.ok_or("give a whole number above 0 and a period, such as 500/1m or 10/s")
}

/// What an operator gives for a limit.
#[derive(Clone, Copy)]
pub struct Figures {
    pub concurrency: Option<NonZeroU32>,
    pub calls: Option<(NonZeroU64, Duration)>,
    pub units: Option<(NonZeroU64, Duration)>,
    pub per_key: bool,
}

impl Figures {
    pub fn of(self, name: &str) -> Limit {
        let limit = self.concurrency.into_iter().fold(Limit::new(name), Limit::with_concurrency);
        let limit =
            self.calls.into_iter().fold(limit, |limit, (count, per)| limit.with_calls(count, per));
        let limit =
            self.units.into_iter().fold(limit, |limit, (count, per)| limit.with_units(count, per));
        if self.per_key { limit.per_key() } else { limit }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_rate_needs_a_count_and_a_period() {
        for text in ["5", "0/s", "5/0s", "5/", "5/60", "-1/s", "1.5/s", "5/fortnight"] {
            assert!(parse_rate(text).is_err(), "{text}");
        }
        assert_eq!(parse_rate("5/min"), parse_rate("5/60s"));
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn a_rate_is_read_as_it_is_shown(count in 1u64.., seconds in 1u64..200_000) {
            let (count, period) = (count.try_into().unwrap(), Duration::from_secs(seconds));
            prop_assert_eq!(parse_rate(&federation_sdk::admin::Rate::new(count, period).to_string()), Ok((count, period)));
        }
    }
}
