//! Groups errors that differ only in ids, numbers, paths and quoted values.

use uuid::Uuid;

use crate::{Reason, headline::headline};

const MAX_SHAPE_WORDS: usize = 60;

/// The error's headline, with its varying parts masked.
pub fn error_shape(error: &str) -> String {
    let mut words: Vec<String> = Vec::new();
    let error = without_quoted_values(headline(error));
    for word in words_of(&error) {
        let core = word.trim_matches(|c: char| "\"'`()[]{}<>,;:.!?".contains(c));
        let masked = word.replacen(core, &mask(core), 1);
        // A list of numbers has one shape however long it is.
        if masked == word || words.last() != Some(&masked) {
            words.push(masked);
        }
    }
    // Long errors often share their start and differ at their end.
    if words.len() > MAX_SHAPE_WORDS {
        let half = MAX_SHAPE_WORDS / 2;
        words.splice(half..words.len() - half, ["…".to_owned()]);
    }
    words.join(" ")
}

/// Masks each text in quotes, such as `'pear'`. JSON keeps its texts, which name a service's error.
fn without_quoted_values(error: &str) -> String {
    let (mut masked, mut rest) = (String::new(), error);
    while let Some(at) = rest.find(['\'', '"', '{']).filter(|at| !rest[*at..].starts_with('{')) {
        let (quote, after) = rest[at..].split_at(1);
        masked.push_str(&rest[..at]);
        // An apostrophe stands inside a word.
        let opens = !masked.ends_with(char::is_alphanumeric);
        let closes = |end: &usize| !after[end + 1..].starts_with(char::is_alphanumeric);
        let end = after.match_indices(quote).map(|(end, _)| end).find(closes).filter(|_| opens);
        masked.push_str(if end.is_some() { "'…'" } else { quote });
        rest = end.map_or(after, |end| &after[end + 1..]);
    }
    masked + rest
}

/// Splits at white space, but keeps a quoted path in one piece.
fn words_of(text: &str) -> impl Iterator<Item = &str> {
    let mut rest = text;
    std::iter::from_fn(move || {
        rest = rest.trim_start();
        let first = rest.chars().next()?;
        let quoted = "\"'`".contains(first).then(|| rest[1..].split_once(first)).flatten();
        let skip =
            quoted.filter(|(inner, _)| is_path(inner)).map_or(0, |(inner, _)| inner.len() + 1);
        let end = rest[skip..].find(char::is_whitespace).map_or(rest.len(), |at| skip + at);
        let word;
        (word, rest) = rest.split_at(end);
        Some(word)
    })
}

fn is_path(word: &str) -> bool {
    let is_extension = |end: &str| {
        (2..=4).contains(&end.len())
            && end.starts_with(|c: char| c.is_ascii_alphabetic())
            && end.chars().all(|c| c.is_ascii_alphanumeric())
    };
    let is_field = word.starts_with("payload.");
    word.contains(['/', '\\'])
        || (!is_field && word.rsplit_once('.').is_some_and(|(_, end)| is_extension(end)))
}

fn mask(word: &str) -> String {
    if let Some((key, value)) = word.split_once('=').filter(|(key, _)| !is_path(key)) {
        return format!("{}={}", mask_value(key), mask_value(value));
    }
    mask_value(word).to_owned()
}

fn mask_value(word: &str) -> &str {
    let is_hex = word.len() >= 6 && word.chars().all(|c| c.is_ascii_hexdigit() || c == '-');
    if word.contains('@') && !word.contains('/') {
        "<address>"
    } else if is_path(word) {
        "<path>"
    } else if is_hex || word.contains(|c: char| c.is_ascii_digit()) {
        "<n>"
    } else {
        word
    }
}

/// A group's id: eight hex digits that are the same in every run and on every machine.
pub fn group_id(queue: &str, reason: Reason, shape: &str) -> String {
    let name = format!("{queue}\n{reason}\n{shape}");
    let mut id = Uuid::new_v5(&Uuid::NAMESPACE_OID, name.as_bytes()).to_string();
    id.truncate(8);
    id
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn ids_numbers_and_paths_are_masked() {
        for (error, shape) in [
            ("cannot open /scans/a.pdf: denied", "cannot open <path>: denied"),
            ("\"my scans/tax form.pdf\" is encrypted", "'…' is encrypted"),
            ("can't use 'o'clock' or \"it's\" (isn't known)", "can't use '…' or '…' (isn't known)"),
            (r#"refused: {"error": "no_key"}"#, r#"refused: {"error": "no_key"}"#),
            ("invoice.pdf timed out after 1.5s", "<path> timed out after <n>"),
            ("job 019b5635-6a00-7c1e-9f3a-2b8d4c6e0a11 (user=7)", "job <n> (user=<n>)"),
            ("no mailbox <a@example.org>", "no mailbox <<address>>"),
            ("payload.path: missing field `path`", "payload.path: missing field `path`"),
        ] {
            assert_eq!(error_shape(error), shape);
        }
    }

    #[test]
    fn long_errors_that_differ_at_the_end_stay_apart() {
        let trace = "at frame ".repeat(100);
        assert_ne!(
            error_shape(&format!("{trace} KeyError")),
            error_shape(&format!("{trace} OSError"))
        );
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn numbers_never_change_the_shape(text in "[ -~é€]{0,40}", a: u64, b: u64) {
            prop_assert_eq!(error_shape(&format!("{text} {a}")), error_shape(&format!("{text} {b}")));
        }
    }
}
