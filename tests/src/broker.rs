use std::sync::{LazyLock, Mutex};

use federation_sdk::internal::{Identity, Lifetime, Node, Setup, choose_tls_provider};
use reqwest::Method;
use serde_json::Value;
use tempfile::TempDir;

/// A private node. Tests that do not harm it share one, each in a vhost of its own.
pub struct Broker {
    pub identity: Identity,
    node: Mutex<Node>,
    _folder: TempDir,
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
        Self { identity, node: node.into(), _folder: folder }
    }

    /// Nodes that have joined into one cluster.
    pub fn cluster(size: usize) -> Vec<Self> {
        let mut nodes = vec![Self::own()];
        while nodes.len() < size {
            let node = Self::start(nodes[0].identity.peer().unwrap(), Setup::default());
            for step in [
                &["stop_app"][..],
                &["reset"],
                &["join_cluster", &nodes[0].identity.name()],
                &["start_app"],
            ] {
                node.ctl(step);
            }
            nodes.push(node);
        }
        nodes
    }

    /// With SIGKILL.
    pub fn kill(&self) {
        self.node.lock().unwrap().kill();
    }

    pub fn boot(&self) {
        self.node.lock().unwrap().start().unwrap();
    }

    pub fn ctl(&self, arguments: &[&str]) -> String {
        self.node.lock().unwrap().ctl(arguments).unwrap()
    }

    pub fn set_memory_alarm(&self, is_on: bool) {
        self.ctl(&["set_vm_memory_high_watermark", if is_on { "0.00001" } else { "0.6" }]);
    }
}

pub(crate) async fn api(node: &Identity, method: Method, path: &str, body: Value) -> Value {
    let url = format!("http://127.0.0.1:{}/api/{path}", node.management_port);
    let request = http().request(method, url).basic_auth("federation", Some(&node.password));
    let reply = if body.is_null() { request } else { request.json(&body) }.send().await.unwrap();
    let (status, text) = (reply.status(), reply.text().await.unwrap());
    assert!(status.is_success(), "{path}: {status} {text}");
    serde_json::from_str(&text).unwrap_or_default()
}
