//! What reaches the terminal. Errors and payloads are other people's text, so
//! nothing is printed with its control characters raw.

use std::{
    fmt::Display,
    io::{self, Write},
    ops::ControlFlow,
    process::ExitCode,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::{Duration, SystemTime},
};

use comfy_table::{Table, presets};
use indicatif::{ProgressBar, ProgressStyle};
use serde::Serialize;

/// How results are printed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Form {
    Text,
    Json,
}

impl Form {
    /// Prints one result, as `value` or as `text`.
    pub fn print(self, value: &impl Serialize, text: impl Display) -> io::Result<()> {
        match self {
            Self::Text => line(text),
            Self::Json => json(value),
        }
    }
}

fn steers_terminal(c: char) -> bool {
    c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// One line, with control characters as escapes.
pub fn plain(text: &str) -> String {
    let shown = |c: char| match steers_terminal(c) {
        true => c.escape_default().to_string(),
        false => c.to_string(),
    };
    text.chars().map(shown).collect()
}

/// [`plain`], cut to `width` characters.
pub fn short(text: &str, width: usize) -> String {
    match text.char_indices().nth(width) {
        Some((end, _)) => plain(&text[..end]) + "…",
        None => plain(text),
    }
}

fn plain_lines(text: impl Display) -> String {
    text.to_string().split('\n').map(plain).collect::<Vec<_>>().join("\n")
}

static IS_CLOSED: AtomicBool = AtomicBool::new(false);

/// Writes to standard output. A closed pipe is no error here, so that a
/// command finishes its work and keeps the exit status that the work earned.
pub fn raw(bytes: &[u8]) -> io::Result<()> {
    match io::stdout().write_all(bytes) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {
            IS_CLOSED.store(true, Relaxed);
            Ok(())
        }
        written => written,
    }
}

/// Whether the reader of standard output has left, as `head` does. A command
/// whose only work is to print can stop then.
pub fn is_closed() -> bool {
    IS_CLOSED.load(Relaxed)
}

/// Breaks a loop that prints, once [nobody reads](is_closed).
pub fn while_read() -> ControlFlow<()> {
    if is_closed() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
}

/// A result, on standard output.
pub fn line(text: impl Display) -> io::Result<()> {
    raw((plain_lines(text) + "\n").as_bytes())
}

/// A result as one line of JSON.
pub fn json(value: &impl Serialize) -> io::Result<()> {
    let mut safe = String::new();
    for c in serde_json::to_string(value)?.chars() {
        match c {
            // Only a raw payload has these unescaped, between its tokens.
            '\n' | '\r' | '\t' => safe.push(' '),
            c if steers_terminal(c) => safe += &format!("\\u{:04x}", c as u32),
            c => safe.push(c),
        }
    }
    raw((safe + "\n").as_bytes())
}

/// Progress or advice, on standard error.
pub fn tell(text: impl Display) {
    // There is nowhere to report a failure to.
    let _ = writeln!(io::stderr(), "{}", plain_lines(text));
}

pub fn table<const N: usize>(
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    let mut table = Table::new();
    table.load_preset(presets::NOTHING).set_header(header);
    table.add_rows(rows.into_iter().map(|row| row.map(|cell| plain(&cell))));
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    table.trim_fmt()
}

/// Drawn only on a terminal.
pub fn progress(doing: &'static str, total: u64) -> ProgressBar {
    let style = ProgressStyle::with_template("{prefix} {wide_bar} {human_pos}/{human_len} {msg}");
    let style = style.unwrap_or_else(|_| ProgressStyle::default_bar());
    let bar = ProgressBar::new(total).with_style(style).with_prefix(doing);
    bar.with_finish(indicatif::ProgressFinish::AndClear)
}

/// A figure that may be unknown, which is not the same as 0.
pub fn known(value: Option<impl Display>) -> String {
    value.map_or("unknown".into(), |value| value.to_string())
}

pub fn time(at: SystemTime) -> String {
    let at = chrono::DateTime::<chrono::Utc>::from(at);
    at.to_rfc3339_opts(chrono::SecondsFormat::Secs, true)
}

/// The two largest units, such as `3h 20m`.
pub fn span(length: Duration) -> String {
    match length.as_secs() {
        s @ 86_400.. => format!("{}d {}h", s / 86_400, s % 86_400 / 3600),
        s @ 3600.. => format!("{}h {}m", s / 3600, s % 3600 / 60),
        s @ 60.. => format!("{}m {}s", s / 60, s % 60),
        s => format!("{s}s"),
    }
}

/// Jobs a second, in a unit that suits slow jobs too.
pub fn rate(per_second: f64) -> String {
    match per_second {
        0.0 | 1.0.. => format!("{per_second:.1}/s"),
        0.017.. => format!("{:.1}/min", per_second * 60.0),
        _ => format!("{:.1}/h", per_second * 3600.0),
    }
}

/// `1 job`, `2 jobs`.
pub fn counted(count: impl Display, noun: &str) -> String {
    let count = count.to_string();
    format!("{count} {noun}{}", if count == "1" { "" } else { "s" })
}

pub fn exit_status(is_fine: bool) -> ExitCode {
    if is_fine { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn no_control_character_is_shown(text in "[\\x00-\\xff\u{202e}]{0,40}", width in 0usize..50) {
            prop_assert!(!short(&text, width).contains(steers_terminal));
        }
    }
}
