//! One viewer's request, and the ways to answer it. A handler serves both a page and the API.

use std::{sync::Arc, time::Duration};

use axum::{
    extract::FromRequestParts,
    http::{HeaderMap, StatusCode, Uri, header, request::Parts},
    response::{IntoResponse, Redirect, Response},
};
use federation_sdk::Config;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use url::form_urlencoded;

use super::{
    app::App,
    cache::Wait,
    failure::Failure,
    links::is_local,
    readings::Readings,
    redact::Payloads,
    session::{Cookie, Cookies},
};
use crate::{ops::activity::Actor, text::short};

/// A browser drops a cookie of more than 4 KiB.
const MAX_MESSAGE_CHARS: usize = 600;
/// An action that takes longer goes on after its answer.
const LONG_ACTION: Duration = Duration::from_secs(40);

/// How a request came in.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Door {
    Page,
    /// The script asks for a page that is open.
    Refresh,
    Api,
}

#[derive(Clone)]
pub struct View(Arc<Request>);

struct Request {
    app: Arc<App>,
    door: Door,
    /// `None` until the viewer has signed in.
    actor: Option<Actor>,
    /// Without the base path.
    uri: Uri,
    headers: HeaderMap,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Tone {
    Good,
    Warn,
    Bad,
}

/// What an action did. The page after it shows this once.
#[derive(Serialize, Deserialize)]
pub struct Message {
    tone: Tone,
    text: String,
}

impl Cookie for Message {
    const NAME: &str = "message";
    const LIFETIME: Duration = Duration::from_secs(60);
}

/// An action that took effect: a sentence for the page, and a value for the API.
pub struct Done {
    message: Message,
    value: Box<RawValue>,
    next: Option<String>,
}

impl Done {
    pub fn new(text: impl Into<String>, value: &impl Serialize) -> Result<Self, Failure> {
        let message = Message { tone: Tone::Good, text: text.into() };
        Ok(Self { message, value: serde_json::value::to_raw_value(value)?, next: None })
    }

    /// For an action that did less than was asked.
    pub fn warning(mut self) -> Self {
        self.message.tone = Tone::Warn;
        self
    }

    /// Leads to another page than a failure would.
    pub fn then(self, path: String) -> Self {
        Self { next: Some(path), ..self }
    }
}

/// A question before an action that cannot be undone. Its form posts to the question's own path.
#[derive(Serialize)]
pub struct Confirmation {
    pub question: String,
    pub consequence: String,
    pub button: String,
    /// The path for a viewer who declines.
    pub back: String,
    pub fields: Vec<(&'static str, String)>,
    pub command: String,
}

impl<S: Sync> FromRequestParts<S> for View {
    type Rejection = StatusCode;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, StatusCode> {
        parts.extensions.get().cloned().ok_or(StatusCode::INTERNAL_SERVER_ERROR)
    }
}

impl View {
    pub fn new(
        app: Arc<App>,
        door: Door,
        actor: Option<Actor>,
        uri: Uri,
        headers: HeaderMap,
    ) -> Self {
        Self(Arc::new(Request { app, door, actor, uri, headers }))
    }

    pub fn app(&self) -> &Arc<App> {
        &self.0.app
    }

    pub fn config(&self) -> &Config {
        &self.0.app.config
    }

    pub fn readings(&self) -> &Readings {
        &self.0.app.readings
    }

    pub fn door(&self) -> Door {
        self.0.door
    }

    pub fn is_api(&self) -> bool {
        self.0.door == Door::Api
    }

    pub fn is_signed_in(&self) -> bool {
        self.0.actor.is_some()
    }

    /// The guard lets no request without one reach an action.
    pub fn actor(&self) -> &Actor {
        static NOBODY: Actor = Actor::NOBODY;
        self.0.actor.as_ref().unwrap_or(&NOBODY)
    }

    pub fn uri(&self) -> &Uri {
        &self.0.uri
    }

    pub fn has_database(&self) -> bool {
        self.config().has_database()
    }

    pub fn hides_payloads(&self) -> bool {
        self.0.app.options.payloads == Payloads::Hidden
    }

    /// A program would rather wait than get an old answer, and a person would not.
    pub fn wait(&self) -> Wait {
        if self.is_api() { Wait::UntilRead } else { Wait::Briefly }
    }

    pub fn cookies(&self) -> Cookies<'_> {
        Cookies { options: &self.0.app.options, headers: &self.0.headers }
    }

    pub fn json(&self, value: &impl Serialize) -> Result<Response, Failure> {
        // Only text keeps a payload's numbers exact, so it is parsed only to be hidden.
        let text = match self.0.app.options.payloads {
            Payloads::Shown => serde_json::to_string(value)?,
            hidden => hidden.apply(serde_json::to_value(value)?).to_string(),
        };
        Ok(json_response(text))
    }

    /// A redirect within the dashboard.
    pub fn redirect(&self, path: &str) -> Redirect {
        Redirect::to(&self.0.app.options.base_path.join(if is_local(path) { path } else { "/" }))
    }

    /// Runs `work` to its end, however long it takes. `None` if it has not ended in time for the answer.
    pub async fn patiently<T: Send + 'static>(
        &self,
        work: impl Future<Output = anyhow::Result<T>> + Send + 'static,
    ) -> Result<Option<T>, Failure> {
        let app = self.app().clone();
        let working = tokio::spawn(async move {
            let outcome = work.await;
            app.readings.expire();
            outcome
        });
        match tokio::time::timeout(LONG_ACTION, working).await {
            Ok(outcome) => Ok(Some(outcome.map_err(anyhow::Error::from)??)),
            Err(_) => Ok(None),
        }
    }

    /// Runs an action. A browser is then sent to `page`, or to the query's `back`, so that
    /// neither a reload nor Back repeats it.
    pub async fn act(
        &self,
        page: &str,
        action: impl Future<Output = Result<Done, Failure>>,
    ) -> Response {
        let (message, next) = match action.await {
            outcome if self.is_api() => {
                return outcome.and_then(|done| self.json(&done.value)).into_response();
            }
            Ok(Done { message, next, .. }) => (message, next),
            Err(failure) => (Message { tone: Tone::Bad, text: failure.text }, None),
        };
        let mut query = form_urlencoded::parse(self.uri().query().unwrap_or_default().as_bytes());
        let back = query.find(|(name, _)| name == "back").map(|(_, path)| path.into_owned());
        let message = Message { text: short(&message.text, MAX_MESSAGE_CHARS), ..message };
        let next = self.redirect(next.or(back).as_deref().unwrap_or(page));
        (self.cookies().set(&message), next).into_response()
    }
}

pub(super) fn json_response(text: String) -> Response {
    ([(header::CONTENT_TYPE, "application/json")], text + "\n").into_response()
}
