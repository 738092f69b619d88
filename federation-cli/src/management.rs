//! RabbitMQ's management API, for one vhost.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use federation_sdk::{
    Config,
    internal::{Endpoint, Variables, bounded, endpoints},
};
use reqwest::{Certificate, Client, Method, StatusCode};
use secrecy::ExposeSecret;
use serde::{Serialize, de::DeserializeOwned};
use url::Url;

pub struct Management {
    client: Client,
    /// One for each node. reqwest sends a URL's login as basic authentication.
    urls: Vec<Url>,
    pub vhost: String,
}

impl Management {
    pub fn new(config: &Config) -> Result<Self> {
        let variables = Variables::load()?;
        let nodes = endpoints(config);
        let first = nodes.first().context("AMQP_URL names no node")?;
        let urls = match variables.get("AMQP_MANAGEMENT_URL") {
            Some(url) => vec![with_login(&url, first)?],
            None => nodes.iter().map(default_url).collect::<Result<_>>()?,
        };
        federation_sdk::internal::choose_tls_provider();
        let mut client = Client::builder()
            .no_proxy()
            .connect_timeout(Duration::from_secs(3))
            .timeout(Duration::from_secs(30));
        if urls.iter().all(|url| url.scheme() == "http") {
            client = client.tls_certs_only([]);
        } else if let Some(path) = variables.get("AMQP_CA_FILE") {
            let bundle = std::fs::read(path).context("cannot read AMQP_CA_FILE")?;
            client = client.tls_certs_merge(Certificate::from_pem_bundle(&bundle)?);
        }
        Ok(Self { client: client.build()?, urls, vhost: first.vhost.clone() })
    }

    /// The same API, for a caller that would rather do without it than wait.
    pub async fn get_within<T: DeserializeOwned>(
        &self,
        patience: Duration,
        path: &[&str],
        query: &str,
    ) -> Result<T> {
        let answer = tokio::time::timeout(patience, self.get(path, query)).await;
        answer.map_err(|_| anyhow!("the management API did not answer within {patience:?}"))?
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &[&str], query: &str) -> Result<T> {
        let reply = self.request(Method::GET, path, query, None::<&()>).await?;
        let parsed = reply.json().await.map_err(reqwest::Error::without_url);
        parsed.context(
            "the management API gave an answer that is not RabbitMQ's: check AMQP_MANAGEMENT_URL",
        )
    }

    /// All objects of one kind in the vhost.
    pub async fn list<T: DeserializeOwned>(&self, kind: &str) -> Result<Vec<T>> {
        self.get(&[kind, &self.vhost], "").await
    }

    pub async fn send(&self, method: Method, path: &[&str], body: &impl Serialize) -> Result<()> {
        self.request(method, path, "", Some(body)).await.map(drop)
    }

    async fn request(
        &self,
        method: Method,
        path: &[&str],
        query: &str,
        body: Option<&impl Serialize>,
    ) -> Result<reqwest::Response> {
        let mut failures = Vec::new();
        for base in &self.urls {
            let mut url = base.clone();
            if let Ok(mut segments) = url.path_segments_mut() {
                segments.pop_if_empty().push("api").extend(path);
            }
            url.set_query(Some(query).filter(|query| !query.is_empty()));
            let mut request = self.client.request(method.clone(), url);
            if let Some(body) = body {
                request = request.json(body);
            }
            let port = base.port_or_known_default().unwrap_or_default();
            let host = format!("{}:{port}", base.host_str().unwrap_or_default());
            match request.send().await {
                Ok(reply) if reply.status().is_success() => return Ok(reply),
                Ok(reply) => return Err(Refusal::of(reply, host).await.into()),
                Err(error) => {
                    failures.push(format!("{host} ({})", anyhow!(error.without_url()).root_cause()))
                }
            }
        }
        bail!(
            "cannot reach the management API at {}: enable the rabbitmq_management plugin, \
             or set AMQP_MANAGEMENT_URL",
            failures.join(" or ")
        )
    }
}

/// An answer other than success.
#[derive(Debug)]
pub struct Refusal {
    pub status: StatusCode,
    host: String,
    reason: String,
}

impl Refusal {
    async fn of(reply: reqwest::Response, host: String) -> Self {
        let status = reply.status();
        let body: serde_json::Value = reply.json().await.unwrap_or_default();
        Self { status, host, reason: bounded(body["reason"].as_str().unwrap_or_default()) }
    }
}

impl std::error::Error for Refusal {}

impl std::fmt::Display for Refusal {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let advice = match self.status {
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => {
                "check the password, and that the user has the tags monitoring and policymaker"
            }
            StatusCode::NOT_FOUND => "check the vhost in AMQP_URL, and AMQP_MANAGEMENT_URL",
            _ => &self.reason,
        };
        write!(f, "the management API at {} answered {}: {advice}", self.host, self.status)
    }
}

/// A TLS fleet's password must not go out in the clear, so `amqps` means HTTPS.
fn default_url(node: &Endpoint) -> Result<Url> {
    let (scheme, port) = if node.tls { ("https", 15671) } else { ("http", 15672) };
    with_login(&format!("{scheme}://{}:{port}", node.host), node)
}

fn with_login(text: &str, node: &Endpoint) -> Result<Url> {
    const FORM: &str = "AMQP_MANAGEMENT_URL must be http://host:port or https://host:port, \
                        with / ? # in a password percent-encoded";
    let text = text.trim().trim_end_matches('/');
    let mut url = Url::parse(text.strip_suffix("/api").unwrap_or(text)).context(FORM)?;
    if !matches!(url.scheme(), "http" | "https") || url[url::Position::BeforePath..].contains('@') {
        bail!(FORM);
    }
    let encoded = |part: &str| part.replace('%', "%25");
    if url.username().is_empty() {
        url.set_username(&encoded(&node.user)).map_err(|()| anyhow!(FORM))?;
    }
    if url.password().is_none() {
        url.set_password(Some(&encoded(node.password.expose_secret())))
            .map_err(|()| anyhow!(FORM))?;
    }
    Ok(url)
}
