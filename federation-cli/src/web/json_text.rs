//! Lays out JSON without parsing it, so that numbers keep their digits and fields their order.

/// How much of a payload or a result a page shows.
const SHOWN_BYTES: usize = 64 * 1024;

/// One value a line. A text that is too long for a page is cut, and ends with `…`.
pub fn indented(json: &str) -> String {
    let end = json.floor_char_boundary(SHOWN_BYTES);
    let (mut text, mut depth, mut has_opened) = (String::new(), 0usize, false);
    let new_line = |text: &mut String, depth| *text += &format!("\n{}", "  ".repeat(depth));
    for (c, is_quoted) in significant(&json[..end]) {
        let closes = !is_quoted && matches!(c, '}' | ']');
        depth = depth.saturating_sub(closes.into());
        // An empty object or array stays on its line.
        if has_opened != closes {
            new_line(&mut text, depth);
        }
        text.push(c);
        has_opened = !is_quoted && matches!(c, '{' | '[');
        depth += usize::from(has_opened);
        match c {
            ',' if !is_quoted => new_line(&mut text, depth),
            ':' if !is_quoted => text.push(' '),
            _ => {}
        }
    }
    if end < json.len() { text + "…" } else { text }
}

/// Valid JSON on one line.
pub fn compact(json: &str) -> String {
    significant(json).map(|(c, _)| c).collect()
}

/// Each character but the space between tokens, and whether it is within a string.
fn significant(json: &str) -> impl Iterator<Item = (char, bool)> {
    let (mut is_quoted, mut is_escaped) = (false, false);
    json.chars().filter_map(move |c| {
        is_quoted ^= c == '"' && !is_escaped;
        is_escaped = is_quoted && c == '\\' && !is_escaped;
        (is_quoted || !c.is_ascii_whitespace()).then_some((c, is_quoted))
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    #[test]
    fn numbers_keep_their_digits_and_fields_their_order() {
        assert_eq!(indented(r#"{"b":1.10, "a":[ ]}"#), "{\n  \"b\": 1.10,\n  \"a\": []\n}");
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn the_layouts_are_those_of_a_json_writer(text in "[{}\\[\\]\",: \\\\é\n]{0,8}") {
            let value = json!({&text: [text, {}, [1, {"a": null}]]});
            prop_assert_eq!(indented(&value.to_string()), format!("{value:#}"));
            prop_assert_eq!(compact(&format!("{value:#}")), value.to_string());
        }
    }
}
