use std::{path::PathBuf, process::ExitCode};

use anyhow::{Context, Result};
use federation_sdk::{Config, QueueName, internal::Definitions};
use reqwest::{Method, StatusCode};
use serde_json::{Value, json};

use crate::{
    definitions,
    inspect::{self, Change, ConsumerTimeouts, Finding, Shape},
    management::{Management, Refusal},
    output::{self, Form, counted, tell},
};

/// Edit a definitions file, or load one into the broker
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  fedctl topology add-queue reports.render --file definitions.json"
)]
pub struct Topology {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Add a queue, its dead-letter queue and its wait queues to a definitions file
    #[command(
        after_help = "Example:\n  fedctl topology add-queue reports.render --file definitions.json"
    )]
    AddQueue {
        /// The work queue, such as reports.render
        name: QueueName,
        /// The file. It starts from the built-in definitions if it does not exist
        #[arg(long, value_name = "F")]
        file: PathBuf,
    },
    /// Add what the broker lacks, update its policies, then verify
    ///
    /// Queues that exist are left alone, with their jobs. Nothing is deleted.
    #[command(after_help = "Example:\n  fedctl topology apply --file definitions.json --dry-run")]
    Apply {
        #[command(flatten)]
        definitions: definitions::Source,
        /// Show the changes and make none
        #[arg(long)]
        dry_run: bool,
    },
}

impl Topology {
    pub async fn run(self, form: Form) -> Result<ExitCode> {
        match self.action {
            Action::AddQueue { name, file } => {
                let found = file.exists().then(|| definitions::read(&file)).transpose()?;
                let mut wanted = found.clone().unwrap_or_else(Definitions::built_in);
                wanted.add_queue(&name);
                let (is_changed, path) = (found.as_ref() != Some(&wanted), file.display());
                if is_changed {
                    definitions::write(&file, &wanted)?;
                }
                let text = format!(
                    "{name} is in {path}. Load it with `fedctl topology apply --file {path}`."
                );
                form.print(&json!({"queue": name, "changed": is_changed}), text)?;
                Ok(ExitCode::SUCCESS)
            }
            Action::Apply { definitions, dry_run } => apply(&definitions, dry_run, form).await,
        }
    }
}

async fn apply(source: &definitions::Source, dry_run: bool, form: Form) -> Result<ExitCode> {
    let api = Management::new(&Config::from_env()?)?;
    let file = source.load(&api.vhost)?;
    for key in ["users", "permissions", "parameters"] {
        if file.other.get(key).and_then(Value::as_array).is_some_and(|list| !list.is_empty()) {
            tell(format!(
                "The file's {key} are not applied: only policies, exchanges, queues and bindings are."
            ));
        }
    }
    let live = match Shape::fetch(&api).await {
        Err(error) if Refusal::has_status(&error, StatusCode::NOT_FOUND) => {
            if !dry_run {
                let made = api.send(Method::PUT, &["vhosts", &api.vhost], &json!({})).await;
                made.context("the vhost does not exist, and only an administrator can add it")?;
            }
            Shape::default()
        }
        live => live?,
    };
    let mut wanted = live.complete(file);
    ConsumerTimeouts::fetch(&api).await?.set_in(&mut wanted, &live);
    let changes = inspect::changes(&wanted, &live);
    if let dlqs @ [_, ..] = &inspect::expiring_classic_dlqs(&live)[..] {
        tell(format!(
            "warning: jobs that are in {} now keep their old expiry. Replay or export them soon.",
            dlqs.join(", ")
        ));
    }
    let bar = output::progress("applying", changes.len() as u64);
    for change in changes.iter().filter(|_| !dry_run) {
        make(change, &api).await.with_context(|| format!("cannot {change}"))?;
        bar.inc(1);
    }
    drop(bar);

    let live = if dry_run { live } else { Shape::fetch(&api).await? };
    let mut findings = inspect::mismatches(&wanted, &live);
    if !dry_run {
        findings.extend(inspect::changes(&wanted, &live).iter().map(Change::finding));
    }
    let is_fine = !findings.iter().any(Finding::is_problem);
    let mut lines: Vec<String> = changes.iter().map(Change::to_string).collect();
    let value = json!({"dry_run": dry_run, "changes": lines, "findings": findings});
    lines.extend(inspect::describe(&findings));
    let count = counted(changes.len(), "change");
    lines.push(match (dry_run, is_fine) {
        (true, _) => format!("Would make {count}."),
        (false, true) => format!("Made {count}. The broker has all that the definitions ask for."),
        (false, false) => {
            format!("Made {count}, and the broker still differs from the definitions.")
        }
    });
    form.print(&value, lines.join("\n"))?;
    Ok(output::exit_status(is_fine))
}

/// One request an object: unlike an import, this needs no administrator, and
/// a refusal names its object.
async fn make(change: &Change<'_>, api: &Management) -> Result<()> {
    let vhost = &*api.vhost;
    let (method, path, mut body) = match change {
        Change::AddPolicy(it) | Change::UpdatePolicy(it) => {
            (Method::PUT, vec!["policies", vhost, &it.name], json!(it))
        }
        Change::AddExchange(it) => (Method::PUT, vec!["exchanges", vhost, &it.name], json!(it)),
        Change::AddQueue(it) => (Method::PUT, vec!["queues", vhost, &it.name], json!(it)),
        Change::AddBinding(it) => {
            let kind = if it.destination_type == "queue" { "q" } else { "e" };
            (
                Method::POST,
                vec!["bindings", vhost, "e", &it.source, kind, &it.destination],
                json!(it),
            )
        }
    };
    body["vhost"] = vhost.into();
    api.send(method, &path, &body).await
}
