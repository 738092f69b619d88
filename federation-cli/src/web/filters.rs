//! How templates write figures, times and other people's text.

use std::time::Duration;

use chrono::{DateTime, Utc};
use minijinja::{Environment, HtmlEscape, Value, escape_formatter};

use super::links::encode;
use crate::text;
pub use crate::text::{many as counted, number};

/// Stands for a figure that is not known, which is not the same as 0.
const UNKNOWN: &str = "–";

pub fn add_to(templates: &mut Environment<'_>) {
    templates.set_formatter(|out, state, value| match value.as_str() {
        _ if value.is_none() => Ok(()),
        Some(text) if text.contains(is_deceptive) => {
            let shown = visible(text);
            let shown = if value.is_safe() { Value::from_safe_string(shown) } else { shown.into() };
            escape_formatter(out, state, &shown)
        }
        _ => escape_formatter(out, state, value),
    });
    templates.add_filter("number", |count: Option<u64>| known(count.map(number)));
    templates.add_filter("counted", |count: u64, noun: &str| counted(count, noun));
    templates.add_filter("span", |seconds: Option<f64>| {
        known(seconds.and_then(|it| Duration::try_from_secs_f64(it).ok()).map(text::span))
    });
    templates.add_filter("rate", |rate: Option<f64>| known(rate.map(text::rate)));
    templates
        .add_filter("rough_amount", |amount: Option<f64>| known(amount.map(text::rough_amount)));
    templates.add_filter("amount", |amount: Option<f64>| known(amount.map(text::amount)));
    templates.add_filter("per_minute", |rate: Option<f64>| {
        known(rate.map(|it| {
            if it < 1.0 / 6.0 {
                format!("{:.1}", 60.0 * it)
            } else {
                number((60.0 * it).round() as u64)
            }
        }))
    });
    templates.add_filter("took", |seconds: Option<f64>| {
        known(seconds.and_then(|it| match it {
            ..1.0 => Some(format!("{:.0} ms", 1000.0 * it.max(0.0))),
            ..60.0 => Some(format!("{it:.1} s")),
            _ => Duration::try_from_secs_f64(it).ok().map(text::span),
        }))
    });
    templates.add_filter("local", |time: Option<&str>| {
        known(
            time.and_then(|it| DateTime::parse_from_rfc3339(it).ok())
                .map(|it| it.format("%a %b %-d, %H:%M").to_string()),
        )
    });
    templates.add_filter("short", |text: &str, width: usize| text::short(text, width));
    templates.add_filter("headline", |error: &str| crate::ops::headline(error).to_owned());
    templates.add_filter("word", |name: &str| text::shell_word(name));
    templates.add_filter("encode", encode);
    templates.add_filter("ago", ago);
    templates.add_filter("prose", prose);
}

fn known(text: Option<String>) -> String {
    text.unwrap_or_else(|| UNKNOWN.to_owned())
}

/// Whether it is invisible, or reorders the text around it.
fn is_deceptive(c: char) -> bool {
    text::steers_terminal(c) && !c.is_ascii_whitespace()
}

/// The escapes are JSON's, so a payload in a form still means the same.
fn visible(text: &str) -> String {
    let shown = |c| if is_deceptive(c) { format!("\\u{:04x}", c as u32) } else { c.to_string() };
    text.chars().map(shown).collect()
}

/// An RFC 3339 time as `3m 5s ago` or `in 2h 10m`, with the exact time as its title.
fn ago(time: Option<&str>) -> Value {
    let Some(at) = time.and_then(|it| DateTime::parse_from_rfc3339(it).ok()) else {
        return UNKNOWN.into();
    };
    let distance = Utc::now() - at.to_utc();
    let length = text::span(distance.abs().to_std().unwrap_or_default());
    let words = match distance.num_seconds() {
        0 => "just now".to_owned(),
        1.. => format!("{length} ago"),
        _ => format!("in {length}"),
    };
    let exact = text::time(at.into());
    Value::from_safe_string(format!(r#"<time datetime="{exact}" title="{exact}">{words}</time>"#))
}

/// One of our messages as a sentence, with what it has in backticks as code.
fn prose(message: &str) -> Value {
    let first_word = message.split([' ', ',']).next().unwrap_or_default();
    let mut message = message.to_owned();
    // A name keeps its case.
    if first_word.chars().all(|c| c.is_ascii_lowercase()) {
        message.get_mut(..1).into_iter().for_each(str::make_ascii_uppercase);
    }
    if !message.ends_with(['.', '?', '…']) {
        message.push('.');
    }
    let last = message.matches('`').count();
    let part = |(at, part): (usize, &str)| match at % 2 {
        0 => HtmlEscape(part).to_string(),
        _ if at == last => format!("`{}", HtmlEscape(part)),
        _ => format!("<code>{}</code>", HtmlEscape(part)),
    };
    Value::from_safe_string(message.split('`').enumerate().map(part).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rendered(source: &str, text: &str) -> String {
        let mut templates = Environment::new();
        add_to(&mut templates);
        templates.render_named_str("a.html", source, minijinja::context! { text }).unwrap()
    }

    #[test]
    fn other_peoples_text_stays_text() {
        assert_eq!(rendered("{{ text }}", "<b>\u{202e}\n"), "&lt;b&gt;\\u202e\n");
        assert_eq!(
            rendered("{{ text|prose }}", "run `a <b>` or ` <i>\u{7}"),
            "Run <code>a &lt;b&gt;</code> or ` &lt;i&gt;\\u0007."
        );
    }

    #[test]
    fn thousands_are_grouped() {
        assert_eq!([0, 999, 1000, 1_020_003].map(number), ["0", "999", "1,000", "1,020,003"]);
    }
}
