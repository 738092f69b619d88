//! The connections that the broker has, and the work queues that each one serves. They appear
//! in the management API some seconds after they open.

use std::collections::BTreeMap;

use federation_core::QueueName;
use serde::Deserialize;
use serde_json::Value;

use super::Management;
use crate::{
    error::{Error, ErrorKind, http_status},
    process::identity::PROCESS_ID_PROPERTY,
};

/// One connection.
#[derive(Debug, Clone)]
pub struct Client {
    /// The broker's name for the connection.
    pub connection: String,
    /// The client's host and port.
    pub address: String,
    /// The process's name, or the name that a foreign client gave, or else its address.
    pub name: String,
    /// The id of its process. A foreign client gives none.
    pub process: Option<String>,
    /// Its consumers on each queue. A worker that is paused or holding has none.
    pub queues: BTreeMap<String, u32>,
}

#[derive(Deserialize)]
struct Connection {
    name: String,
    #[serde(default)]
    client_properties: Value,
}

impl Client {
    /// The connections that work on `queue`.
    #[cfg(feature = "postgres")]
    pub(crate) async fn consuming(
        config: &crate::config::Config,
        queue: &QueueName,
    ) -> Result<Vec<Self>, Error> {
        let api = Management::new(config)?.with_timeout(std::time::Duration::from_secs(3));
        let all = Self::fetch_all(&api).await?;
        Ok(all.into_iter().filter(|client| client.queues.contains_key(queue.as_str())).collect())
    }

    /// Every connection of the vhost.
    pub async fn fetch_all(api: &Management) -> Result<Vec<Self>, Error> {
        let consumers: Vec<Value> = match api.list("consumers").await {
            Err(error) if http_status(&error) == Some(400) => {
                let text =
                    "the management API's statistics are off, so it does not list its clients";
                return Err(Error::new(ErrorKind::Broker, text));
            }
            consumers => consumers?,
        };
        let path = ["vhosts", api.vhost(), "connections"];
        let connections: Vec<Connection> = api.get(&path, "columns=name,client_properties").await?;
        let mut clients: BTreeMap<_, _> =
            connections.into_iter().map(|it| (it.name.clone(), Self::of(it))).collect();
        for consumer in &consumers {
            let connection = consumer["channel_details"]["connection_name"].as_str();
            let queue = consumer["queue"]["name"].as_str().unwrap_or_default();
            if let Some(client) = connection.and_then(|name| clients.get_mut(name))
                && queue.parse::<QueueName>().is_ok()
            {
                *client.queues.entry(queue.to_owned()).or_default() += 1;
            }
        }
        Ok(clients.into_values().collect())
    }

    /// The broker's names for the vhost's connections. Unlike `fetch_all`, this does not lag.
    pub async fn open_connections(api: &Management) -> Result<Vec<String>, Error> {
        let all: Vec<Value> = api.get(&["connections"], "disable_stats=true").await?;
        let ours = all.iter().filter(|connection| connection["vhost"] == api.vhost());
        Ok(ours.filter_map(|connection| Some(connection["name"].as_str()?.to_owned())).collect())
    }

    /// A worker names its consuming connection `PROCESS working on QUEUE, QUEUE`.
    fn of(Connection { name: connection, client_properties: properties }: Connection) -> Self {
        let address = connection.split(" -> ").next().unwrap_or_default().to_owned();
        let given = properties["connection_name"].as_str().unwrap_or(&address);
        let (name, queues) = given.rsplit_once(" working on ").unwrap_or((given, ""));
        let queues = queues.split(", ").filter(|queue| queue.parse::<QueueName>().is_ok());
        Self {
            name: name.to_owned(),
            process: properties[PROCESS_ID_PROPERTY].as_str().map(str::to_owned),
            queues: queues.map(|queue| (queue.to_owned(), 0)).collect(),
            connection,
            address,
        }
    }

    /// Whether it belongs to the process with this id.
    pub fn is_of(&self, process: &str) -> bool {
        self.process.as_deref() == Some(process)
    }

    /// What tells its process from others of the same name, as far as the broker knows.
    pub fn id(&self) -> &str {
        self.process.as_deref().unwrap_or(&self.address)
    }

    /// Closes the connection, which requeues its jobs. False if it had closed already.
    pub async fn close(&self, api: &Management) -> Result<bool, Error> {
        match api.delete(&["connections", &self.connection]).await {
            Err(error) if http_status(&error) == Some(404) => Ok(false),
            closed => closed.map(|()| true),
        }
    }
}
