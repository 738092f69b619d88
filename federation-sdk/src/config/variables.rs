//! Reads variables from the environment, and then from `.env`. Other tools often share that file,
//! so a malformed line is an error only if it sets a variable that we would use.

use std::{collections::HashMap, env, io, path::Path};

use crate::error::Error;

/// Our variables whose names do not start with `FEDERATION_`.
const OURS: [&str; 8] = [
    "AMQP_URL",
    "AMQP_MANAGEMENT_URL",
    "AMQP_CA_FILE",
    "AMQP_CERT_FILE",
    "AMQP_KEY_FILE",
    "AMQP_HEARTBEAT_SEC",
    "AMQP_PUBLISH_TIMEOUT_SEC",
    "RUST_LOG",
];
/// The password's variable. It is not in `OURS`, because a URL with a password does not need it.
pub(super) const PASSWORD: &str = "RABBITMQ_PASSWORD";
/// The most lines that one quoted value may span.
const MAX_VALUE_LINES: usize = 200;

/// The variables of the environment and of `.env`, where the environment wins. The
/// process's environment is never changed.
#[derive(Default)]
pub(crate) struct Variables {
    values: HashMap<String, String>,
    /// The settings of the file that may not be what their author meant.
    warnings: HashMap<String, (usize, ParseWarning)>,
    unreadable: Option<io::Error>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum ParseWarning {
    Malformed,
    /// A `$NAME` in the value was replaced by that variable's value.
    Expanded,
}

impl Variables {
    /// Reads `.env` in the current folder, if there is such a file.
    pub(crate) fn load() -> Result<Self, Error> {
        let variables = match std::fs::read(".env") {
            Ok(bytes) => Self::parse(&String::from_utf8_lossy(&bytes)),
            // Python's virtual environments are often folders of this name.
            Err(_) if Path::new(".env").is_dir() => Self::default(),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Self::default(),
            Err(error) => Self { unreadable: Some(error), ..Self::default() },
        };
        let is_ours = |name: &str| OURS.contains(&name) || name.starts_with("FEDERATION_");
        let malformed =
            variables.warnings.iter().filter(|(_, (_, it))| *it == ParseWarning::Malformed);
        let faults = malformed.filter(|(name, _)| is_ours(name));
        match faults.filter_map(|(name, _)| variables.hint(name)).min() {
            Some(fault) => Err(Error::config(fault)),
            None => Ok(variables),
        }
    }

    /// Parses each setting alone, so that a stray quote in one cannot swallow the next.
    fn parse(text: &str) -> Self {
        let lines: Vec<&str> = text.trim_start_matches('\u{feff}').split_inclusive('\n').collect();
        let (mut warnings, mut sound, mut at) = (HashMap::new(), String::new(), 0);
        while at < lines.len() {
            let (number, (name, value)) = (at + 1, lines[at].split_once('=').unwrap_or_default());
            let name = name.split_whitespace().last().filter(|_| !name.contains('#'));
            let quote = value.trim_start().chars().next().filter(|c| matches!(c, '"' | '\''));
            let may_end =
                |end: &usize| *end == at || quote.is_some_and(|q| lines[*end].contains(q));
            let ends = (at..lines.len().min(at + MAX_VALUE_LINES)).filter(may_end);
            let found = ends
                .map(|end| (end, lines[at..=end].concat() + "\n"))
                .find_map(|(end, setting)| Some((end, value_of(&setting)?, setting)));
            let warning = match found {
                Some((end, value, setting)) => {
                    at = end;
                    sound += &setting;
                    is_expanded(&setting, &value).then_some(ParseWarning::Expanded)
                }
                None => Some(ParseWarning::Malformed),
            };
            match (name, warning) {
                (Some(name), Some(warning)) => {
                    _ = warnings.insert(name.to_owned(), (number, warning))
                }
                (Some(name), None) => _ = warnings.remove(name),
                (None, _) => {}
            }
            at += 1;
        }
        // A value may refer to an earlier one, so the well-formed settings are read together.
        let values = dotenvy::from_read_iter(sound.as_bytes()).flatten().collect();
        Self { values, warnings, unreadable: None }
    }

