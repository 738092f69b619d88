//! Requests to the management API of whichever node answers.

use std::{
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    time::Duration,
};

use federation_core::internal::bounded;
use reqwest::{Certificate, Client, Identity, Method, RequestBuilder, StatusCode};
use secrecy::ExposeSecret;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;
use url::Url;

use crate::{
    config::{Config, Endpoint, TlsFiles, choose_tls_provider, management_url},
    error::{Error, ErrorKind, Refusal},
};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
const TIMEOUT: Duration = Duration::from_secs(30);

/// RabbitMQ's management API, for one vhost.
pub struct Management {
    client: Client,
    /// The API's URL on each node. reqwest sends a URL's login as basic authentication.
    urls: Vec<Url>,
    /// The node that answered last. It is tried first, so that a silent node delays only
    /// one request.
    preferred: AtomicUsize,
    /// How long each node gets to send its whole answer.
    timeout: Duration,
    /// Why `.env` may have given a wrong password.
    login_hints: Vec<String>,
    vhost: String,
}

impl Management {
    /// Makes a client. It does not connect until the first request.
    pub fn new(config: &Config) -> Result<Self, Error> {
        let nodes = &config.endpoints;
        let first = nodes.first().ok_or_else(|| Error::config("AMQP_URL names no node"))?;
        let urls = match &config.management_url {
            Some(url) => vec![with_login(url.expose_secret(), first)?],
            None => nodes.iter().map(default_url).collect::<Result<_, _>>()?,
        };
        let needs_tls = urls.iter().any(|url| url.scheme() == "https");
        Ok(Self {
            client: client(Some(&config.tls).filter(|_| needs_tls))?,
            urls,
            preferred: AtomicUsize::new(0),
            timeout: TIMEOUT,
            login_hints: config
                .url_hints
                .iter()
                .chain(&config.management_url_hint)
                .cloned()
                .collect(),
            vhost: first.vhost.clone(),
        })
    }

    /// The vhost of `AMQP_URL`.
    pub fn vhost(&self) -> &str {
        &self.vhost
    }

    /// Sets each node's timeout, for a caller that would rather do without the API than wait.
    pub fn with_timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Sends a GET request. `path` is the segments after `/api`.
    pub async fn get<T: DeserializeOwned>(&self, path: &[&str], query: &str) -> Result<T, Error> {
        let body = self.request(Method::GET, path, query, None::<&()>).await?;
        serde_json::from_slice(&body).map_err(|error| {
            let text = "the management API gave an answer that is not RabbitMQ's: check AMQP_MANAGEMENT_URL";
            Error::new(ErrorKind::Broker, format!("{text}: {error}"))
        })
    }

    /// The broker's version, such as `[3, 10, 8]`.
    pub async fn version(&self) -> Result<Vec<u32>, Error> {
        // With statistics, this request fails in the first seconds after a boot.
        let overview: Value = self.get(&["overview"], "disable_stats=true").await?;
        let version = overview["rabbitmq_version"].as_str().unwrap_or_default();
        Ok(version.split('.').map_while(|part| part.parse().ok()).collect())
    }

    /// All objects of one kind in the vhost.
    pub async fn list<T: DeserializeOwned>(&self, kind: &str) -> Result<Vec<T>, Error> {
        self.get(&[kind, &self.vhost], "").await
    }

    /// Makes or replaces an object.
    pub async fn put(&self, path: &[&str], body: &impl Serialize) -> Result<(), Error> {
        self.request(Method::PUT, path, "", Some(body)).await.map(drop)
    }

    /// Adds an object that has no name of its own.
    pub async fn post(&self, path: &[&str], body: &impl Serialize) -> Result<(), Error> {
        self.request(Method::POST, path, "", Some(body)).await.map(drop)
    }

    /// Deletes an object.
    pub async fn delete(&self, path: &[&str]) -> Result<(), Error> {
        self.request(Method::DELETE, path, "", None::<&()>).await.map(drop)
    }

