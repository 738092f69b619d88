//! Words that often name a column.
//!
//! `text,label` and `pat,eng` have the same form, so only their words show that one is a
//! header.

const USUAL_NAMES: &str = "account address age amount answer author body category city class \
    code comment company content count country currency customer date day department \
    description email field file filename firstname format group id item key kind label lang \
    language lastname level location message month name note notes number owner path phone \
    price priority product prompt quantity query question region role score sentence size sku \
    source state status subject surname tag tags target term text time title token type url \
    user username value version word year";

/// Whether the text is such a word, or two words that end in one, such as `First name`.
pub(super) fn is_usual_name(text: &str) -> bool {
    let mut words = text.rsplit([' ', '_']);
    let last = words.next().unwrap_or_default();
    words.count() <= 1 && USUAL_NAMES.split(' ').any(|name| name.eq_ignore_ascii_case(last))
}
