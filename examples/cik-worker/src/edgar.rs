//! Sends requests to SEC within its rate limit, and turns its errors into job outcomes.

use std::{num::NonZeroU32, time::Duration};

use anyhow::{Context, ensure};
use federation_sdk::{Config, JobError, RateLimit};
use reqwest::{Client, Response, StatusCode, redirect::Policy};
use serde::de::DeserializeOwned;
use url::Url;

/// SEC's limit for one user, summed over all of that user's machines.
const REQUESTS_PER_SECOND: NonZeroU32 = NonZeroU32::new(10).unwrap();
/// How long to pause when blocked. SEC lifts a block after ten minutes under the limit,
/// and sends no `Retry-After`.
const BLOCK_DURATION: Duration = Duration::from_secs(610);
const MAX_LISTING_BYTES: usize = 64 * 1024 * 1024;
const MAX_ERROR_PAGE_BYTES: usize = 256 * 1024;

#[derive(Clone, clap::Args)]
pub struct Settings {
    /// Your name and contact address, which SEC requires with every request
    #[arg(long, env = "EDGAR_USER_AGENT")]
    pub user_agent: String,
    /// The base URL of SEC's lists of filings, under /submissions
    #[arg(long, env = "EDGAR_DATA_URL", default_value = "https://data.sec.gov")]
    pub data_url: Url,
    /// The base URL of the filings themselves, under /Archives
    #[arg(long, env = "EDGAR_ARCHIVES_URL", default_value = "https://www.sec.gov")]
    pub archives_url: Url,
}

#[derive(Clone)]
pub struct Edgar {
    client: Client,
    limit: RateLimit,
    settings: Settings,
}

impl Edgar {
    pub fn new(settings: Settings, config: &Config) -> anyhow::Result<Self> {
        ensure!(
            !settings.user_agent.trim().is_empty(),
            "EDGAR_USER_AGENT is empty: give a name and a contact address"
        );
        // The ring provider is deprecated because it has no post-quantum key exchange. It is
        // used because the alternative needs a long build of C code.
        #[allow(deprecated)]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let client = Client::builder()
            .user_agent(&settings.user_agent)
            // Following a redirect would send a request that the rate limit has not counted.
            .redirect(Policy::none())
            .connect_timeout(Duration::from_secs(15))
            .read_timeout(Duration::from_secs(60))
            .build()
            .context("cannot make an HTTP client: check EDGAR_USER_AGENT")?;
        // The limit is named after the server, so that a run against a test server does not
        // slow the workers that use SEC.
        let host = settings.archives_url.host_str().unwrap_or_default();
        let name = format!(
            "edgar {host}:{}",
            settings.archives_url.port_or_known_default().unwrap_or_default()
        );
        let limit = RateLimit::new(config, &name, REQUESTS_PER_SECOND, Duration::from_secs(1))?;
        Ok(Self { client, limit, settings })
    }

    /// One page of a company's submissions.
    pub async fn submissions<T: DeserializeOwned>(&self, name: &str) -> Result<T, JobError> {
        let reply = self.get(&self.settings.data_url, &format!("submissions/{name}")).await?;
        let body = read_up_to(reply, MAX_LISTING_BYTES).await?;
        Ok(serde_json::from_slice(&body)
            .with_context(|| format!("{name} is not a list of submissions"))?)
    }

    /// Requests a file from the archives. The caller streams its body.
    pub async fn archive(&self, path: &str) -> Result<Response, JobError> {
        self.get(&self.settings.archives_url, &format!("Archives/edgar/data/{path}")).await
    }

    async fn get(&self, base: &Url, path: &str) -> Result<Response, JobError> {
        let request = self.client.get(format!("{}/{path}", base.as_str().trim_end_matches('/')));
        self.limit.acquire().await?;
        let reply = request.send().await.map_err(|error| match error.is_connect() {
            true => JobError::unavailable(error.without_url()),
            false => error.without_url().into(),
        })?;
        let status = reply.status();
        if status == StatusCode::OK {
            return Ok(reply);
        }
        let page = read_up_to(reply, MAX_ERROR_PAGE_BYTES).await.unwrap_or_default();
        let is_forbidden_with = |words: &str| {
            status == StatusCode::FORBIDDEN && String::from_utf8_lossy(&page).contains(words)
        };
        Err(
            if status == StatusCode::TOO_MANY_REQUESTS
                || is_forbidden_with("Request Rate Threshold Exceeded")
            {
                self.limit
                    .hold(BLOCK_DURATION, "SEC has blocked us for sending too many requests")
                    .await
            } else if matches!(status, StatusCode::NOT_FOUND | StatusCode::GONE)
                || is_forbidden_with("AccessDenied")
            {
                JobError::dead_letter(format!("SEC has no {path}"))
            } else if is_forbidden_with("Undeclared Automated Tool") {
                JobError::unavailable(
                    "SEC refuses EDGAR_USER_AGENT: give a name and a contact address",
                )
            } else {
                format!("SEC answered {status} for {path}").into()
            },
        )
    }
}

async fn read_up_to(mut reply: Response, limit: usize) -> Result<Vec<u8>, JobError> {
    let mut body = Vec::new();
    while let Some(chunk) = reply.chunk().await.map_err(reqwest::Error::without_url)? {
        body.extend(chunk);
        if body.len() > limit {
            return Err(JobError::dead_letter(format!(
                "SEC's reply is over the limit of {limit} bytes"
            )));
        }
    }
    Ok(body)
}
