//! The tests' private RabbitMQ nodes, and ways to make them fail.

use std::{
    collections::HashMap,
    io::Write,
    process::Command,
    sync::{LazyLock, Mutex},
};

use federation_sdk::internal::dev::{Identity, Lifetime, Node, Setup, choose_tls_provider};
use federation_sdk::{Config, internal::Management};
use reqwest::Method;
use serde_json::Value;
use tempfile::TempDir;

const BOOT_TRIES: usize = 5;

/// A private node. Tests that do not harm it share one, each in a vhost of its own.
pub struct Broker {
    pub identity: Identity,
    node: Mutex<Node>,
    folder: TempDir,
}

pub fn http() -> reqwest::Client {
    choose_tls_provider();
    let client = reqwest::Client::builder().no_proxy().tls_certs_only([]);
    client.redirect(reqwest::redirect::Policy::none()).build().unwrap()
}

impl Broker {
    pub fn shared() -> &'static Self {
        static SHARED: LazyLock<Broker> = LazyLock::new(Broker::own);
        &SHARED
    }

    pub fn own() -> Self {
        Self::start(Identity::new().unwrap(), Setup::default())
    }

    pub fn start(identity: Identity, mut setup: Setup) -> Self {
        setup.conf.push("collect_statistics_interval = 1000".into());
        let folder = TempDir::with_prefix("federation-").unwrap();
        let mut node =
            Node::create(folder.path(), identity.clone(), &setup, Lifetime::Tethered).unwrap();
        node.start().unwrap();
        Self { identity, node: node.into(), folder }
    }

    /// Nodes that have joined into one cluster.
    pub fn cluster(size: usize) -> Vec<Self> {
        let mut nodes = vec![Self::own()];
        while nodes.len() < size {
            let node = Self::start(nodes[0].identity.peer().unwrap(), Setup::default());
            node.join(&nodes[0]);
            nodes.push(node);
        }
        nodes
    }

    /// Joining resets the node. With a `reset` before it, RabbitMQ 4.2 deletes files that the
    /// node needs in order to boot again.
    fn join(&self, other: &Self) {
        self.ctl(&["stop_app"]);
        self.ctl(&["join_cluster", &other.identity.name()]);
        self.ctl(&["start_app"]);
    }

    /// Kills every node, deletes its data, and starts an empty cluster.
    pub fn wipe_all(nodes: &[Self]) {
        nodes.iter().for_each(Self::kill);
        for node in nodes {
            std::fs::remove_dir_all(node.folder.path().join("data")).unwrap();
            node.boot();
        }
        nodes[1..].iter().for_each(|node| node.join(&nodes[0]));
    }

    /// Kills the node with SIGKILL.
    pub fn kill(&self) {
        self.node.lock().unwrap().kill();
    }

    /// Tries again as a supervisor would, since a node of a busy cluster can time out as it boots.
    pub fn boot(&self) {
        let mut node = self.node.lock().unwrap();
        (1..BOOT_TRIES).fold(node.start(), |booted, _| booted.or_else(|_| node.start())).unwrap();
    }

    pub fn ctl(&self, arguments: &[&str]) -> String {
        self.node.lock().unwrap().ctl(arguments).unwrap()
    }

    /// Evaluates Erlang on the node, with `Queue` bound to a quorum queue's server.
    /// `rabbitmqctl eval` would take seconds to start, which callers' deadlines cannot spare.
    fn on_queue(&self, vhost: &str, queue: &str, expression: &str) {
        let (input, mut script) = std::io::pipe().unwrap();
        let name = format!("rabbit_misc:r(<<\"{vhost}\">>, queue, <<\"{queue}\">>)");
        let found = format!("element(2, rabbit_amqqueue:lookup({name}))");
        writeln!(script, "Queue = amqqueue:get_pid({found}), {expression}.").unwrap();
        drop(script);
        // The node's cookie is private, so it is read from the JSON that `fedctl dev` would save.
        let (distribution_port, saved) =
            (self.identity.distribution_port, serde_json::json!(self.identity));
        let cookie = saved["cookie"].as_str().unwrap();
        let mut call = Command::new("erl_call");
        call.args(["-address", &format!("127.0.0.1:{distribution_port}"), "-c", cookie]);
        let output = call.args(["-R", "-e", "-timeout", "60"]).stdin(input).output().unwrap();
        assert!(output.stdout.starts_with(b"{ok, ok}"), "{output:?}");
    }

    /// Makes one quorum queue answer nothing, as under overload, until it is resumed.
    pub fn suspend_queue(&self, vhost: &str, queue: &str) {
        self.on_queue(vhost, queue, "sys:suspend(Queue)");
    }

    pub fn resume_queue(&self, vhost: &str, queue: &str) {
        self.on_queue(vhost, queue, "sys:resume(Queue)");
    }

    /// Leaves one quorum queue without a leader, as when most of its nodes are down.
    pub fn stop_queue(&self, vhost: &str, queue: &str) {
        self.on_queue(vhost, queue, "ra:stop_server(quorum_queues, Queue)");
    }

    /// The broker's major and minor version: `3.10.8` gives `[3, 10]`.
    pub async fn version(&self) -> [u32; 2] {
        let overview =
            api(&self.identity, Method::GET, "overview?disable_stats=true", Value::Null).await;
        let mut parts = overview["rabbitmq_version"].as_str().unwrap().split('.');
        [(); 2].map(|()| parts.next().unwrap().parse().unwrap())
    }

    pub fn set_memory_alarm(&self, is_on: bool) {
        self.ctl(&["set_vm_memory_high_watermark", if is_on { "0.00001" } else { "0.6" }]);
    }
}

/// Deletes a vhost when it is dropped. The idle queues of all past tests would keep the broker busy.
pub(crate) struct VhostGuard {
    node: Identity,
    vhost: String,
}

impl VhostGuard {
    pub(crate) fn new(node: &Identity, vhost: &str) -> Self {
        Self { node: node.clone(), vhost: vhost.to_owned() }
    }
}

impl Drop for VhostGuard {
    fn drop(&mut self) {
        let (node, vhost) = (self.node.clone(), self.vhost.clone());
        // The test's own runtime is about to end. The broker may have ended already.
        std::thread::spawn(move || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
            let _ = runtime.unwrap().block_on(management(&node).delete(&["vhosts", &vhost]));
        });
    }
}

fn management(node: &Identity) -> Management {
    let variables = HashMap::from(node.variables());
    Management::new(&Config::from_lookup(|name| variables.get(name).cloned()).unwrap()).unwrap()
}

/// Calls the management API. `path` may end in a query. Only a GET returns the broker's answer.
pub(crate) async fn api(node: &Identity, method: Method, path: &str, body: Value) -> Value {
    let api = management(node);
    let (segments, query) = path.split_once('?').unwrap_or((path, ""));
    let segments: Vec<_> = segments.split('/').collect();
    let answer = match method {
        Method::GET => api.get(&segments, query).await,
        Method::PUT => api.put(&segments, &body).await.map(Value::from),
        Method::POST => api.post(&segments, &body).await.map(Value::from),
        _ => api.delete(&segments).await.map(Value::from),
    };
    answer.unwrap_or_else(|error| panic!("{path}: {error}"))
}
