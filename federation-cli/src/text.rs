//! Figures, times and other people's text, in the form that a person reads. It prints nothing.

use std::{
    fmt::Display,
    time::{Duration, SystemTime},
};

/// The words before a handler's error, in every sentence about a hold.
pub const DEPENDENCY: &str = "a dependency: ";

/// An error and its sources. A source that the text already quotes is left out.
pub fn error_text(error: &anyhow::Error) -> String {
    error.chain().skip(1).map(ToString::to_string).fold(error.to_string(), |text, source| {
        if text.contains(&source) { text } else { format!("{text}: {source}") }
    })
}

pub fn steers_terminal(c: char) -> bool {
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

/// A cost, to six significant digits but with all of its whole part and its cents.
pub fn amount(value: f64) -> String {
    with_digits(value, 6)
}

/// A cost that is only an estimate, to three digits.
pub fn rough_amount(value: f64) -> String {
    with_digits(value, 3)
}

fn with_digits(value: f64, digits: u8) -> String {
    let decimals = (f64::from(digits - 1) - value.abs().log10().floor()).clamp(2.0, 12.0) as usize;
    format!("{value:.decimals$}").trim_end_matches('0').trim_end_matches('.').to_owned()
}

/// A name as one word of a command that the reader may copy.
pub fn shell_word(name: &str) -> String {
    match name.chars().all(|c| c.is_alphanumeric() || "._-:/".contains(c)) {
        true => name.to_owned(),
        false => format!("'{}'", plain(name).replace('\'', r"'\''")),
    }
}

/// `1 job`, `2 jobs`.
pub fn counted(count: impl Display, noun: &str) -> String {
    let count = count.to_string();
    format!("{count} {noun}{}", if count == "1" { "" } else { "s" })
}

/// `1,234,567`.
pub fn number(count: u64) -> String {
    match count {
        ..1000 => count.to_string(),
        _ => format!("{},{:03}", number(count / 1000), count % 1000),
    }
}

/// `1 job`, `1,200 jobs`.
pub fn many(count: u64, noun: &str) -> String {
    counted(number(count), noun)
}

/// A command about a batch, which the reader may copy.
pub fn batch_command(verb: &str, name: &str) -> String {
    let end_of_flags = if name.starts_with('-') { "-- " } else { "" };
    format!("fedctl batch {verb} {end_of_flags}{}", shell_word(name))
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn an_amount_shows_small_costs_and_hides_rounding_errors() {
        let amounts = [0.0, 100.0, 0.1 + 0.2, 0.000_012_5, 1_234_567.891].map(amount);
        assert_eq!(amounts, ["0", "100", "0.3", "0.0000125", "1234567.89"]);
    }

    #[test]
    fn a_name_stays_one_word_in_a_command() {
        assert_eq!(["dec-1", "it's $HOME"].map(shell_word), ["dec-1", r"'it'\''s $HOME'"]);
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn no_control_character_is_shown(text in "[\\x00-\\xff\u{202e}]{0,40}", width in 0usize..50) {
            prop_assert!(!short(&text, width).contains(steers_terminal));
        }
    }
}
