//! What reaches the terminal. Errors and payloads are other people's text, so
//! nothing is printed with its control characters raw.

use std::{
    fmt::Display,
    io::{self, IsTerminal, Write},
    ops::ControlFlow,
    process::ExitCode,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use anyhow::ensure;
use comfy_table::{Table, presets};
use indicatif::{ProgressBar, ProgressStyle};
use serde::Serialize;

use crate::text::{error_text, plain, steers_terminal};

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

pub fn exit_status(is_fine: bool) -> ExitCode {
    if is_fine { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

/// Fails unless the operator agrees to delete `what`.
pub fn confirm(what: &str) -> anyhow::Result<()> {
    confirm_action("delete", what)
}

/// Fails unless the operator agrees to an action that cannot be undone, such as `cancel`.
pub fn confirm_action(verb: &str, what: &str) -> anyhow::Result<()> {
    ensure!(
        io::stdin().is_terminal(),
        "this would {verb} {what}, which cannot be undone: give --yes to go ahead"
    );
    tell(format!("This will {verb} {what}, which cannot be undone. Go ahead? [y/N]"));
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    ensure!(matches!(&*answer.trim().to_lowercase(), "y" | "yes"), "nothing was changed");
    Ok(())
}

/// An error and its sources, on standard error.
pub fn tell_error(error: &anyhow::Error) {
    tell(format!("error: {}", error_text(error)));
}
