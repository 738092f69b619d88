//! Private servers for the current folder. Their data is in `.federation/`, and `.env` names them.

use std::{
    fs::{self, File},
    io::{self, Write},
    os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt},
    path::Path,
};

use anyhow::{Context, Result, bail};
use federation_sdk::{
    AtomicFile,
    internal::{
        VHOST,
        dev::{Identity, Lifetime, Node, Postgres, Setup},
    },
};
use serde::{Deserialize, Serialize};

use super::definitions;

const FOLDER: &str = ".federation";
const STATE: &str = ".federation/dev.json";
const BROKER: &str = ".federation/rabbitmq";
const BEGIN: &str = "# Written by `fedctl dev up`, from here";
const END: &str = "# to here.";

/// Which servers to start. One that was started before always starts again.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Servers {
    Broker,
    BrokerAndPostgres,
}

pub enum UpProgress<'a> {
    /// `.env` will give this variable this value.
    Setting(&'a str, &'a str),
    MadeEnvPrivate,
    StartingPostgres,
    StartingBroker,
    /// The broker was running already, so the given file was not loaded.
    FileNotLoaded,
}

/// The servers' addresses, without any password.
#[derive(Serialize)]
pub struct Addresses {
    pub amqp: String,
    pub management: String,
    pub postgres: bool,
}

#[derive(Serialize, Deserialize)]
struct State {
    broker: Identity,
    postgres: Option<Postgres>,
}

fn read_or_empty(path: &str) -> Result<String> {
    match fs::read_to_string(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(String::new()),
        text => text.with_context(|| format!("cannot read {path}")),
    }
}

fn load_state() -> Result<Option<State>> {
    let text = Some(read_or_empty(STATE)?).filter(|text| !text.is_empty());
    text.map(|text| serde_json::from_str(&text))
        .transpose()
        .context("cannot read .federation/dev.json")
}

/// The lines of `.env` that are the user's own.
fn own_lines() -> Result<String> {
    let text = read_or_empty(".env")?;
    let around =
        text.split_once(BEGIN).and_then(|(before, rest)| Some((before, rest.split_once(END)?.1)));
    let own = around.map_or(text.clone(), |(before, after)| before.to_owned() + after.trim_start());
    Ok(if own.is_empty() || own.ends_with('\n') { own } else { own + "\n" })
}

/// Removes other users' access to the file. Returns whether they had any.
fn make_private(path: &str) -> Result<bool> {
    let mode = fs::metadata(path)?.permissions().mode();
    let is_shared = mode & 0o077 != 0;
    if is_shared {
        fs::set_permissions(path, fs::Permissions::from_mode(mode & 0o700))
            .with_context(|| format!("cannot make {path} private, and it is to hold a password"))?;
    }
    Ok(is_shared)
}

fn write_env(text: &str) -> Result<()> {
    let opened = File::options().write(true).create(true).truncate(true).mode(0o600).open(".env");
    opened.and_then(|mut file| file.write_all(text.as_bytes())).context("cannot write .env")
}

pub fn up(
    file: Option<&Path>,
    servers: Servers,
    progress: impl Fn(UpProgress<'_>),
) -> Result<Addresses> {
    // Without a file, reuse the last definitions. Importing others would overwrite tuned policies.
    let last = Node::definitions_in(Path::new(BROKER)).filter(|_| file.is_none());
    let wanted = last.map_or_else(|| definitions::load(file, VHOST), Ok)?;
    let setup = Setup { definitions: wanted, ..Setup::default() };
    let mut state = match load_state()? {
        Some(state) => state,
        None => State { broker: Identity::new()?, postgres: None },
    };
    if servers == Servers::BrokerAndPostgres && state.postgres.is_none() {
        state.postgres = Some(Postgres::new(&Path::new(FOLDER).join("postgres"))?);
    }
    let postgres = state.postgres.as_ref();
    let mut variables = state.broker.variables().to_vec();
    variables.extend(postgres.map(|postgres| ("FEDERATION_DATABASE_URL", postgres.url())));
    let own = own_lines()?;
    for (name, value) in &variables {
        let sets = |line: &str| {
            let (set, value) = line.split_once('=').unwrap_or_default();
            set.split_whitespace().last() == Some(name)
                && !set.contains('#')
                && !value.trim().is_empty()
        };
        if own.trim_start_matches('\u{feff}').lines().any(sets) {
            bail!(".env already sets {name}: remove that line, or run this in another folder");
        }
        progress(UpProgress::Setting(name, value));
    }

    fs::DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(FOLDER)
        .context("cannot make .federation")?;
    make_private(FOLDER)?;
    if Path::new(".env").exists() && make_private(".env")? {
        progress(UpProgress::MadeEnvPrivate);
    }
    fs::write(Path::new(FOLDER).join(".gitignore"), "*\n")?;
    AtomicFile::write(STATE, serde_json::to_vec(&state)?)?;
    if let Some(postgres) = postgres.filter(|postgres| !postgres.is_running()) {
        progress(UpProgress::StartingPostgres);
        postgres.start(Lifetime::Detached)?;
    }
    if !Node::runs_in(Path::new(BROKER)) {
        progress(UpProgress::StartingBroker);
        let node =
            Node::create(Path::new(BROKER), state.broker.clone(), &setup, Lifetime::Detached);
        node.and_then(|mut node| node.start())
            .inspect_err(|_| postgres.iter().for_each(|it| it.stop()))?;
    } else if file.is_some() {
        progress(UpProgress::FileNotLoaded);
    }
    let ours: String = variables.iter().map(|(name, value)| format!("{name}={value}\n")).collect();
    write_env(&format!("{own}{BEGIN}\n{ours}{END}\n"))?;

    let Identity { amqp_port, management_port, .. } = state.broker;
    Ok(Addresses {
        amqp: format!("127.0.0.1:{amqp_port}"),
        management: format!("http://127.0.0.1:{management_port}"),
        postgres: postgres.is_some(),
    })
}

/// Stops the servers, and keeps their data. False if none was ever started in this folder.
pub fn down() -> Result<bool> {
    let Some(state) = load_state()? else { return Ok(false) };
    Node::stop_in(Path::new(BROKER));
    state.postgres.iter().for_each(Postgres::stop);
    Ok(true)
}

/// Deletes the stopped servers' data, and their lines in `.env`.
pub fn wipe() -> Result<()> {
    load_state()?.and_then(|state| state.postgres).iter().for_each(Postgres::remove);
    fs::remove_dir_all(FOLDER).context("cannot delete .federation")?;
    match own_lines()? {
        own if own.is_empty() => _ = fs::remove_file(".env"),
        own => write_env(&own)?,
    }
    Ok(())
}
