//! Finds and masks the passwords in free text, such as an error that quotes a
//! connection string. Where the text is ambiguous, it masks too much rather than too little.

use std::ops::Range;

const MASK: &str = "***";
/// A setting whose name ends in one of these holds a password.
const PASSWORD_NAMES: [&str; 6] = ["password", "passwd", "passphrase", "pwd", "pass", "secret"];
/// These names mark a secret only before `=`. Before `:` they would also match a parser's
/// `unexpected token: "x"`.
const KEY_NAMES: [&str; 7] =
    ["token", "apikey", "api_key", "api-key", "accountkey", "accesskey", "access_key"];

/// The text with `***` in place of each password. It takes linear time.
pub fn mask_passwords(text: &str) -> String {
    let mut found = in_settings(text);
    // Some JSON encoders escape slashes.
    for separator in ["://", r":\/\/"] {
        found.extend(in_urls(text, separator));
    }
    found.extend(
        text.split(char::is_whitespace)
            .filter_map(|word| Some(range_of(in_address_without_scheme(word)?, text))),
    );
    found.sort_by_key(|range| range.start);

    let (mut masked, mut done) = (String::with_capacity(text.len()), 0);
    for range in found.into_iter().filter(|range| !range.is_empty()) {
        if range.start >= done {
            masked.extend([&text[done..range.start], MASK]);
        }
        done = done.max(range.end);
    }
    masked + &text[done..]
}

/// Where `part`, which is a slice of `text`, lies in it.
fn range_of(part: &str, text: &str) -> Range<usize> {
    let start = part.as_ptr().addr() - text.as_ptr().addr();
    start..start + part.len()
}

fn in_urls<'a>(text: &'a str, separator: &'a str) -> impl Iterator<Item = Range<usize>> + 'a {
    let parts = text.split(separator);
    parts.clone().zip(parts.skip(1)).filter_map(move |(before, rest)| {
        let is_web = ["http", "https", "ws", "wss"].iter().any(|scheme| ends_with(before, scheme));
        Some(range_of(in_url(rest, is_web)?, text))
    })
}

/// The password in what follows `scheme://`. People paste passwords into URLs
/// without escaping them, so one may hold `/`, `@`, `#`, `?` or a space.
fn in_url(rest: &str, is_web: bool) -> Option<&str> {
    let line = rest.lines().next()?;
    let user_end = line.find(|c: char| ":/?#[;\"".contains(c) || c.is_whitespace());
    let (user, after_user) = line.split_at(user_end.unwrap_or(line.len()));
    let Some(after_colon) = after_user.strip_prefix(':') else {
        // In `https://TOKEN@host` the user is the secret.
        return user.rsplit_once('@').filter(|_| is_web).map(|(token, _host)| token);
    };

    let first_at = after_colon.find('@')?;
    let head = &after_colon[..first_at];
    let after_digits = head.trim_start_matches(|c: char| c.is_ascii_digit());
    let port = &head[..head.len() - after_digits.len()];
    let may_be_port =
        port.parse::<u16>().is_ok() && !after_digits.starts_with(char::is_alphanumeric);
    let is_prose = head.contains(char::is_whitespace) && (may_be_port || head.starts_with(' '));
    // `http://host:80/a@b` and `postgres://host:5432/db?user=a@b` have no password.
    let is_path = may_be_port
        && after_digits.starts_with(['/', '?', '\\', '"'])
        && (is_web || head.split_once('?').is_some_and(|(_, query)| query.contains('=')));
    if is_prose || is_path {
        return None;
    }
    let tail = until(&after_colon[first_at..], char::is_whitespace);
    // In JSON, the URL ends with its string.
    let tail = tail.split("\",").next()?;
    Some(&after_colon[..first_at + tail.rfind('@')?])
}

/// Go's `user:password@tcp(host)/db`, Oracle's `jdbc:oracle:thin:user/password@host`,
/// and `user:password@host:port`.
fn in_address_without_scheme(word: &str) -> Option<&str> {
    let (credentials, address) = word.rsplit_once('@')?;
    if let Some((_, login)) = credentials.split_once("jdbc:oracle:") {
        return Some(login.split_once('/')?.1);
    }
    let has_port = address.split_once(':').is_some_and(|(host, rest)| {
        host.chars().all(|c| c.is_alphanumeric() || "-._".contains(c))
            && until(rest, |c| !c.is_alphanumeric()).parse::<u16>().is_ok()
    });
    let is_address = has_port || address.starts_with("tcp(") || address.starts_with("unix(");
    let is_url = credentials.contains("://") || credentials.contains(r":\/\/");
    (is_address && !is_url).then_some(credentials.split_once(':')?.1)
}

