//! A `.env` that other tools share, and the one that `fedctl dev up` writes.

use std::{
    fs::{self, Permissions},
    os::unix::fs::PermissionsExt,
    process::Command,
};

use federation_tests::*;
use serde_json::{Value, json};

/// Runs `fedctl` with these variables left to `.env`.
async fn without(site: &Site, names: &[&str], arguments: &str) -> Ran {
    let mut command = site.command(&format!("fedctl {arguments}"));
    names.iter().for_each(|name| _ = command.env_remove(name));
    Process::start(&mut command).ended().await
}

#[tokio::test]
async fn an_env_file_that_is_not_needed_stops_nothing() {
    let site = Site::new().await;
    fs::create_dir(site.path(".env")).unwrap();
    site.fedctl("replay-dlq drill").await.exits(0);
    fs::remove_dir(site.path(".env")).unwrap();
    for text in [&b"APP_NAME=My Reports\n"[..], b"# caf\xe9\n", b"AMQP_URL=two words\n", b"[tool]"]
    {
        site.write(".env", text);
        site.fedctl("replay-dlq drill").await.exits(0);
    }
    site.write(".env", format!("OWNER=O'Neil\nRABBITMQ_PASSWORD='{}'\nA=b c", site.password()));
    without(&site, &["RABBITMQ_PASSWORD"], "status").await.exits(0);
}

#[tokio::test]
async fn a_fault_in_one_of_our_settings_is_named_by_line_and_never_quoted() {
    let site = Site::new().await;
    for (setting, command, advice) in [
        ("RABBITMQ_PASSWORD=ab$cd9xy", "dlq list drill", "has a $"),
        ("RABBITMQ_PASSWORD=ab$cd9xy", "doctor", "has a $"),
        ("RABBITMQ_PASSWORD=\"ab$cd9xy\"", "status", "cannot be read"),
        ("RABBITMQ_PASSWORD=$cd9xy", "status", "has a $"),
        ("RABBITMQ_PASSWORD=ab cd9xy", "status", "cannot be read"),
        (
            &format!("AMQP_URL={}", site.full_url().replace('@', "x$cd9xy@").replace("n:", "n:-")),
            "status",
            "has a $",
        ),
        ("FEDERATION_DATABASE_URL=postgres://u:ab cd9xy@h", "status", "cannot be read"),
    ] {
        let name = setting.split('=').next().unwrap();
        site.write(".env", format!("# Ours\n\n{setting}\n"));
        let error = without(&site, &[name], command).await.exits(1).stderr;
        assert_has(&error, &format!("{name} on line 3 of .env {advice}"));
        assert!(!error.contains("cd9xy"), "{error}");
    }
}

/// A folder in which `fedctl dev up` runs a broker until this is dropped.
struct DevFolder(tempfile::TempDir);

impl DevFolder {
    fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(binary("fedctl"));
        command.args(arguments.split(' ')).current_dir(&self.0);
        for name in ["AMQP_URL", "AMQP_MANAGEMENT_URL", "RABBITMQ_PASSWORD"] {
            command.env_remove(name);
        }
        command
    }

    async fn fedctl(&self, arguments: &str) -> Ran {
        Process::start(&mut self.command(arguments)).ended().await.exits(0)
    }
}

impl Drop for DevFolder {
    fn drop(&mut self) {
        self.command("dev down --wipe").output().unwrap();
    }
}

#[tokio::test]
async fn a_dev_broker_keeps_its_password_private_and_a_tuned_policy_over_a_restart() {
    let folder = DevFolder(tempfile::TempDir::new().unwrap());
    let path = |name: &str| folder.0.path().join(name);
    fs::write(path(".env"), "MINE=1\n").unwrap();
    fs::create_dir(path(".federation")).unwrap();
    for (name, mode) in [(".env", 0o644), (".federation", 0o755)] {
        fs::set_permissions(path(name), Permissions::from_mode(mode)).unwrap();
    }
    let mut definitions = federation_sdk::internal::Definitions::default();
    definitions.add_queue(&QUEUE.parse().unwrap());
    let booted = json!(definitions).to_string();
    fs::write(path("booted.json"), &booted).unwrap();
    fs::write(path("tuned.json"), booted.replace(":100000,", ":500000,")).unwrap();

    folder.fedctl("dev up --file booted.json").await;
    let changes = async |flags: &str| -> Value {
        let apply = format!("topology apply --file tuned.json {flags}");
        folder.fedctl(&apply).await.json()["changes"].clone()
    };
    assert_ne!(changes("--json").await, json!([]));
    folder.fedctl("dev down").await;
    folder.fedctl("dev up").await;
    let modes = [".env", ".federation"].map(|name| path(name).metadata().unwrap().permissions());
    let modes = modes.map(|it| format!("{:o}", it.mode() & 0o777));
    assert_eq!(json!([modes, changes("--json --dry-run").await]), json!([["600", "700"], []]));
}

#[test]
fn the_users_file_is_the_same_at_every_boot_so_that_nothing_is_imported_again() {
    let [first, second, other] = ["hunter2", "hunter2", "other"].map(|password| {
        let folder = tempfile::TempDir::new().unwrap();
        let mut script = Command::new(project_file("definitions/with-user.sh"));
        script.arg("true").env("RABBITMQ_PASSWORD", password).env("DEFINITIONS_DIR", folder.path());
        assert!(script.status().unwrap().success());
        fs::read_to_string(folder.path().join("1-users.json")).unwrap()
    });
    assert!(first == second && first != other, "{first}{second}");
}
