use std::path::Path;

use anyhow::{Result, anyhow, bail};

use crate::text::{counted, short};

const MAX_FAULTS: usize = 20;

pub(super) fn describe(line: u64, fault: &str) -> String {
    format!("line {line}: {}", short(fault, 400))
}

/// Collects the errors in one file, so that an operator can fix several at a time.
#[derive(Default)]
pub(super) struct Faults(Vec<String>);

impl Faults {
    /// Fails at the last fault that there is room for, which stops the reading.
    pub(super) fn add(&mut self, line: u64, fault: &str) -> Result<()> {
        self.0.push(describe(line, fault));
        if self.0.len() == MAX_FAULTS {
            bail!("stopped after {}", counted(MAX_FAULTS, "fault"));
        }
        Ok(())
    }

    /// One error that lists every fault, and the error that stopped the reading, if any.
    pub(super) fn into_result(mut self, path: &Path, reading: Result<()>) -> Result<()> {
        self.0.extend(reading.err().map(|error| format!("{error:#}")));
        let name = if path == Path::new("-") { Path::new("the input") } else { path };
        match self.0.is_empty() {
            true => Ok(()),
            false => Err(anyhow!(
                "nothing was sent, because {} has faults:\n  {}",
                name.display(),
                self.0.join("\n  ")
            )),
        }
    }
}
