//! One test's own vhost, folder and settings.

use std::{collections::BTreeMap, ops::ControlFlow, path::PathBuf, process::Command, sync::Arc};

use federation_sdk::{
    Config, DeadJob, DeadLetters, Handler, JobId, Publisher, Worker,
    internal::{Counter, Definitions, Role, dev::Identity},
};
use futures_util::{StreamExt, TryStreamExt, stream};
use lapin::{BasicProperties, Channel, Connection, message::Delivery, options::BasicGetOptions};
use reqwest::Method;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{
    Act, Broker, Drill, Journal, Process, Proxy, QUEUE, Ran, Running, binary,
    broker::{self, VhostGuard},
    until,
};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Queues {
    Quorum,
    /// The older topology, as a fleet has it before the upgrade.
    Older,
    /// The older topology, upgraded.
    Classic,
}

#[derive(Clone)]
pub struct Site {
    pub node: Identity,
    pub vhost: String,
    pub journal: Journal,
    /// The broker's real password, whatever `variables` says.
    password: String,
    variables: BTreeMap<String, String>,
    folder: Arc<TempDir>,
    _vhost: Arc<VhostGuard>,
}

impl Site {
    /// Makes a site on the shared broker, with the drill's queue.
    pub async fn new() -> Self {
        Self::on(Broker::shared(), Queues::Quorum, &[QUEUE]).await
    }

    pub async fn of_both_kinds() -> [Self; 2] {
        [Self::new().await, Self::on(Broker::shared(), Queues::Classic, &[QUEUE]).await]
    }

    /// Makes a site on `broker`, whose `definitions.json` has these work queues.
    pub async fn on(broker: &Broker, kind: Queues, queues: &[&str]) -> Self {
        let (vhost, folder) = (uuid::Uuid::new_v4().simple().to_string(), TempDir::new().unwrap());
        let (node, journal) = (broker.identity.clone(), Journal::in_folder(folder.path()));
        let variables: BTreeMap<_, _> =
            node.variables().map(|(name, value)| (name.to_owned(), value)).into();
        let password = variables["RABBITMQ_PASSWORD"].clone();
        let _vhost = Arc::new(VhostGuard::new(&node, &vhost));
        let site =
            Self { node, vhost, journal, password, variables, folder: folder.into(), _vhost };
        let site = site.with("AMQP_URL", &site.url(site.node.amqp_port));
        let mut definitions = Definitions::default();
        queues.iter().for_each(|queue| definitions.add_queue(&queue.parse().unwrap()));
        site.write("definitions.json", serde_json::to_vec(&definitions).unwrap());
        if kind != Queues::Quorum {
            site.api(Method::PUT, "vhosts/{}", json!({})).await;
            site.api(Method::POST, "definitions/{}", json!(older(definitions))).await;
        }
        if kind != Queues::Older {
            site.apply().await;
        }
        site
    }

    pub async fn apply(&self) -> Ran {
        self.fedctl("topology apply --file definitions.json").await.exits(0)
    }

    pub fn url(&self, port: u16) -> String {
        format!("amqp://127.0.0.1:{port}/{}", self.vhost)
    }

    /// The same site, with one variable changed.
    pub fn with(&self, name: &str, value: &str) -> Self {
        let mut site = self.clone();
        site.variables.insert(name.into(), value.into());
        site
    }

    /// The same site, reached through a proxy.
    pub fn proxied(&self) -> (Self, Proxy) {
        let proxy = Proxy::to(self.node.amqp_port);
        (self.with("AMQP_URL", &self.url(proxy.port)), proxy)
    }

    pub fn password(&self) -> &str {
        &self.password
    }

    /// The broker's URL with the password, for clients that are not ours.
    pub fn full_url(&self) -> String {
        self.variables["AMQP_URL"].replace("://", &format!("://federation:{}@", self.password()))
    }

    pub fn config(&self) -> Config {
        Config::from_lookup(|name| self.variables.get(name).cloned()).unwrap()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        std::fs::write(self.path(name), bytes).unwrap();
    }

