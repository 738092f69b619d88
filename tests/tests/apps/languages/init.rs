//! The projects that `fedctl init` writes. `scripts/tutorial` runs the Python one on real servers.

use std::{fs, os::unix::fs::symlink};

use federation_tests::*;

/// Its own test runs as one of these.
#[allow(dead_code)]
#[path = "../../../../federation-cli/templates/rust/main.rs.in"]
mod rust_project;

#[tokio::test]
async fn a_new_node_project_passes_its_test() {
    let site = Site::new().await;
    site.fedctl("init notes --language node").await.exits(0);
    fs::create_dir(site.path("node_modules")).unwrap();
    symlink(project_file("federation-node"), site.path("node_modules/federation-sdk")).unwrap();
    let mut test = site.program("node");
    test.args(["--test", "notes/pipeline.test.js"]).env("FEDERATION_FEDCTL", binary("fedctl"));
    Process::start(&mut test).ended().await.exits(0);
}

#[tokio::test]
async fn init_refuses_a_name_that_no_package_can_have_and_overwrites_nothing() {
    let site = Site::new().await;
    for name in ["My.Notes", "7notes", "notes;ls"] {
        let refused = site.fedctl(&format!("init {name} --language rust")).await.exits(1);
        assert_has(&refused.stderr, "small letters");
        assert!(!site.path(name).exists());
    }
    site.fedctl("init notes --language python").await.exits(0);
    site.write("notes/pipeline.py", "mine");
    let again = site.fedctl("init notes --language python").await.exits(1);
    assert_has(&again.stderr, "is not an empty folder");
    assert_eq!(fs::read_to_string(site.path("notes/pipeline.py")).unwrap(), "mine");
}
