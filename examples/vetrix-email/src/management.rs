//! Reads the depth of the wait queues from the broker's management API.

use std::time::Duration;

use anyhow::Result;
use federation_sdk::Domain;
use serde_json::Value;
use url::Url;

use crate::config::{optional_variable, percent_decode, secret_url};

const TIMEOUT: Duration = Duration::from_secs(3);

pub struct Management {
    client: reqwest::Client,
    queues: Url,
    user: String,
    password: Option<String>,
}

impl Management {
    /// Takes the vhost from the `amqp` URL, and also the login if the `api` URL has none.
    pub fn new(api: &str, amqp: &str) -> Result<Self> {
        let api = secret_url("EVENTS_AMQP_MANAGEMENT_URL", api)?;
        let amqp = secret_url("EVENTS_AMQP_URL", amqp.split(",amqp").next().unwrap_or(amqp))?;
        let or_default =
            |part: &str| if part.is_empty() { "federation".to_owned() } else { part.to_owned() };
        let login = if api.username().is_empty() { &amqp } else { &api };
        let (user, password) =
            (percent_decode(&or_default(login.username())), login.password().map(percent_decode));
        let base = api.origin().ascii_serialization()
            + api.path().trim_end_matches('/').trim_end_matches("/api");
        let vhost = or_default(amqp.path().trim_start_matches('/'));
        Ok(Self {
            client: reqwest::Client::builder().no_proxy().timeout(TIMEOUT).build()?,
            queues: secret_url(
                "EVENTS_AMQP_MANAGEMENT_URL",
                &format!("{base}/api/queues/{vhost}?columns=name,messages"),
            )?,
            user,
            password: password.or(optional_variable("RABBITMQ_PASSWORD")),
        })
    }

    /// How many jobs the domain's wait queues hold. `None` if any queue's count is missing.
    pub async fn wait_queue_depth(&self, domain: &Domain) -> Option<u64> {
        let request =
            self.client.get(self.queues.clone()).basic_auth(&self.user, self.password.as_ref());
        let queues: Vec<Value> =
            request.send().await.ok()?.error_for_status().ok()?.json().await.ok()?;
        let depth = |name: &String| {
            queues.iter().find(|queue| queue["name"] == *name)?["messages"].as_u64()
        };
        domain.wait_queues().iter().try_fold(0u64, |sum, name| sum.checked_add(depth(name)?))
    }
}