    /// Any program, in this site's folder and with no other setting than this site's.
    pub fn program(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.folder.path()).env_clear();
        command.envs(
            ["PATH", "TMPDIR"].iter().filter_map(|name| Some((name, std::env::var_os(name)?))),
        );
        command.envs(&self.variables);
        command
    }

    /// One of our programs and its arguments, split at spaces.
    pub fn command(&self, line: &str) -> Command {
        let mut words = line.split_whitespace();
        let mut command = self.program(binary(words.next().unwrap()));
        command.args(words);
        command
    }

    pub fn start(&self, line: &str) -> Process {
        Process::start(&mut self.command(line))
    }

    pub async fn fedctl(&self, arguments: &str) -> Ran {
        self.start(&format!("fedctl {arguments}")).ended().await
    }

    /// Calls the management API. `{}` in the path stands for the vhost.
    pub async fn api(&self, method: Method, path: &str, body: Value) -> Value {
        broker::api(&self.node, method, &path.replace("{}", &self.vhost), body).await
    }

    pub async fn get(&self, path: &str) -> Value {
        self.api(Method::GET, path, Value::Null).await
    }

    pub async fn delete(&self, path: &str) {
        self.api(Method::DELETE, path, Value::Null).await;
    }

    /// Overrides the shipped policies for one queue, until `policies/{}/test` is deleted.
    pub async fn set_policy(&self, queue: &str, definition: Value) {
        let policy = json!({"pattern": format!("^{queue}$"), "priority": 99, "apply-to": "queues", "definition": definition});
        self.api(Method::PUT, "policies/{}/test", policy).await;
        until("the policy applies", async || {
            self.get(&format!("queues/{{}}/{queue}")).await["policy"] == "test"
        })
        .await;
    }

    pub async fn publisher(&self) -> Publisher {
        Publisher::connect(&self.config()).await.unwrap()
    }

    pub async fn publish(&self, act: Act) -> JobId {
        self.publish_all([act]).await[0]
    }

    pub async fn publish_all(&self, acts: impl IntoIterator<Item = Act>) -> Vec<JobId> {
        self.publisher().await.publish_all(stream::iter(acts)).try_collect().await.unwrap()
    }

    /// Ready messages and consumers.
    pub async fn count(&self, queue: &str) -> (u32, u32) {
        Counter::connect(&self.config()).await.unwrap().count(queue).await.unwrap().unwrap()
    }

    pub async fn until_ready(&self, queue: &str, jobs: u32) {
        let counter = Counter::connect(&self.config()).await.unwrap();
        let holds =
            async || counter.count(queue).await.unwrap().is_some_and(|(ready, _)| ready == jobs);
        until(&format!("{queue} holds {jobs} jobs"), holds).await;
    }

    pub async fn until_consumers(&self, queue: &str, consumers: u32) {
        until(&format!("{queue} has {consumers} consumers"), async || {
            self.count(queue).await.1 == consumers
        })
        .await;
    }

    /// Applies `take` to each dead job of the drill's domain, and returns the results.
    pub async fn dead<T>(&self, take: impl Fn(&DeadJob) -> T) -> Vec<T> {
        let (pass, mut found) =
            (DeadLetters::open(&self.config(), &"drill".parse().unwrap()).await, Vec::new());
        let browsing = pass.unwrap().browse(|job| {
            found.push(take(job));
            ControlFlow::Continue(())
        });
        browsing.await.unwrap();
        found
    }

    /// A channel of a client that is not ours, in confirm mode.
    pub async fn foreign_client(&self) -> (Connection, Channel) {
        let connection = Connection::connect(&self.full_url(), <_>::default()).await.unwrap();
        let channel = connection.create_channel().await.unwrap();
        channel.confirm_select(<_>::default()).await.unwrap();
        (connection, channel)
    }

    /// Publishes as another client would.
    pub async fn inject(
        &self,
        queue: &str,
        messages: impl IntoIterator<Item = (Vec<u8>, BasicProperties)>,
    ) {
        let (connection, channel) = self.foreign_client().await;
        let channel = &channel;
        let sends = stream::iter(messages).map(|(body, properties)| async move {
            let sent =
                channel.basic_publish("".into(), queue.into(), <_>::default(), &body, properties);
            assert!(sent.await.unwrap().await.unwrap().is_ack());
        });
        sends.buffered(256).count().await;
        connection.close(200, "".into()).await.unwrap();
    }

    /// The first message of a queue, which stays there.
    pub async fn peek(&self, queue: &str) -> Delivery {
        let (connection, channel) = self.foreign_client().await;
        let message =
            channel.basic_get(queue.into(), BasicGetOptions::default()).await.unwrap().unwrap();
        connection.close(200, "".into()).await.unwrap();
        message.delivery
    }

    pub fn drill(&self) -> Drill {
        Drill::new(self.journal.clone())
    }

    /// Starts a worker in this process.
    pub fn work(&self, handler: impl Handler) -> Running {
        Running::start(Worker::new(self.config(), handler))
    }
}

/// Classic work queues and DLQs, two exchanges, and one policy with no `overflow`.
fn older(mut definitions: Definitions) -> Definitions {
    definitions.queues.retain(|queue| !matches!(Role::of(&queue.name), Some(Role::Wait(_))));
    for queue in &mut definitions.queues {
        queue.arguments.retain(|name, _| name.starts_with("x-dead-letter"));
    }
    definitions.exchanges.retain(|exchange| exchange.kind == "direct");
    definitions.bindings.retain(|binding| binding.source != "federation.wait");
    definitions.policies.retain(|policy| policy.name == "ha-default");
    definitions.policies[0].definition.remove("overflow");
    definitions
}
