//! Takes the records that a reader finds. Good ones are stored, and bad ones are
//! reported or set aside.

use std::{
    fs::File,
    io::{BufWriter, Seek, Write},
    path::Path,
};

use anyhow::{Context, Result};

use super::{
    Record, Spool,
    faults::{Faults, describe},
    rejects::{Original, Rejects},
    spool::TEMP_FILE_ERROR,
};

/// Checks a record's JSON text, and makes a job of it.
type Make<'a> = &'a dyn Fn(String) -> Result<Record, String>;

/// Its methods return an error to make the reader stop.
pub(super) struct Sink<'a> {
    make: Make<'a>,
    rejects: Option<&'a mut Rejects>,
    file: BufWriter<File>,
    faults: Faults,
    count: u64,
    largest: usize,
}

impl<'a> Sink<'a> {
    /// Without `rejects`, a bad record refuses the whole file.
    pub(super) fn new(make: Make<'a>, rejects: Option<&'a mut Rejects>) -> Result<Self> {
        let file = BufWriter::new(tempfile::tempfile().context(TEMP_FILE_ERROR)?);
        Ok(Self { make, rejects, file, faults: Faults::default(), count: 0, largest: 0 })
    }

    /// Takes the JSON text of the record that starts at `line`, or its fault.
    pub(super) fn record(
        &mut self,
        line: u64,
        text: Result<String, String>,
        original: impl FnOnce() -> Original,
    ) -> Result<()> {
        let sendable =
            |record: Record| record.check().map(|()| record).map_err(|error| error.to_string());
        match (text.and_then(self.make).and_then(sendable), &mut self.rejects) {
            (Ok(record), _) => {
                let text = serde_json::to_string(&record)?;
                (self.count, self.largest) = (self.count + 1, self.largest.max(text.len()));
                writeln!(self.file, "{text}").context(TEMP_FILE_ERROR)
            }
            (Err(fault), Some(rejects)) => rejects.add(&describe(line, &fault), &original()),
            (Err(fault), None) => self.faults.add(line, &fault),
        }
    }

    /// Takes a fault that leaves in doubt where records begin and end. It refuses the file.
    pub(super) fn file_fault(&mut self, line: u64, fault: &str) -> Result<()> {
        self.faults.add(line, fault)
    }

    pub(super) fn begin_table(&mut self, delimiter: u8, header: &Original) -> Result<()> {
        self.rejects.as_mut().map_or(Ok(()), |rejects| rejects.begin_table(delimiter, header))
    }

    /// The good records of the file at `path`. `reading` is the reader's result.
    pub(super) fn finish(self, path: &Path, reading: Result<()>) -> Result<Spool> {
        self.faults.into_result(path, reading)?;
        let mut file = self.file.into_inner().context(TEMP_FILE_ERROR)?;
        file.rewind()?;
        Ok(Spool::new(file, self.count, self.largest))
    }
}
