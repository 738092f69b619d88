//! Writes a small project that runs: a handler, its test, its definitions and a Dockerfile.

use std::{
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    str::FromStr,
};

use anyhow::{Context, Result, bail, ensure};
use federation_sdk::QueueName;
use serde::Serialize;
use serde_json::json;

use super::definitions;

/// `.env` has passwords, so neither git nor an image may take it.
const IGNORED: &str = ".env\n.federation/\n*.log\n.venv/\n__pycache__/\nnode_modules/\ntarget/\n";
const RECORDS: usize = 200;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Language {
    Rust,
    Python,
    Node,
}

impl FromStr for Language {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        match name {
            "rust" => Ok(Self::Rust),
            "python" => Ok(Self::Python),
            "node" => Ok(Self::Node),
            _ => Err("write rust, python or node"),
        }
    }
}

impl Language {
    /// Each with its path. `NAME` stands for the project's name.
    fn files(self) -> &'static [(&'static str, &'static str)] {
        match self {
            Self::Rust => &[
                ("src/main.rs", include_str!("../../templates/rust/main.rs.in")),
                ("Cargo.toml", include_str!("../../templates/rust/Cargo.toml.in")),
                ("Dockerfile", include_str!("../../templates/rust/Dockerfile")),
            ],
            Self::Python => &[
                ("pipeline.py", include_str!("../../templates/python/pipeline.py")),
                ("test_pipeline.py", include_str!("../../templates/python/test_pipeline.py")),
                ("Dockerfile", include_str!("../../templates/python/Dockerfile")),
            ],
            Self::Node => &[
                ("pipeline.js", include_str!("../../templates/node/pipeline.js")),
                ("pipeline.test.js", include_str!("../../templates/node/pipeline.test.js")),
                ("main.js", include_str!("../../templates/node/main.js")),
                ("package.json", include_str!("../../templates/node/package.json")),
                ("Dockerfile", include_str!("../../templates/node/Dockerfile")),
            ],
        }
    }

    fn worker(self) -> &'static str {
        match self {
            Self::Rust => "cargo run --quiet",
            Self::Python => "fedctl work --app -- python3 pipeline.py",
            Self::Node => "node_modules/.bin/fedctl work --app -- node main.js",
        }
    }
}

#[derive(Serialize)]
pub struct Project {
    pub folder: PathBuf,
    pub queue: QueueName,
}

/// `git` is where a Rust project takes the SDK from.
pub fn init(folder: &Path, language: Language, git: Option<&str>) -> Result<Project> {
    let absolute = std::path::absolute(folder)?;
    let name = absolute.file_name().and_then(|it| it.to_str()).unwrap_or_default();
    ensure!(
        name.len() <= 64
            && name.starts_with(|c: char| c.is_ascii_lowercase())
            && name
                .chars()
                .all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || "-_".contains(c)),
        "the folder's name is also that of the package and its queue, so write up to 64 small letters, digits, - and _, with a letter first"
    );
    let queue: QueueName = format!("{name}.jobs").parse()?;
    ensure!(
        !folder.exists() || folder.read_dir().is_ok_and(|mut it| it.next().is_none()),
        "{} exists, and is not an empty folder",
        folder.display()
    );
    let source = match (language, git) {
        (Language::Rust, _) => sdk_source(git)?,
        (_, None) => String::new(),
        (_, Some(_)) => bail!("--git is only for Rust: the other languages install a package"),
    };
    let write = |path: &str, text: &str| {
        let path = folder.join(path);
        fs::create_dir_all(path.parent().unwrap_or(folder))
            .and_then(|()| fs::write(&path, text))
            .with_context(|| format!("cannot write {}", path.display()))
    };
    for (path, text) in language.files() {
        write(path, &text.replace("NAME", name).replace("SOURCE", &source))?;
    }
    write(".gitignore", IGNORED)?;
    write(".dockerignore", IGNORED)?;
    write("records.jsonl", &records())?;
    write(
        "work",
        &format!(
            "#!/bin/sh\n# Starts a worker, on the servers that .env names.\ncd \"$(dirname \"$0\")\" && exec {}\n",
            language.worker()
        ),
    )?;
    fs::set_permissions(folder.join("work"), fs::Permissions::from_mode(0o755))?;
    definitions::init(&folder.join("definitions.json"), std::slice::from_ref(&queue))?;
    Ok(Project { folder: folder.to_owned(), queue })
}

/// The keys of a dependency in `Cargo.toml`. JSON's strings are valid there.
fn sdk_source(git: Option<&str>) -> Result<String> {
    if let Some(url) = git {
        return Ok(format!("git = {}", json!(url)));
    }
    let built_from = Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name("federation-sdk");
    ensure!(
        built_from.join("Cargo.toml").exists(),
        "the source that this fedctl was built from is not here: give --git, with the URL of Federation's repository"
    );
    Ok(format!("path = {}", serde_json::to_string(&built_from)?))
}

/// Notes of different lengths. Every fiftieth is blank, so that there is something to mend.
fn records() -> String {
    let topics = ["Invoice", "Refund", "Delivery", "Contract"];
    let record = |id: usize| {
        let text = format!(
            "{} {id} needs an answer.{}",
            topics[id % topics.len()],
            " The customer has written again.".repeat(id * 7 % 11)
        );
        json!({"id": id, "text": if id.is_multiple_of(50) { "" } else { &text }}).to_string() + "\n"
    };
    (1..=RECORDS).map(record).collect()
}
