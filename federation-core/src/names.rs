//! The names of queues, domains and schedules.

use std::{fmt, str::FromStr};

use serde::Serialize;

use crate::wait_tier::Tier;

/// AMQP's limit on a name.
const MAX_NAME_BYTES: usize = 255;
/// A domain's limit leaves room for the longest suffix that is added to it.
const MAX_DOMAIN_BYTES: usize = MAX_NAME_BYTES - ".wait.30s".len();

/// A name that cannot be used, and why.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{name:?} is not a valid {what}: {why}")]
pub struct NameError {
    name: String,
    what: &'static str,
    why: &'static str,
}

impl NameError {
    fn check(name: &str, what: &'static str, fault: Option<&'static str>) -> Result<(), Self> {
        let domain = domain_of(name);
        let why = if name.len() > MAX_NAME_BYTES || domain.len() > MAX_DOMAIN_BYTES {
            "the limit is 255 bytes, and 246 before the first dot"
        } else if !name.starts_with(|c: char| c.is_ascii_alphanumeric()) {
            "it must start with a letter or digit"
        } else if !name.chars().all(is_allowed) {
            "use only ASCII letters, digits and . _ - :"
        } else if domain == "amq" {
            "RabbitMQ reserves names that start with amq"
        } else if let Some(fault) = fault {
            fault
        } else {
            return Ok(());
        };
        Err(Self { name: name.chars().take(80).collect(), what, why })
    }
}

/// A schedule's name, which needs no quoting in a command line or a URL.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ScheduleName(String);

impl ScheduleName {
    /// The name as text.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for ScheduleName {
    type Err = NameError;

    fn from_str(name: &str) -> Result<Self, NameError> {
        if name.len() <= 100
            && name.starts_with(|c: char| c.is_ascii_alphanumeric())
            && name.chars().all(is_allowed)
        {
            return Ok(Self(name.to_owned()));
        }
        let why = "use up to 100 ASCII letters, digits and . _ - :, with a letter or digit first";
        Err(NameError { name: name.chars().take(80).collect(), what: "schedule's name", why })
    }
}

impl fmt::Display for ScheduleName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

fn is_allowed(c: char) -> bool {
    c.is_ascii_alphanumeric() || "._-:".contains(c)
}

fn domain_of(name: &str) -> &str {
    name.split_once('.').map_or(name, |(domain, _)| domain)
}

/// The name of a work queue, such as `ocr.jobs`.
///
/// At most 255 ASCII letters, digits and `._-:`. The names `<domain>.dlq` and
/// `<domain>.wait.*` belong to the framework.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(transparent)]
pub struct QueueName(String);

impl QueueName {
    /// The name as text.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The name up to its first dot.
    pub fn domain(&self) -> Domain {
        Domain(domain_of(&self.0).to_owned())
    }
}

impl FromStr for QueueName {
    type Err = NameError;

    fn from_str(name: &str) -> Result<Self, NameError> {
        let rest = &name[domain_of(name).len()..];
        let reserved = (rest == ".dlq" || rest.starts_with(".wait."))
            .then_some("<domain>.dlq and <domain>.wait.* are not work queues");
        NameError::check(name, "queue name", reserved).map(|()| Self(name.to_owned()))
    }
}

impl fmt::Display for QueueName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

/// The queues that share one dead-letter queue and one set of wait queues.
///
/// Parses from `ocr` or `ocr.dlq`.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(transparent)]
pub struct Domain(String);

impl Domain {
    /// The name as text.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The name of the dead-letter queue.
    pub fn dlq(&self) -> String {
        format!("{self}.dlq")
    }

    /// The names of the queues where delayed jobs wait, shortest wait first.
    pub fn wait_queues(&self) -> Vec<String> {
        Tier::ALL.iter().map(|tier| tier.queue(self)).collect()
    }
}

impl FromStr for Domain {
    type Err = NameError;

    fn from_str(name: &str) -> Result<Self, NameError> {
        let domain = name.strip_suffix(".dlq").unwrap_or(name);
        let dotted = domain.contains('.').then_some("give a queue's name up to its first dot");
        NameError::check(domain, "domain", dotted).map(|()| Self(domain.to_owned()))
    }
}

impl fmt::Display for Domain {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn reserved_and_malformed_names_are_refused() {
        for name in ["", "ocr.dlq", "ocr.wait.1s", "amq.x", ".x", "a b", "é", &"a".repeat(256)] {
            assert!(name.parse::<QueueName>().is_err(), "{name}");
        }
        assert_eq!("ocr.dlq".parse::<Domain>(), "ocr".parse());
        assert!("ocr.jobs".parse::<Domain>().is_err());
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn every_derived_name_fits_amqp(name in "[a-z]{235,260}(\\.[a-z]{1,12})?|\\PC*") {
            if let Ok(queue) = name.parse::<QueueName>() {
                let domain = queue.domain();
                prop_assert!(domain.wait_queues().iter().all(|name| name.len() <= 255));
                prop_assert_eq!(domain.dlq().parse(), Ok(domain));
            }
        }
    }
}
