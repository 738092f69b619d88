//! The source follows the map in `specs/architecture.md`.

use std::{fs, path::Path};

use federation_tests::project_file;

/// Each module may use only those after it.
const SDK: [&str; 18] = [
    "internal",
    "testing",
    "worker",
    "admin",
    "dlq",
    "ledger",
    "handler",
    "limits",
    "fleet",
    "management",
    "publish",
    "amqp",
    "postgres",
    "observe",
    "process",
    "config",
    "error",
    "runtime",
];
const FEDCTL: [&str; 10] = [
    "commands",
    "web",
    "programs",
    "ops",
    "doctor",
    "management",
    "input",
    "output",
    "spreadsheet",
    "text",
];

/// The code of a module and of all under it, without comments, by file.
fn sources(path: &Path) -> Vec<(String, String)> {
    if let Ok(entries) = fs::read_dir(path) {
        return entries.flat_map(|entry| sources(&entry.unwrap().path())).collect();
    }
    let file = if path.extension().is_none() { path.with_extension("rs") } else { path.to_owned() };
    let text = fs::read_to_string(&file).unwrap();
    let code = text.lines().filter(|line| !line.trim_start().starts_with("//"));
    vec![(file.display().to_string(), code.collect::<Vec<_>>().join("\n"))]
}

/// The first segment of every path that follows `start`, in braces too.
fn used_modules<'a>(code: &'a str, start: &str) -> Vec<&'a str> {
    fn first_word(text: &str) -> &str {
        text.trim_start().split(|c: char| !c.is_alphanumeric() && c != '_').next().unwrap()
    }
    let mut modules = Vec::new();
    for path in code.split(start).skip(1) {
        modules.push(first_word(path));
        let mut depth = 0;
        for (at, c) in path.char_indices() {
            depth += i32::from(c == '{') - i32::from(c == '}');
            if depth == 0 {
                break;
            } else if depth == 1 && matches!(c, '{' | ',') {
                modules.push(first_word(&path[at + 1..]));
            }
        }
    }
    // The property tests' seed and the parser of the command line are at the crates' roots.
    modules.retain(|name| !["", "seeded", "Cli"].contains(name));
    modules
}

#[test]
fn imports_run_one_way_and_never_through_a_crates_root() {
    assert_eq!(
        used_modules("use crate::{a::{b, c}, d}; crate::e::f(x, y)", "crate::"),
        ["a", "d", "e"]
    );
    for (root, order) in [("federation-sdk/src", &SDK[..]), ("federation-cli/src", &FEDCTL)] {
        for (at, module) in order.iter().enumerate() {
            for (file, code) in sources(&project_file(root).join(module)) {
                for used in used_modules(&code, "crate::") {
                    assert!(order[at..].contains(&used), "{file} uses crate::{used}");
                }
            }
        }
    }
}

/// Checks the files of `folder`, and of all under it. A name stands for the file that defines it.
fn assert_no_cycle(folder: &Path) {
    let mut files = Vec::new();
    for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        let stem = path.file_stem().unwrap().display().to_string();
        if path.is_dir() {
            assert_no_cycle(&path);
        } else if path.extension().is_some_and(|it| it == "rs")
            && !["mod", "lib", "main", "tests"].contains(&&*stem)
        {
            let code = sources(&path).remove(0).1;
            files.push((stem, code.split("#[cfg(test)]").next().unwrap().to_owned()));
        }
    }
    let start = if folder.ends_with("src") { "crate::" } else { "super::" };
    let provides = |(stem, code): &(String, String), name: &str| {
        let defines = |line: &str| {
            let words: Vec<_> = line.split(|c: char| !c.is_alphanumeric() && c != '_').collect();
            let is_item = |it: &[&str]| {
                ["struct", "enum", "trait", "type", "const"].contains(&it[0]) && it[1] == name
            };
            line.trim_start().starts_with("pub") && words.windows(2).any(is_item)
        };
        stem == name || code.lines().any(defines)
    };
    // What remains once the files that use no other have gone, over and over, has a cycle.
    while let Some(leaf) = files.iter().position(|file| {
        let mut others = files.iter().filter(|other| other.0 != file.0);
        !others.any(|other| used_modules(&file.1, start).iter().any(|name| provides(other, name)))
    }) {
        files.remove(leaf);
    }
    let stems: Vec<_> = files.iter().map(|(stem, _)| stem).collect();
    assert!(stems.is_empty(), "{folder:?} has a cycle among {stems:?}");
}

#[test]
fn the_files_of_a_folder_import_each_other_one_way() {
    let examples = fs::read_dir(project_file("examples")).unwrap().map(|it| it.unwrap().path());
    let crates = ["federation-core", "federation-sdk", "federation-cli"].map(project_file);
    for source in examples.chain(crates).map(|it| it.join("src")).filter(|it| it.exists()) {
        assert_no_cycle(&source);
    }
}

#[test]
fn each_layer_keeps_to_its_own_means() {
    let printing_or_environment =
        ["output::", "print!", "println!", "env::", "from_env", "clap", "StopSignals"];
    for (folder, forbidden) in [
        ("federation-cli/src/ops", &printing_or_environment[..]),
        ("federation-cli/src/doctor", &printing_or_environment),
        ("federation-cli/src/web", &printing_or_environment),
        ("federation-cli/src/web", &["internal"]),
        ("federation-cli/src/commands", &["internal"]),
    ] {
        for (file, code) in sources(&project_file(folder)) {
            forbidden.iter().for_each(|word| assert!(!code.contains(word), "{file} has {word}"));
        }
    }
    for (file, code) in sources(&project_file("federation-sdk/src")) {
        assert!(file.contains("/amqp/") || !code.contains("lapin::"), "{file} names lapin");
    }
}

#[test]
fn only_the_transitions_in_state_rs_write_a_jobs_state() {
    let ledger = project_file("federation-sdk/src/ledger");
    let listed = fs::read_to_string(ledger.join("state.rs")).unwrap();
    for folder in ["sql", "sql/schedules", "sql/state"] {
        for file in fs::read_dir(ledger.join(folder)).unwrap().map(|entry| entry.unwrap().path()) {
            let Ok(sql) = fs::read_to_string(&file) else { continue };
            let writes = ["SET state", ", state = ", "INTO federation.jobs ", "mark_cancelled"];
            let is_listed =
                listed.contains(&format!("\"state/{}\"", file.file_stem().unwrap().display()));
            assert_eq!(writes.iter().any(|it| sql.contains(it)), is_listed, "{file:?}");
        }
    }
}