/// The values of `password=…` and its like: in a query, a libpq, ODBC or ADO.NET
/// string, an environment, JSON, or a printed dictionary or struct.
fn in_settings(text: &str) -> Vec<Range<usize>> {
    let (mut found, mut done) = (Vec::new(), 0);
    for (at, separator) in text.match_indices(['=', ':']) {
        if at >= done
            && let Some(value) = setting_value(&text[done..at], separator, &text[at + 1..])
        {
            let range = range_of(value, text);
            done = range.end;
            found.push(range);
        }
    }
    found
}

fn setting_value<'a>(before: &str, separator: &str, after: &'a str) -> Option<&'a str> {
    let name = before.trim_end_matches([' ', '"', '\'', '\\']);
    let is_named = |names: &[&str]| names.iter().any(|end| ends_with(name, end));
    let is_secret = is_named(&PASSWORD_NAMES) || (separator == "=" && is_named(&KEY_NAMES));
    if !is_secret || ends_with(name, "bypass") {
        return None;
    }
    // Ruby and PHP print `=>`.
    let is_arrow = after.starts_with("> ") || after.starts_with(">\"");
    let value = after[usize::from(is_arrow)..].trim_start_matches(' ');
    if let Some(quoted) = quoted(value.strip_prefix("Some(").unwrap_or(value)) {
        return Some(quoted);
    } else if separator == ":" && after.starts_with([' ', ':']) {
        // "wrong password: try again" is a sentence, and `secret::Error` is a path.
        return None;
    }
    let before_name = name.trim_end_matches(|c: char| c.is_alphanumeric() || "_-.".contains(c));
    Some(match before_name.trim_end_matches(' ').chars().next_back() {
        Some('?' | '&') => until(value, |c| c == '&' || c.is_whitespace()),
        Some(';') => until(value, |c| c == ';' || c == '\n'),
        _ => until(value, char::is_whitespace),
    })
}

