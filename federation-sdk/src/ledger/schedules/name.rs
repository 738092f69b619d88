//! The name of a schedule.

use std::{fmt, str::FromStr};

use crate::error::Error;

const MAX_BYTES: usize = 100;

/// A name that needs no quoting in a command line or a URL.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ScheduleName(String);

impl ScheduleName {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for ScheduleName {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        let is_valid = name.len() <= MAX_BYTES
            && name.starts_with(|c: char| c.is_ascii_alphanumeric())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || "._-:".contains(c));
        is_valid.then(|| Self(name.to_owned())).ok_or_else(|| {
            Error::config(format!(
                "a schedule's name has up to {MAX_BYTES} ASCII letters, digits and . _ - : and \
                 starts with a letter or digit"
            ))
        })
    }
}

impl fmt::Display for ScheduleName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}
