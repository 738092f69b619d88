//! Reads JSON Lines and JSON arrays, a record at a time. Numbers are copied as text
//! and never parsed, so they keep every digit.

use std::io::{BufRead, Read};

use anyhow::{Result, bail};
use serde_json::value::RawValue;

use super::{MAX_RECORD_BYTES, NOT_UTF8, Sink};

fn too_long(line: u64) -> anyhow::Error {
    anyhow::anyhow!("line {line}: the record is over the limit of 8 MiB")
}

const UNDER_BROKEN_LINE: &str =
    "it is indented under a broken line, and may be part of that record";

/// Passes each line that is not blank through `check` to `sink`, trimmed.
pub(super) fn read_lines(
    mut input: impl BufRead,
    check: impl Fn(String) -> Result<String, String>,
    sink: &mut Sink<'_>,
) -> Result<()> {
    // The indentation of the line that began a run of broken lines.
    let mut broken_indent = None;
    for line in 1.. {
        let mut bytes = Vec::new();
        match input.by_ref().take(MAX_RECORD_BYTES as u64).read_until(b'\n', &mut bytes)? {
            0 => break,
            MAX_RECORD_BYTES => return Err(too_long(line)),
            _ => {}
        }
        // Concatenated files have a byte-order mark wherever one of them began.
        let text = str::from_utf8(&bytes).map(|text| text.trim_start_matches('\u{feff}').trim());
        if text == Ok("") {
            continue;
        }
        let text = text.map_err(|_| NOT_UTF8.to_owned()).and_then(|text| check(text.to_owned()));
        // A line of a record that is spread over several may be valid JSON on its own.
        let indent = bytes.len() - bytes.trim_ascii_start().len();
        let text = if broken_indent.is_some_and(|broken| indent > broken) {
            text.and(Err(UNDER_BROKEN_LINE.to_owned()))
        } else {
            broken_indent = text.is_err().then_some(indent);
            text
        };
        sink.record(line, text, || vec![bytes.trim_ascii_end().to_vec()])?;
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
pub(super) fn read_document(input: impl BufRead, sink: &mut Sink<'_>) -> Result<()> {
    let mut emit = |line: u64, value: &mut Vec<u8>| {
        let value = std::mem::take(value);
        match (compact(&String::from_utf8_lossy(&value)), str::from_utf8(&value)) {
            // After a missing bracket or quote, a part of one record may pass for another.
            (Err(fault), Ok(_)) => sink.file_fault(line, &fault),
            (Err(_), Err(_)) => sink.file_fault(line, NOT_UTF8),
            (Ok(_), Err(_)) => sink.record(line, Err(NOT_UTF8.into()), || vec![value.clone()]),
            (Ok(text), Ok(_)) => sink.record(line, Ok(text), || vec![value.clone()]),
        }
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
