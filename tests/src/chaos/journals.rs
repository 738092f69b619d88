//! Follows the handlers' journal as it grows, which is too far to read again and again.

use std::{
    collections::HashSet,
    fs::File,
    io::{BufRead, BufReader},
    path::Path,
};

use federation_sdk::JobId;

use crate::{Line, Mark};

pub(super) struct Journals {
    file: BufReader<File>,
    /// The part of a line that has been read so far.
    text: String,
    started: HashSet<JobId>,
    pub lines: Vec<Line>,
}

impl Journals {
    pub(super) fn follow(path: &Path) -> Self {
        let file = File::options().read(true).append(true).create(true).open(path);
        let (text, started, lines) = <_>::default();
        Self { file: BufReader::new(file.unwrap()), text, started, lines }
    }

    /// Reads what is new, and returns how many different jobs have started.
    pub(super) fn catch_up(&mut self) -> usize {
        while self.file.read_line(&mut self.text).unwrap() > 0 && self.text.ends_with('\n') {
            // A killed process may have left half a line.
            if let Ok(line) = serde_json::from_str::<Line>(&self.text) {
                if line.mark == Mark::Started {
                    self.started.insert(line.id);
                }
                self.lines.push(line);
            }
            self.text.clear();
        }
        self.started.len()
    }
}
