//! Holds the checked records in a temporary file until they are sent. Standard input
//! can be read only once, and a large file does not fit in memory.

use std::{
    fs::File,
    io::{BufRead, BufReader},
    time::Duration,
};

use anyhow::Result;
use federation_sdk::{
    Envelope, Job, PublishError, PublishOptions,
    internal::{Draft, Outgoing, fresh_id},
};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

pub const TEMP_FILE_ERROR: &str = "cannot write a temporary file: set TMPDIR to a folder with room";

/// Any JSON, with every digit as it was written.
#[derive(Serialize, Deserialize)]
#[serde(transparent)]
pub struct Payload(pub Box<RawValue>);

impl Job for Payload {
    /// The queue is always named on the command line.
    const QUEUE: &'static str = "";
}

#[derive(Serialize, Deserialize)]
pub enum Record {
    Payload { queue: String, key: Option<String>, payload: Payload },
    Envelope { queue: String, body: String },
}

impl Record {
    /// The options that give the record's queue and key.
    pub fn options(&self) -> PublishOptions {
        let (Self::Payload { queue, .. } | Self::Envelope { queue, .. }) = self;
        let options = PublishOptions::new().with_queue(queue);
        match self {
            Self::Payload { key: Some(key), .. } => options.with_key(key),
            _ => options,
        }
    }

    /// Finds what would make the publish fail, such as a body over the size limit.
    pub(super) fn check(&self) -> Result<()> {
        let (Self::Payload { queue, .. } | Self::Envelope { queue, .. }) = self;
        let queue = &queue.parse()?;
        if let Self::Payload { payload, .. } = self {
            Draft { id: fresh_id(), queue, source: Some("fedctl"), parent_id: None, batch: None }
                .encode(payload)?;
        }
        Ok(())
    }

    pub fn outgoing(&self, delay: Duration) -> Result<Outgoing> {
        Ok(match self {
            Self::Payload { payload, .. } => {
                Outgoing::new(payload, &self.options().with_delay(delay))?
            }
            Self::Envelope { queue, body } => {
                let queue = queue.parse().map_err(PublishError::from)?;
                Outgoing::resend(&Envelope::decode(body.as_bytes())?, queue, delay)
            }
        })
    }
}

pub struct Spool {
    file: File,
    pub count: u64,
    /// The size of the largest record, in bytes.
    pub largest: usize,
}

impl Spool {
    pub(super) fn new(file: File, count: u64, largest: usize) -> Self {
        Self { file, count, largest }
    }

    pub fn records(self) -> impl Iterator<Item = Result<Record>> {
        BufReader::new(self.file).lines().map(|line| Ok(serde_json::from_str(&line?)?))
    }
}
