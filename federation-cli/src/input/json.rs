//! Reads JSON Lines and JSON arrays, a record at a time. Numbers are copied as text
//! and never parsed, so they keep every digit.

use std::io::{BufRead, Read};

use anyhow::{Result, bail};
use serde_json::value::RawValue;

use super::{MAX_RECORD_BYTES, NOT_UTF8, Sink};

fn too_long(line: u64) -> anyhow::Error {
    anyhow::anyhow!("line {line}: the record is over the limit of 8 MiB")
}

/// Passes each line that is not blank to `sink`, trimmed.
pub(super) fn read_lines(mut input: impl BufRead, sink: Sink<'_>) -> Result<()> {
    for line in 1.. {
        let mut bytes = Vec::new();
        match input.by_ref().take(MAX_RECORD_BYTES as u64).read_until(b'\n', &mut bytes)? {
            0 => break,
            MAX_RECORD_BYTES => return Err(too_long(line)),
            _ => {}
        }
        // Concatenated files have a byte-order mark wherever one of them began.
        let trim = |text: String| text.trim_start_matches('\u{feff}').trim().to_owned();
        match String::from_utf8(bytes).map(trim) {
            Ok(text) if text.is_empty() => {}
            text => sink((line, text.map_err(|_| NOT_UTF8.into())))?,
        }
    }
    Ok(())
}

/// Tracks whether a byte of JSON is inside a string, where brackets and commas are text.
#[derive(Default)]
struct Lexer {
    in_string: bool,
    escaped: bool,
}

impl Lexer {
    fn is_outside_string(&mut self, byte: u8) -> bool {
        let was_inside = self.in_string;
        if byte == b'"' && !self.escaped {
            self.in_string = !self.in_string;
        }
        self.escaped = was_inside && byte == b'\\' && !self.escaped;
        !was_inside && !self.in_string
    }
}

/// Checks a value and removes the white space between its tokens.
pub(super) fn compact(text: &str) -> Result<String, String> {
    if let Err(error) = serde_json::from_str::<&RawValue>(text) {
        let what = error.to_string();
        let what = what.split(" at line ").next().unwrap_or_default();
        return Err(match error.line() {
            0 | 1 => format!("not valid JSON: {what} at column {}", error.column()),
            line => format!("not valid JSON: {what}, {} lines further down", line - 1),
        });
    }
    let mut lexer = Lexer::default();
    let kept =
        text.bytes().filter(|byte| !(lexer.is_outside_string(*byte) && byte.is_ascii_whitespace()));
    String::from_utf8(kept.collect()).map_err(|_| NOT_UTF8.into())
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Start,
    /// The document is several values with no array around them, as `jq` prints them.
    Sequence,
    Array,
    AfterArray,
}

/// Passes each element of the document's array to `sink`, or each value if it has no array.
pub(super) fn read_document(input: impl BufRead, sink: Sink<'_>) -> Result<()> {
    let mut emit = |line: u64, value: &mut Vec<u8>| {
        let text = String::from_utf8(std::mem::take(value)).map_err(|_| NOT_UTF8.to_owned());
        sink((line, text.and_then(|text| compact(&text))))
    };
    let (mut lexer, mut state, mut depth) = (Lexer::default(), State::Start, 0usize);
    let (mut value, mut line, mut first_line) = (Vec::new(), 1, 1);
    for byte in input.bytes() {
        let byte = byte?;
        let is_outside_string = lexer.is_outside_string(byte);
        line += u64::from(byte == b'\n');
        match (state, byte) {
            _ if value.is_empty() && byte.is_ascii_whitespace() => {}
            (State::Start, b'[') => state = State::Array,
            (State::AfterArray, _) => {
                bail!(
                    "line {line}: more follows the array: if each line is a job, give --format jsonl"
                )
            }
            (State::Array, b']') if value.is_empty() => state = State::AfterArray,
            (State::Array, b',') if value.is_empty() => {
                bail!("line {line}: a comma with no record before it")
            }
            (State::Array, b',' | b']') if is_outside_string && depth == 0 => {
                emit(first_line, &mut value)?;
                state = if byte == b']' { State::AfterArray } else { state };
            }
            (State::Sequence, b'\n') if depth == 0 => emit(first_line, &mut value)?,
            _ if value.len() >= MAX_RECORD_BYTES => return Err(too_long(first_line)),
            _ => {
                state = if state == State::Start { State::Sequence } else { state };
                first_line = if value.is_empty() { line } else { first_line };
                value.push(byte);
                match byte {
                    b'{' | b'[' if is_outside_string => depth += 1,
                    b'}' | b']' if is_outside_string => depth = depth.saturating_sub(1),
                    _ => {}
                }
            }
        }
    }
    if !value.is_empty() {
        emit(first_line, &mut value)?;
    }
    if state == State::Array {
        bail!("line {line}: the array has no closing ]: the file may be cut short");
    }
    Ok(())
}
