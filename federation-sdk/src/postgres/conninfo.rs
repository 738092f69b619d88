//! Splits a connection string into its settings, as libpq does. It is a URL, or words such as
//! `host=db user=app`. Any part may be a piece of a password, so no error quotes one.

use std::collections::BTreeMap;

use percent_encoding::percent_decode_str;

pub(super) type Settings = BTreeMap<String, String>;

pub(super) fn parse(text: &str) -> Option<Settings> {
    let text = text.trim();
    let mut settings = match text.split_once("://") {
        // A scheme may name a driver, as SQLAlchemy's `postgresql+psycopg` does.
        Some((scheme, rest)) if scheme.starts_with("postgres") => of_url(rest),
        _ => of_words(text),
    }?;
    settings.retain(|_, value| !value.is_empty());
    Some(settings)
}

fn of_url(url: &str) -> Option<Settings> {
    let (place, query) = url.split_once('?').unwrap_or((url, ""));
    let (authority, database) = place.split_once('/').unwrap_or((place, ""));
    let (login, servers) = authority.rsplit_once('@').unwrap_or(("", authority));
    // An `@` here shows that an unescaped `/` or `?` has cut the password in two.
    if database.contains('@') || query.contains('@') {
        return None;
    }
    let (user, password) = login.split_once(':').unwrap_or((login, ""));
    let (hosts, ports): (Vec<_>, Vec<_>) = servers
        .split(',')
        .map(|server| match server.rsplit_once(':') {
            Some((host, port)) if !server.ends_with(']') => (host.trim_matches(['[', ']']), port),
            _ => (server.trim_matches(['[', ']']), ""),
        })
        .unzip();
    let (hosts, ports) = (hosts.join(","), ports.join(","));
    let parts = [
        ("user", user),
        ("password", password),
        ("host", &hosts),
        ("port", &ports),
        ("dbname", database),
    ];
    let parameters = query.split('&').filter(|it| !it.is_empty()).map(|it| it.split_once('='));
    let decode = |text| Some(percent_decode_str(text).decode_utf8().ok()?.into_owned());
    let pairs = parts.into_iter().map(Some).chain(parameters);
    pairs.map(|pair| pair.and_then(|(name, value)| decode(name).zip(decode(value)))).collect()
}

fn of_words(mut text: &str) -> Option<Settings> {
    let mut settings = Settings::new();
    while !text.is_empty() {
        let (name, rest) = text.split_once('=')?;
        let mut characters = rest.trim_start().chars();
        let is_quoted = characters.as_str().starts_with('\'') && characters.next().is_some();
        let mut value = String::new();
        loop {
            match characters.next() {
                Some('\\') => value.extend(characters.next()),
                Some('\'') if is_quoted => break,
                Some(next) if is_quoted || !next.is_whitespace() => value.push(next),
                None if is_quoted => return None,
                _ => break,
            }
        }
        let name = Some(name.trim()).filter(|name| !name.contains([':', '/', ' ']))?;
        settings.insert(name.to_owned(), value);
        text = characters.as_str().trim_start();
    }
    Some(settings)
}

#[cfg(test)]
mod tests {
    use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn both_forms_give_the_same_settings_for_any_password(password in "\\PC{1,12}") {
            let encoded = utf8_percent_encode(&password, NON_ALPHANUMERIC);
            let url = parse(&format!("postgres://app:{encoded}@[::1]:5,db/shop?sslmode=require"));
            let quoted = password.replace('\\', r"\\").replace('\'', r"\'");
            let words = "user=app host = ::1,db port=5, dbname=shop sslmode=require";
            prop_assert_eq!(&url, &parse(&format!("{words} password='{quoted}'")));
            prop_assert_eq!(&url.unwrap()["password"], &password);
        }

        #[test]
        fn no_unescaped_password_becomes_a_host_or_a_database(password in "[0-9]?[x/?#@:=&]{1,6}") {
            if let Some(settings) = parse(&format!("postgres://app:{password}@db/shop")) {
                let server = (settings.get("host").map(String::as_str), settings.get("dbname").map(String::as_str));
                prop_assert_eq!(server, (Some("db"), Some("shop")));
            }
        }
    }
}
