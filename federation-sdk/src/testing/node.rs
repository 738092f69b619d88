//! A private RabbitMQ node: the installed server, run from a folder of its own
//! on loopback. It shares no port, file or port mapper with any other.

use std::{
    env, fs,
    os::unix::fs::{DirBuilderExt, PermissionsExt},
    path::{Path, PathBuf},
    process::Command,
    time::{Duration, Instant},
};

use federation_core::internal::{Definitions, USER, VHOST};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::server::{Lifetime, PidFile, Server, free_port, listens, output_of, secret};
use crate::error::{Error, ErrorKind};

const SERVER: &str = "rabbitmq";
const EPMD: &str = "epmd";
const TOPOLOGY: &str = "definitions/2-topology.json";
const SERVER_VARIABLE: &str = "FEDERATION_RABBITMQ_SERVER";
/// Debian's real server script. Its wrapper on `PATH` switches to the system's user and folders.
const DEBIAN_SERVER: &str = "/usr/lib/rabbitmq/bin/rabbitmq-server";
/// These flags turn off busy waiting, so that an idle node uses no CPU.
const ERLANG_FLAGS: &str = "+sbwt none +sbwtdcpu none +sbwtdio none";
const LOOPBACK_ONLY: &str = "-kernel inet_dist_use_interface {127,0,0,1}";

/// What stays the same when a node is started again.
#[derive(Clone, Serialize, Deserialize)]
#[allow(missing_docs)]
pub struct Identity {
    pub amqp_port: u16,
    pub management_port: u16,
    pub distribution_port: u16,
    pub epmd_port: u16,
    password: String,
    cookie: String,
}

impl Identity {
    /// Picks free ports and new secrets.
    pub fn new() -> Result<Self, Error> {
        Ok(Self {
            amqp_port: free_port()?,
            management_port: free_port()?,
            distribution_port: free_port()?,
            epmd_port: free_port()?,
            password: secret(),
            cookie: secret(),
        })
    }

    /// Makes the identity of another node that can form a cluster with this one.
    pub fn peer(&self) -> Result<Self, Error> {
        let Self { epmd_port, password, cookie, .. } = self.clone();
        Ok(Self { epmd_port, password, cookie, ..Self::new()? })
    }

    /// The Erlang node's name.
    pub fn name(&self) -> String {
        format!("federation-{}@localhost", self.amqp_port)
    }

    /// The variables that point a program at this node.
    pub fn variables(&self) -> [(&'static str, String); 3] {
        [
            ("AMQP_URL", format!("amqp://{USER}@127.0.0.1:{}/{VHOST}", self.amqp_port)),
            ("AMQP_MANAGEMENT_URL", format!("http://127.0.0.1:{}", self.management_port)),
            ("RABBITMQ_PASSWORD", self.password.clone()),
        ]
    }
}

/// How a node differs from the shipped configuration.
#[derive(Debug, Default)]
pub struct Setup {
    /// The definitions to load at the first boot, and at any boot after they have changed.
    pub definitions: Definitions,
    /// Lines for `rabbitmq.conf`. They replace shipped lines with the same key.
    pub conf: Vec<String>,
    /// Terms for the `rabbit` section of `advanced.config`, each followed by a comma.
    pub advanced: String,
    /// Plugins to enable beside `rabbitmq_management`.
    pub plugins: Vec<&'static str>,
}

/// A node's folder and processes.
pub struct Node {
    /// Its ports and secrets.
    pub identity: Identity,
    script: PathBuf,
    lifetime: Lifetime,
    folder: PathBuf,
    server: Option<Server>,
    epmd: Option<Server>,
}

impl Node {
    /// Writes the configuration into `folder`, and leaves any data there alone.
    pub fn create(
        folder: &Path,
        identity: Identity,
        setup: &Setup,
        lifetime: Lifetime,
    ) -> Result<Self, Error> {
        let folder = std::path::absolute(folder).map_err(Error::system("find the folder"))?;
        let node =
            Self { identity, script: find_server()?, lifetime, folder, server: None, epmd: None };
        node.configure(setup)
            .map_err(Error::system(format_args!("write to {}", node.folder.display())))?;
        Ok(node)
    }

    fn configure(&self, setup: &Setup) -> std::io::Result<()> {
        let Identity { amqp_port, management_port, password, cookie, .. } = &self.identity;
        let write = |name: &str, text: &str| {
            fs::write(self.folder.join(name), text)?;
            fs::set_permissions(self.folder.join(name), fs::Permissions::from_mode(0o600))
        };
        fs::DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(self.folder.join("definitions"))?;
        let login = json!({
            "vhosts": [{"name": VHOST}],
            "users": [{"name": USER, "password": password, "tags": "administrator"}],
            "permissions": [{"user": USER, "vhost": VHOST, "configure": ".*", "write": ".*", "read": ".*"}],
        });
        write("definitions/1-users.json", &login.to_string())?;
        write(TOPOLOGY, &serde_json::to_string(&setup.definitions)?)?;

        let private = [
            format!("listeners.tcp.default = 127.0.0.1:{amqp_port}"),
            format!("management.tcp.port = {management_port}"),
            "management.tcp.ip = 127.0.0.1".to_owned(),
            "distribution.listener.interface = 127.0.0.1".to_owned(),
            // The path is relative, because the path of the node's folder may hold any character.
            "definitions.local.path = definitions".to_owned(),
        ];
        let lines = include_str!("rabbitmq.conf")
            .lines()
            .chain(private.iter().chain(&setup.conf).map(|line| &**line));
        let settings: std::collections::BTreeMap<_, _> = lines
            .filter(|line| !line.starts_with('#'))
            .filter_map(|line| line.split_once(" = "))
            .collect();
        let conf: String =
            settings.iter().map(|(key, value)| format!("{key} = {value}\n")).collect();
        write("rabbitmq.conf", &conf)?;
        let section = format!("{{rabbit, [{}", setup.advanced);
        write("advanced.config", &include_str!("advanced.config").replace("{rabbit, [", &section))?;
        let plugins = [&["rabbitmq_management"], &setup.plugins[..]].concat().join(",");
        write("enabled_plugins", &format!("[{plugins}].\n"))?;
        write("rabbitmq-env.conf", "")?;
        write(".erlang.cookie", cookie)
    }

