//! RabbitMQ's management API, for one vhost.

use std::{
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    time::Duration,
};

use anyhow::{Context, Result, anyhow, bail};
use federation_sdk::{
    Config,
    internal::{Endpoint, Variables, bounded, endpoints, tls_files},
};
use reqwest::{Certificate, Client, Identity, Method, RequestBuilder, StatusCode};
use secrecy::ExposeSecret;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;
use url::Url;

const URL_VARIABLE: &str = "AMQP_MANAGEMENT_URL";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
const TIMEOUT: Duration = Duration::from_secs(30);

pub struct Management {
    client: Client,
    /// One for each node. reqwest sends a URL's login as basic authentication.
    urls: Vec<Url>,
    /// The node that answered last, so that a silent one delays only one request.
    preferred: AtomicUsize,
    /// For each node, to the last byte of its answer.
    timeout: Duration,
    /// Why `.env` may have given a wrong password.
    login_hints: Vec<String>,
    pub vhost: String,
}

impl Management {
    pub fn new(config: &Config) -> Result<Self> {
        let variables = Variables::load()?;
        let nodes = endpoints(config);
        let first = nodes.first().context("AMQP_URL names no node")?;
        let urls = match variables.get(URL_VARIABLE) {
            Some(url) => vec![with_login(&url, first)?],
            None => nodes.iter().map(default_url).collect::<Result<_>>()?,
        };
        federation_sdk::internal::choose_tls_provider();
        let mut client = Client::builder().no_proxy().connect_timeout(CONNECT_TIMEOUT);
        if urls.iter().all(|url| url.scheme() == "http") {
            client = client.tls_certs_only([]);
        } else {
            if let Some(bundle) = tls_files(config).read_authorities()? {
                client = client.tls_certs_merge(Certificate::from_pem_bundle(bundle.as_bytes())?);
            }
            if let Some(pem) = tls_files(config).read_identity()? {
                let identity = Identity::from_pem(pem.as_bytes());
                client = client.identity(identity.context("cannot use AMQP_CERT_FILE")?);
            }
        }
        let mut login_hints = variables.login_hints("AMQP_URL");
        login_hints.extend(variables.hint(URL_VARIABLE));
        Ok(Self {
            client: client.build().context("cannot set up TLS for the management API")?,
            urls,
            preferred: AtomicUsize::new(0),
            timeout: TIMEOUT,
            login_hints,
            vhost: first.vhost.clone(),
        })
    }

    /// For a caller that would rather do without the API than wait for it.
    pub fn with_timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &[&str], query: &str) -> Result<T> {
        let body = self.request(Method::GET, path, query, None::<&()>).await?;
        serde_json::from_slice(&body).context(
            "the management API gave an answer that is not RabbitMQ's: check AMQP_MANAGEMENT_URL",
        )
    }

    /// The broker's version, such as `[3, 10, 8]`.
    pub async fn version(&self) -> Result<Vec<u32>> {
        // With statistics, this request fails in the first seconds after a boot.
        let overview: Value = self.get(&["overview"], "disable_stats=true").await?;
        let version = overview["rabbitmq_version"].as_str().unwrap_or_default();
        Ok(version.split('.').map_while(|part| part.parse().ok()).collect())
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
    ) -> Result<Vec<u8>> {
        let mut failures = Vec::new();
        let nodes = self.urls.iter().enumerate().cycle().skip(self.preferred.load(Relaxed));
        for (node, base) in nodes.take(self.urls.len()) {
            let mut url = base.clone();
            if let Ok(mut segments) = url.path_segments_mut() {
                segments.pop_if_empty().push("api").extend(path);
            }
            url.set_query(Some(query).filter(|query| !query.is_empty()));
            let mut request = self.client.request(method.clone(), url).timeout(self.timeout);
            if let Some(body) = body {
                request = request.json(body);
            }
            let port = base.port_or_known_default().unwrap_or_default();
            let host = format!("{}:{port}", base.host_str().unwrap_or_default());
            let (status, body) = match exchange(request).await {
                Ok(answer) => answer,
                Err(error) => {
                    failures.push(self.describe_failure(error, &host));
                    continue;
                }
            };
            self.preferred.store(node, Relaxed);
            return match status.is_success() {
                true => Ok(body),
                false => Err(Refusal::new(status, host, &body, &self.login_hints).into()),
            };
        }
        bail!(failures.join("; "))
    }

    fn describe_failure(&self, error: reqwest::Error, host: &str) -> String {
        if error.is_timeout() && !error.is_connect() {
            return format!(
                "the management API at {host} did not answer within {:?}",
                self.timeout
            );
        }
        let cause = anyhow!(error.without_url()).root_cause().to_string();
        // reqwest does not expose a TLS error by type.
        let advice = if cause.contains("invalid peer certificate") {
            "for a private certificate authority, set AMQP_CA_FILE"
        } else if cause.contains("fatal alert") {
            "it may require a client certificate, so check AMQP_CERT_FILE"
        } else {
            "enable the rabbitmq_management plugin, or set AMQP_MANAGEMENT_URL"
        };
        format!("cannot reach the management API at {host} ({cause}): {advice}")
    }
}

/// Reads the whole answer, so that a node that stalls halfway counts as one that is silent.
async fn exchange(request: RequestBuilder) -> reqwest::Result<(StatusCode, Vec<u8>)> {
    let reply = request.send().await?;
    Ok((reply.status(), reply.bytes().await?.into()))
}

/// An answer other than success.
#[derive(Debug)]
pub struct Refusal {
    status: StatusCode,
    host: String,
    advice: String,
}

impl Refusal {
    fn new(status: StatusCode, host: String, body: &[u8], login_hints: &[String]) -> Self {
        let advice = match status {
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => login_hints.iter().fold(
                "check the password, which this API needs even beside a client certificate, and \
                 that the user has the tags monitoring and policymaker"
                    .to_owned(),
                |advice, hint| format!("{advice}; {hint}"),
            ),
            StatusCode::NOT_FOUND => "check the vhost in AMQP_URL, and AMQP_MANAGEMENT_URL".into(),
            _ => {
                let body: Value = serde_json::from_slice(body).unwrap_or_default();
                bounded(body["reason"].as_str().unwrap_or("see the broker's log"))
            }
        };
        Self { status, host, advice }
    }

    /// Whether `error` is a refusal with this status.
    pub fn has_status(error: &anyhow::Error, status: StatusCode) -> bool {
        error.downcast_ref().is_some_and(|refusal: &Self| refusal.status == status)
    }
}

impl std::error::Error for Refusal {}

impl std::fmt::Display for Refusal {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "the management API at {} answered {}: {}", self.host, self.status, self.advice)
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
    if let Some(password) = node.password.as_ref().filter(|_| url.password().is_none()) {
        url.set_password(Some(&encoded(password.expose_secret()))).map_err(|()| anyhow!(FORM))?;
    }
    Ok(url)
}
