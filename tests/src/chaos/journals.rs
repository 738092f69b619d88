//! Follows the handlers' journals as they grow, which is too far to read again and again.

use std::{
    collections::HashSet,
    fs::File,
    io::{BufRead, BufReader},
    path::Path,
};

use federation_sdk::JobId;

use crate::{Line, Mark};

/// Which build of the worker wrote a line.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Build {
    Current,
    Released,
}

#[derive(Default)]
pub(super) struct Journals {
    /// Each with the part of a line that has been read so far.
    files: Vec<(Build, BufReader<File>, String)>,
    started: HashSet<JobId>,
    pub lines: Vec<(Build, Line)>,
}

impl Journals {
    pub(super) fn follow(&mut self, build: Build, folder: &Path) {
        let file =
            File::options().read(true).append(true).create(true).open(folder.join("journal"));
        self.files.push((build, BufReader::new(file.unwrap()), String::new()));
    }

    /// Reads what is new, and returns how many different jobs have started.
    pub(super) fn catch_up(&mut self) -> usize {
        for (build, file, text) in &mut self.files {
            while file.read_line(text).unwrap() > 0 && text.ends_with('\n') {
                // A killed process may have left half a line.
                if let Ok(line) = serde_json::from_str::<Line>(text) {
                    if line.mark == Mark::Started {
                        self.started.insert(line.id);
                    }
                    self.lines.push((*build, line));
                }
                text.clear();
            }
        }
        self.started.len()
    }
}
