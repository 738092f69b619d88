//! A job's cause: error text that is short and safe enough for a header, a log and a database row.

use std::error::Error;

use crate::passwords::mask_passwords;

const MAX_CAUSE_BYTES: usize = 2048;
const ELLIPSIS: &str = " … ";

/// The error and its sources, joined by colons and passed through [`bounded`].
pub fn describe(error: &(dyn Error + 'static)) -> String {
    let mut text = error.to_string();
    for source in std::iter::successors(error.source(), |&error| error.source()).take(16) {
        let source = source.to_string();
        // Many errors already quote their source, which is then not repeated.
        if !text.contains(&source) {
            text = format!("{text}: {source}");
        }
    }
    bounded(&text)
}

/// Cuts the text to 2 KiB, and leaves no NUL or password in it. A long text loses its
/// middle, because the start says what failed and the end says why.
pub fn bounded(text: &str) -> String {
    let text = mask_passwords(text).replace('\0', "\u{fffd}");
    if text.len() <= MAX_CAUSE_BYTES {
        return text;
    }
    let half = (MAX_CAUSE_BYTES - ELLIPSIS.len()) / 2;
    let head = &text[..text.floor_char_boundary(half)];
    let tail = &text[text.ceil_char_boundary(text.len() - half)..];
    format!("{head}{ELLIPSIS}{tail}")
}

/// The last `max_bytes` of a text. Passwords are masked first, because a cut
/// could remove the part by which one is recognised.
pub fn ending(text: &str, max_bytes: usize) -> String {
    let text = mask_passwords(text);
    text[text.ceil_char_boundary(text.len().saturating_sub(max_bytes))..].trim_start().to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn passwords_in_urls_are_masked() {
        assert_eq!(
            bounded("no postgres://app:s@cret@db:5432/x nor http://host:80/a@b"),
            "no postgres://app:***@db:5432/x nor http://host:80/a@b"
        );
    }

    #[test]
    fn a_cut_inside_a_url_does_not_expose_its_password() {
        assert_eq!(ending("no postgres://app:s3cret@db", 9), "pp:***@db");
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn long_text_keeps_both_ends(unit in "[aé€😀]{1,5}", times in 0usize..3000) {
            let text = bounded(&format!("<{}>", unit.repeat(times)));
            prop_assert!(text.len() <= MAX_CAUSE_BYTES);
            prop_assert!(text.starts_with('<') && text.ends_with('>'));
        }
    }
}