    /// An empty variable in the environment hides the file's, and counts as unset.
    pub(crate) fn get(&self, name: &str) -> Option<String> {
        let value = env::var(name).ok().or_else(|| self.values.get(name).cloned());
        value.filter(|value| !value.is_empty())
    }

    /// Why the file may have given `name` a wrong value, or none. It never quotes the value.
    pub(crate) fn hint(&self, name: &str) -> Option<String> {
        let (line, warning) = self.warnings.get(name).filter(|_| env::var(name).is_err())?;
        Some(match warning {
            ParseWarning::Malformed => format!(
                "{name} on line {line} of .env cannot be read: save the file as UTF-8, and put a \
                 value that has a space, a backslash or a $ in single quotes"
            ),
            ParseWarning::Expanded => format!(
                "{name} on line {line} of .env has a $, which was read as the start of a \
                 variable: if it is part of the password, put the value in single quotes"
            ),
        })
    }

    /// The hints for a login with the URL in variable `url`.
    pub(crate) fn login_hints(&self, url: &str) -> Vec<String> {
        let has_password =
            |url: String| url::Url::parse(&url).is_ok_and(|it| it.password().is_some());
        let password = self.hint(PASSWORD).filter(|_| !self.get(url).is_some_and(has_password));
        self.hint(url).into_iter().chain(password).collect()
    }

    /// Why `.env` could not be read, if it could not.
    pub(super) fn unreadable(&self) -> Option<String> {
        self.unreadable.as_ref().map(|error| format!(".env cannot be read: {error}"))
    }
}

/// The value of one well-formed setting. dotenvy's error is dropped because it quotes the line.
fn value_of(setting: &str) -> Option<String> {
    let (_, value) = dotenvy::from_read_iter(setting.as_bytes()).next()?.ok()?;
    Some(value).filter(|value| !value.contains(char::REPLACEMENT_CHARACTER))
}

/// Whether the value has fewer dollar signs than were written for it.
fn is_expanded(setting: &str, value: &str) -> bool {
    const PLAIN: &str = "\u{e000}";
    let unexpanded = value_of(&setting.replace("\\$", PLAIN).replace('$', PLAIN));
    unexpanded.is_some_and(|it| it.matches(PLAIN).count() > value.matches('$').count())
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::{collection::vec, prelude::*};

    #[test]
    fn a_file_that_dotenvy_reads_whole_gives_the_same_values() {
        let text =
            "# a=b\r\nexport A = 1 # one\r\nB=\"two\r\nC=lines\"\n\nD=${A}x\nE='$A'\nA=2\nF=";
        let whole: HashMap<_, _> =
            dotenvy::from_read_iter(text.as_bytes()).map(Result::unwrap).collect();
        assert_eq!((Variables::parse(text).values, whole.len()), (whole, 5));
    }

    #[test]
    fn only_a_dollar_that_was_replaced_is_doubted() {
        for (value, is_doubted) in [
            ("ab$cd9xy", true),
            ("\"ab$cd-\"", true),
            ("ab$", true),
            ("'ab$cd'", false),
            ("ab\\$cd", false),
            ("'a\\$b'", false),
            ("ab # costs $5", false),
        ] {
            let warning = Variables::parse(&format!("A=1\nB={value}")).warnings.remove("B");
            assert_eq!(warning, is_doubted.then_some((2, ParseWarning::Expanded)), "{value}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn no_line_of_another_tool_hides_a_setting(
            before in vec("(X=|Y |#)[a-z][a-z '\"\\\\$#{=\u{fffd}]{0,8}", 0..4),
            after in "Z=[a-z '\"\\\\$#{]{0,8}",
        ) {
            let text = format!("{}\nOURS='a b'\n{after}", before.join("\n"));
            let found = Variables::parse(&text).values.remove("OURS");
            prop_assert_eq!(found.as_deref(), Some("a b"));
        }
    }
}