/// What is inside the quotes or braces that `text` starts with. A closing mark
/// is escaped by doubling it, and a quote also by a backslash.
fn quoted(text: &str) -> Option<&str> {
    let marks = [("\\\"", "\\\""), ("\"", "\""), ("'", "'"), ("{", "}")];
    let (inside, close) =
        marks.iter().find_map(|(open, close)| Some((text.strip_prefix(open)?, *close)))?;
    // Inside an escaped string, the backslash that escapes is itself escaped.
    let escape = if close.len() == 2 { r"\\" } else { r"\" };
    let mut rest = inside;
    while !rest.is_empty() && !rest.starts_with('\n') {
        if let Some(after) = rest.strip_prefix(close) {
            let Some(after_double) = after.strip_prefix(close) else { break };
            rest = after_double;
            continue;
        }
        if let Some(escaped) = rest.strip_prefix(escape).filter(|_| close != "}") {
            rest = escaped;
            if let Some(after) = rest.strip_prefix(close).or(rest.strip_prefix(escape)) {
                rest = after;
            }
            continue;
        }
        rest = &rest[rest.ceil_char_boundary(1)..];
    }
    Some(&inside[..inside.len() - rest.len()])
}

fn until(text: &str, is_end: impl Fn(char) -> bool) -> &str {
    &text[..text.find(is_end).unwrap_or(text.len())]
}

/// Whether `text` ends with `end`, ignoring ASCII case.
fn ends_with(text: &str, end: &str) -> bool {
    let start = text.len().checked_sub(end.len());
    start.and_then(|start| text.get(start..)).is_some_and(|it| it.eq_ignore_ascii_case(end))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use crate::cause::bounded;

    /// Each form, with `<>` for the password, and the punctuation that it allows unescaped.
    const FORMS: &[(&str, &str)] = &[
        ("postgres://app:<>@db:5432/x", "/@:#?%&=+;,'\"(){}[]\\!$"),
        ("postgres://app:<>@db/x?sslmode=require", "/:#?% "),
        ("postgres://app:1234/<>@db/x", "/@#"),
        ("postgres://app@server:<>@server.example:5432/x", "/@:#"),
        ("redis://:<>@[::1]:6379/0", "/@:#?"),
        ("https://me:<>@example.com/a", "/@:#?"),
        ("https://<>@example.com/a.git", "_-"),
        ("amqp://u:<>@a/%2f,amqp://u:<>@b/%2f", "/@:#?"),
        (r#"{"url":"mysql:\/\/u:<>@db\/x","by":"a@b"}"#, "@:#?"),
        ("jdbc:postgresql://db/x?user=u&password=<>&ssl=true", "/@:#?%=;"),
        ("jdbc:sqlserver://db;user=u;password=<>;encrypt=true", "/@:#?%=& "),
        ("jdbc:oracle:thin:scott/<>@db:1521/x", "/@#"),
        ("app:<>@tcp(db:3306)/x", "/@:#?"),
        ("app:<>@db:5432/x", "/@:#?"),
        ("host=db password=<> dbname=x", "/@:#?%&=;,"),
        (r"host=db password = '<>\'<>' dbname=x", "/@:#?%&=;, \""),
        ("Server=db; Pwd={<>}}<>}; Uid=u", "/@:;= '\"\\"),
        (r#"Server=db;Password="<>""<>";User Id=u"#, "/@:;= '"),
        ("AccountName=a;AccountKey=<>;EndpointSuffix=x", "/+="),
        ("PGPASSWORD=<> psql", "/@:#?%&=;"),
        ("mysql --password=<> x", "/@:#?%&=;"),
        (r#"{"password": "<>\"<>", "port": 1}"#, "/@:;=, '{}"),
        (r#""{\"password\":\"<>\\\"<>\",\"port\":1}""#, "/@:;=, '{}"),
        ("{'user': 'u', 'passwd': '<>'}", "/@:;=, \"{}"),
        (r#"{"password"=>"<>"}"#, "/@:;=, '{}"),
        ("{User:u Password:<> Port:1}", "/@:;=,"),
        (r#"Options { password: Some("<>"), port: 1 }"#, "/@:;=, '{}"),
    ];

    #[test]
    fn only_the_password_is_masked() {
        for (form, _) in FORMS.iter().filter(|(form, _)| form.matches("<>").count() == 1) {
            let expected = form.replace("1234/", "").replace("<>", "***");
            assert_eq!(bounded(&form.replace("<>", "s3cret")), expected);
        }
    }

    #[test]
    fn text_without_a_password_is_unchanged() {
        for text in [
            "GET http://host:80/a@b and https://registry.example/@scope/name failed",
            "http://[::1]:8080/users/pat@example.com",
            "postgres://app@db:5432/x refused pat@example.com",
            "postgres://db:5432/x?user=app@server",
            "smtp://mail: no mailbox pat@example.com",
            r#"{"url":"http://host:80","by":"pat@example.com"}"#,
            "wrong password: try again; unexpected token: \"}\"; bypass=true",
            "mailto:pat@example.com, image:1.2@sha256:12ab, git@example.com:22/x",
        ] {
            assert_eq!(bounded(text), text);
        }
    }

    #[test]
    fn megabytes_of_near_misses_are_handled() {
        for unit in ["://a:", "pwd:", "pwd='", ":", " =", "a:b@", "x://1@"] {
            assert!(bounded(&unit.repeat(200_000)).len() <= 2048);
        }
    }

    fn form_and_password() -> impl Strategy<Value = (&'static str, String)> {
        prop::sample::select(FORMS).prop_flat_map(|(form, punctuation)| {
            let marks = prop::sample::select(punctuation.chars().collect::<Vec<_>>());
            // No form contains these letters, so one that survives masking is a leaked password.
            let parts = prop::collection::vec((marks, "[ZЖ][Z0-9]{0,3}"), 0..5);
            let join =
                |parts: Vec<_>| parts.iter().map(|(mark, run)| format!("{mark}{run}")).collect();
            (Just(form), parts.prop_map(join).prop_map(|rest: String| format!("Z{rest}")))
        })
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 2000, ..crate::seeded() })]
        #[test]
        fn no_part_of_a_password_is_left(
            (form, password) in form_and_password(),
            before in "(|error: |see http://docs:80/a\n|é \\()",
            after in "(|: refused|\\) for pat@example\\.com|\nnext)",
        ) {
            let masked = bounded(&format!("{before}{}{after}", form.replace("<>", &password)));
            prop_assert!(!masked.contains(['Z', 'Ж']), "{masked}");
            prop_assert!(masked.starts_with(&before), "{masked}");
            // A cause is masked again whenever it is read from a header.
            prop_assert_eq!(bounded(&masked), masked);
        }

        #[test]
        fn any_text_is_masked_without_a_panic(text in r#"(://|pwd|Some\(|[:=@/\\"'{}>;?& é\n1]){0,24}"#) {
            let masked = bounded(&text);
            prop_assert!(masked == text || masked.contains("***"));
        }
    }
}
