//! `fedctl ui`: serves the dashboard.

use std::{net::SocketAddr, process::ExitCode};

use anyhow::{Context, Result, ensure};
use federation_sdk::{Config, StopSignals};
use serde_json::json;
use tokio::net::TcpListener;

use super::definitions::DefinitionsFile;
use crate::{
    ops,
    output::{Form, tell},
    web::{self, Access, App, BasePath, HostName, Options, Payloads, Token},
};

const TOKEN: &str = "FEDERATION_UI_TOKEN";

/// Serve a dashboard that says what is wrong, and lets you mend it
///
/// Everything but /healthz needs FEDERATION_UI_TOKEN, as a Bearer header or by
/// signing in. With none set, it listens only on loopback and prints a sign-in
/// link with a fresh token. It runs until it is stopped.
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  fedctl ui\n  fedctl ui --listen 0.0.0.0:8642 --read-only")]
pub struct Ui {
    /// The address and port to listen on
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8642", value_parser = parse_address)]
    listen: SocketAddr,
    /// Refuse every action
    #[arg(long)]
    read_only: bool,
    /// Serve under this path, such as /federation
    #[arg(long, value_name = "P", default_value = "/")]
    base_path: BasePath,
    /// Hide payloads, results, keys and jobs' errors, in pages and API
    #[arg(long)]
    hide_payloads: bool,
    /// A name by which a reverse proxy is reached. May be repeated
    #[arg(long = "allow-host", value_name = "NAME")]
    allowed_hosts: Vec<HostName>,
    #[command(flatten)]
    definitions: DefinitionsFile,
}

fn parse_address(text: &str) -> Result<SocketAddr, &'static str> {
    let address = text.replacen("localhost:", "127.0.0.1:", 1).parse();
    address.map_err(|_| "write an IP address and a port, such as 127.0.0.1:8642")
}

impl Ui {
    pub async fn run(self, form: Form) -> Result<ExitCode> {
        let (config, mut signals) = (Config::from_env()?, StopSignals::listen()?);
        let given = ops::variable(TOKEN)?.map(|text| text.parse::<Token>()).transpose();
        let (given, listen) =
            (given.with_context(|| format!("{TOKEN} is not valid"))?, self.listen);
        ensure!(
            given.is_some() || listen.ip().is_loopback(),
            "other machines can reach {listen}, so set {TOKEN}, such as to the output of \
             `openssl rand -hex 24`"
        );
        if given.as_ref().is_some_and(Token::is_short) {
            tell(format!("warning: {TOKEN} is short enough to guess"));
        }
        let listener = TcpListener::bind(listen).await;
        let listener = listener.with_context(|| {
            format!("cannot listen on {listen}; --listen takes another address")
        })?;
        let address = listener.local_addr()?;
        let url = format!("http://{address}{}", self.base_path.join("/"));
        let (token, sign_in) = match given {
            Some(token) => (token, None),
            None => {
                let (token, text) = Token::fresh()?;
                (token, Some(format!("{url}sign-in?token={text}")))
            }
        };
        let options = Options {
            address,
            token,
            base_path: self.base_path,
            allowed_hosts: self.allowed_hosts,
            access: if self.read_only { Access::ReadOnly } else { Access::Full },
            payloads: if self.hide_payloads { Payloads::Hidden } else { Payloads::Shown },
            definitions: self.definitions.file,
        };
        let app = App::new(config, options)?;
        tell(match sign_in {
            Some(_) => "The dashboard is up, and this link signs you in. Ctrl-C stops it.".into(),
            None => format!("The dashboard is up. Sign in with {TOKEN}. Ctrl-C stops it."),
        });
        form.print(&json!({"url": url, "sign_in": sign_in}), sign_in.as_ref().unwrap_or(&url))?;
        web::serve(listener, app, signals.next()).await?;
        Ok(ExitCode::SUCCESS)
    }
}