    fn command(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = Command::new(program);
        // A conda or Homebrew install keeps Erlang beside the server.
        let path = env::var_os("PATH").unwrap_or_default();
        let path =
            self.script.parent().map(Path::to_owned).into_iter().chain(env::split_paths(&path));
        command
            .env_clear()
            .current_dir(&self.folder)
            .env("PATH", env::join_paths(path).unwrap_or_default())
            .env("LANG", "C.UTF-8")
            .env("HOME", &self.folder)
            .env("ERL_EPMD_ADDRESS", "127.0.0.1")
            .env("ERL_EPMD_PORT", self.identity.epmd_port.to_string())
            .env("RABBITMQ_NODENAME", self.identity.name())
            .env("RABBITMQ_DIST_PORT", self.identity.distribution_port.to_string())
            .env("RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS", ERLANG_FLAGS)
            .env("RABBITMQ_CTL_ERL_ARGS", LOOPBACK_ONLY);
        for (variable, name) in [
            ("CONF_ENV_FILE", "rabbitmq-env.conf"),
            ("CONFIG_FILE", "rabbitmq.conf"),
            ("ADVANCED_CONFIG_FILE", "advanced.config"),
            ("ENABLED_PLUGINS_FILE", "enabled_plugins"),
            ("MNESIA_BASE", "data"),
            ("LOG_BASE", "log"),
            ("PID_FILE", "pid"),
        ] {
            command.env(format!("RABBITMQ_{variable}"), self.folder.join(name));
        }
        command
    }

    /// A command for one of the server's scripts. It bypasses wrappers, which may change folder.
    fn tool(&self, name: &str) -> Command {
        let real = fs::canonicalize(&self.script).unwrap_or_else(|_| self.script.clone());
        self.command(real.with_file_name(name))
    }

    /// Boots the node and waits until it takes connections.
    pub fn start(&mut self) -> Result<(), Error> {
        let Identity { amqp_port, management_port, epmd_port, .. } = self.identity;
        if let Some(port) = [amqp_port, management_port].into_iter().find(|port| listens(*port)) {
            return Err(Error::new(ErrorKind::System, format!("another program has port {port}")));
        }
        if !listens(epmd_port) {
            // We start epmd ourselves, because one that the server started could not be stopped.
            let epmd = Server::spawn(&mut self.command("epmd"), &self.folder, EPMD, self.lifetime)?;
            self.epmd.insert(epmd).wait_until(|| listens(epmd_port))?;
        }
        let mut command = self.tool("rabbitmq-server");
        let started =
            Server::spawn(&mut command, &self.folder, SERVER, self.lifetime).and_then(|server| {
                self.server
                    .insert(server)
                    .wait_until(|| listens(management_port) && listens(amqp_port))
            });
        if started.is_err() {
            self.epmd.iter_mut().for_each(Server::kill);
        }
        started
    }

    /// The definitions that the node in `folder` was last started with.
    pub fn definitions_in(folder: &Path) -> Option<Definitions> {
        serde_json::from_slice(&fs::read(folder.join(TOPOLOGY)).ok()?).ok()
    }

    /// Whether a node runs in `folder`.
    pub fn runs_in(folder: &Path) -> bool {
        PidFile::of(folder, SERVER).running().is_some()
    }

    /// Stops the node that runs in `folder`, if one does.
    pub fn stop_in(folder: &Path) {
        [SERVER, EPMD].iter().for_each(|name| PidFile::of(folder, name).stop());
    }

    /// Sends SIGKILL to the server. Its data stays.
    pub fn kill(&mut self) {
        if let Some(mut server) = self.server.take() {
            server.kill();
            let (ports, began) =
                ([self.identity.amqp_port, self.identity.management_port], Instant::now());
            while ports.into_iter().any(listens) && began.elapsed() < Duration::from_secs(30) {
                std::thread::sleep(Duration::from_millis(10));
            }
        }
    }

    /// Runs `rabbitmqctl` against this node.
    pub fn ctl(&self, arguments: &[&str]) -> Result<String, Error> {
        output_of(self.tool("rabbitmqctl").args(arguments))
    }
}

fn find_server() -> Result<PathBuf, Error> {
    let candidates: Vec<PathBuf> = match env::var_os(SERVER_VARIABLE)
        .filter(|path| !path.is_empty())
    {
        Some(chosen) => std::path::absolute(chosen).into_iter().collect(),
        None => [DEBIAN_SERVER.into()].into_iter().chain(which::which("rabbitmq-server")).collect(),
    };
    candidates.into_iter().find(|script| script.is_file()).ok_or_else(|| {
        let advice = format!(
            "install it (apt install rabbitmq-server), or set {SERVER_VARIABLE} to its path"
        );
        Error::new(ErrorKind::System, format!("rabbitmq-server was not found: {advice}"))
    })
}
