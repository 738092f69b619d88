//! Makes paths and links in which any name stays one segment.

use std::str::FromStr;

use federation_sdk::admin::JobFilter;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b':');
/// A browser resolves the segments `.` and `..`, even if they are encoded. So they get this
/// after them, which no name may hold.
const DOTS_SUFFIX: char = '\t';

/// The path under which the dashboard is served: empty, or with a slash before it and none after.
#[derive(Debug, Clone)]
pub struct BasePath(String);

impl FromStr for BasePath {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let is_plain = |segment: &str| {
            segment.chars().all(|c| c.is_ascii_alphanumeric() || "-._~".contains(c))
                && segment.chars().any(|c| c != '.')
        };
        match text.trim_matches('/') {
            "" => Ok(Self(String::new())),
            path if path.split('/').all(is_plain) => Ok(Self(format!("/{path}"))),
            _ => Err("write a path of ASCII letters, digits and - . _ ~, such as /ops/federation"),
        }
    }
}

impl BasePath {
    /// The address of `path`, which starts with a slash.
    pub fn join(&self, path: &str) -> String {
        format!("{}{path}", self.0)
    }

    /// The inverse of `join`, for a path that may have a query.
    pub fn strip(&self, target: &str) -> Option<String> {
        match target.strip_prefix(&self.0)? {
            rest if rest.starts_with('/') => Some(rest.to_owned()),
            rest if rest.is_empty() || rest.starts_with('?') => Some(format!("/{rest}")),
            _ => None,
        }
    }
}

pub fn encode(text: &str) -> String {
    utf8_percent_encode(text, RESERVED).to_string()
}

/// A path within the dashboard.
pub fn path(segments: &[impl AsRef<str>]) -> String {
    let segment = |name: &str| match name {
        "." | ".." => encode(&format!("{name}{DOTS_SUFFIX}")),
        _ => encode(name),
    };
    format!("/{}", segments.iter().map(|it| segment(it.as_ref())).collect::<Vec<_>>().join("/"))
}

/// `path` with those of `fields` that have a value as its query.
pub fn with_query(path: &str, fields: &[(&str, Option<String>)]) -> String {
    let pairs = fields
        .iter()
        .filter_map(|(name, value)| Some(format!("{name}={}", encode(value.as_ref()?))));
    pairs
        .reduce(|all, next| format!("{all}&{next}"))
        .map_or(path.to_owned(), |query| format!("{path}?{query}"))
}

/// The address of a list of jobs, or of an action on it.
pub fn of_jobs(path: &str, JobFilter { batch, queue, state, search, .. }: &JobFilter) -> String {
    let (queue, state) = (queue.as_ref().map(|it| it.to_string()), state.map(|it| it.to_string()));
    with_query(
        path,
        &[("batch", batch.clone()), ("queue", queue), ("state", state), ("search", search.clone())],
    )
}

/// The name for which a decoded segment of [`path`] stands.
pub fn name_in(segment: &str) -> &str {
    segment.strip_suffix(DOTS_SUFFIX).unwrap_or(segment)
}

/// Whether a redirect to `target` stays within the dashboard.
pub fn is_local(target: &str) -> bool {
    target.starts_with('/')
        && !target.starts_with("//")
        && !target
            .to_ascii_lowercase()
            .replace("%2e", ".")
            .split(['/', '?', '#'])
            .any(|it| it == "..")
        && target.chars().all(|c| c.is_ascii_graphic() && c != '\\')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_base_path_covers_only_whole_segments() {
        let base: BasePath = "ops/fed/".parse().unwrap();
        let stripped = ["/ops/fed", "/ops/fed?a", "/ops/fed/x", "/ops/federal", "/x"]
            .map(|target| base.strip(target).unwrap_or_default());
        assert_eq!(stripped, ["/", "/?a", "/x", "", ""]);
        for wrong in ["/a b", "/a/../b", "/a//b", "/{x}", "/a;b"] {
            assert!(wrong.parse::<BasePath>().is_err(), "{wrong}");
        }
    }

    #[test]
    fn a_name_stays_one_segment() {
        assert_eq!(path(&["batches", "a/b?c #é"]), "/batches/a%2Fb%3Fc%20%23%C3%A9");
        assert_eq!((&*path(&[".."]), name_in("..\t")), ("/..%09", ".."));
    }

    #[test]
    fn a_redirect_cannot_leave_the_dashboard() {
        assert!(is_local("/") && is_local("/workers?state=idle"));
        for target in ["", "//a.test", "/\\a.test", "http://a.test", "/\t/a", "/../a", "/%2E./a"] {
            assert!(!is_local(target), "{target}");
        }
    }
}
