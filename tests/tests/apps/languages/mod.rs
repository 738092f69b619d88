//! Rust, Python and Node as handlers, and the two packages' own tests.

mod apps;
mod conformance;
mod init;
mod packages;

/// Makes a module with a test for each of the languages, for each case.
macro_rules! in_languages {
    ($languages:tt: $($case:ident),+ $(,)?) => { $(in_languages!(@case $case $languages);)+ };
    (@case $case:ident [$($name:ident = $language:ident),+]) => {
        mod $case {
            $(#[tokio::test]
            async fn $name() {
                super::$case(federation_tests::Language::$language).await;
            })+
        }
    };
}
use in_languages;
