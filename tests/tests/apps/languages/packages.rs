//! Runs each package's own tests, with servers for those of its client.

use std::{path::Path, process::Command, time::Duration};

use federation_tests::*;

use crate::site_with_ledger;

async fn passes(program: &Path, arguments: &[&str]) {
    let queues =
        ["docs.split", "docs.read", "docs.assemble", "tests.echo", "tests.plain", "tests.idle"];
    let (site, _database) = site_with_ledger(&queues).await;
    site.fedctl("migrate").await.exits(0);
    let mut command: Command = site.program(program);
    command.args(arguments).env("FEDERATION_FEDCTL", binary("fedctl"));
    command
        .env("PYTHONPATH", project_file("federation-python/src"))
        .env("PYTHONDONTWRITEBYTECODE", "1");
    let mut tests = Process::start(&mut command);
    until_within(Duration::from_secs(600), "the tests end", async || tests.has_ended()).await;
    tests.ended().await.exits(0);
}

#[tokio::test]
async fn the_python_packages_tests_pass() {
    let python = std::env::var("FEDERATION_PYTHON").expect("scripts/test installs pytest");
    for folder in ["federation-python", "examples/filings-llm"] {
        let folder = project_file(folder).display().to_string();
        passes(python.as_ref(), &["-m", "pytest", "-q", "-p", "no:cacheprovider", &folder]).await;
    }
}

#[tokio::test]
async fn the_node_packages_tests_pass() {
    let [app, client] = ["app", "client"].map(|it| {
        project_file(&format!("federation-node/test/{it}.test.js")).display().to_string()
    });
    passes("node".as_ref(), &["--test", "--test-concurrency=1", &app, &client]).await;
}

#[test]
fn the_packages_have_the_version_of_fedctl() {
    let version = format!("\"{}\"", env!("CARGO_PKG_VERSION"));
    for file in [
        "federation-python/src/federation/_fedctl.py",
        "federation-node/src/fedctl.ts",
        "federation-node/package.json",
    ] {
        assert_has(&std::fs::read_to_string(project_file(file)).unwrap(), &version);
    }
}