    async fn request(
        &self,
        method: Method,
        path: &[&str],
        query: &str,
        body: Option<&impl Serialize>,
    ) -> Result<Vec<u8>, Error> {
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
                false => Err(self.refusal(status, &host, &body)),
            };
        }
        Err(Error::new(ErrorKind::Unreachable, failures.join("; ")))
    }

    fn describe_failure(&self, error: reqwest::Error, host: &str) -> String {
        if error.is_timeout() && !error.is_connect() {
            return format!(
                "the management API at {host} did not answer within {:?}",
                self.timeout
            );
        }
        let error = error.without_url();
        let chain =
            std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
        let cause = chain.last().map(ToString::to_string).unwrap_or_default();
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

    fn refusal(&self, status: StatusCode, host: &str, body: &[u8]) -> Error {
        let refusal = |kind, advice: &str| {
            let text = format!("the management API at {host} answered {status}: {advice}");
            Error::new(kind, text).refused(Refusal::Http(status.as_u16()))
        };
        match status {
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => {
                let advice = "check the password, which this API needs even beside a client certificate, \
                              and that the user has the tags monitoring and policymaker";
                refusal(ErrorKind::Login, advice).with_hints(&self.login_hints)
            }
            StatusCode::NOT_FOUND => {
                refusal(ErrorKind::Vhost, "check the vhost in AMQP_URL, and AMQP_MANAGEMENT_URL")
            }
            _ => {
                let body: Value = serde_json::from_slice(body).unwrap_or_default();
                refusal(
                    ErrorKind::Broker,
                    &bounded(body["reason"].as_str().unwrap_or("see the broker's log")),
                )
            }
        }
    }
}

/// Reads the whole answer, so that a node that stalls halfway counts as one that is silent.
async fn exchange(request: RequestBuilder) -> reqwest::Result<(StatusCode, Vec<u8>)> {
    let reply = request.send().await?;
    Ok((reply.status(), reply.bytes().await?.into()))
}

/// Builds the HTTP client. Without `tls` it loads no certificates, so that it works on a
/// machine that has none.
fn client(tls: Option<&TlsFiles>) -> Result<Client, Error> {
    let unusable = |what: &'static str| {
        move |error: reqwest::Error| {
            Error::config(format!(
                "cannot use {what}: {}",
                federation_core::internal::describe(&error)
            ))
        }
    };
    choose_tls_provider();
    let mut client = Client::builder().no_proxy().connect_timeout(CONNECT_TIMEOUT);
    let Some(tls) = tls else { return client.tls_certs_only([]).build().map_err(unusable("HTTP")) };
    if let Some(bundle) = tls.read_authorities()? {
        let authorities = Certificate::from_pem_bundle(bundle.as_bytes());
        client = client.tls_certs_merge(authorities.map_err(unusable("AMQP_CA_FILE"))?);
    }
    if let Some(pem) = tls.read_identity()? {
        client = client
            .identity(Identity::from_pem(pem.as_bytes()).map_err(unusable("AMQP_CERT_FILE"))?);
    }
    client.build().map_err(unusable("TLS for the management API"))
}

/// The API's default URL on `node`. `amqps` implies HTTPS, so that the password stays encrypted.
fn default_url(node: &Endpoint) -> Result<Url, Error> {
    let (scheme, port) = if node.tls { ("https", 15671) } else { ("http", 15672) };
    with_login(&format!("{scheme}://{}:{port}", node.host), node)
}

/// Adds whatever part of the node's login the URL lacks.
fn with_login(text: &str, node: &Endpoint) -> Result<Url, Error> {
    let mut url = management_url(text)?;
    let encoded = |part: &str| part.replace('%', "%25");
    // Setting a login fails only for a URL with no host, and an HTTP one always has a host.
    if url.username().is_empty() {
        let _ = url.set_username(&encoded(&node.user));
    }
    if let Some(password) = node.password.as_ref().filter(|_| url.password().is_none()) {
        let _ = url.set_password(Some(&encoded(password.expose_secret())));
    }
    Ok(url)
}
