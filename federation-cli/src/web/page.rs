//! Renders a page within the layout, which says how old its figures are and which server is away.

use std::time::Duration;

use axum::{
    http::StatusCode,
    response::{Html, IntoResponse, Response},
};
use minijinja::context;
use serde::Serialize;
use serde_json::Value;

use super::{
    cache::Reading,
    failure::{Failure, Server},
    view::{Door, Message, View},
};
use crate::ops::{status::Fleet, workers::Workers};

/// The seconds for which a reading can vouch for the present.
const CURRENT_FOR: u64 = 30;

/// An item of the navigation.
#[derive(Debug, Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Section {
    Overview,
    Batches,
    Jobs,
    Limits,
    Queues,
    Dead,
    Workers,
    Schedules,
    Activity,
}

#[derive(Serialize)]
pub struct Page {
    #[serde(skip)]
    template: &'static str,
    #[serde(skip)]
    status: StatusCode,
    #[serde(skip)]
    failures: Vec<Failure>,
    title: String,
    section: Option<Section>,
    commands: Vec<String>,
    /// Of its oldest figures, in seconds.
    age: u64,
    is_live: bool,
    /// Whether a first reading is still under way.
    is_loading: bool,
    /// Whether that of a slow part is.
    is_filling: bool,
}

/// A banner about something that could not be read.
#[derive(Serialize)]
struct Trouble {
    title: &'static str,
    effect: &'static str,
    text: String,
}

impl Page {
    pub fn new(template: &'static str, title: &str) -> Self {
        Self {
            template,
            status: StatusCode::OK,
            failures: Vec::new(),
            title: title.to_owned(),
            section: None,
            commands: Vec::new(),
            age: 0,
            is_live: true,
            is_loading: false,
            is_filling: false,
        }
    }

    pub fn section(self, section: Section) -> Self {
        Self { section: Some(section), ..self }
    }

    /// Adds a command that shows the same in a terminal.
    pub fn command(mut self, command: impl Into<String>) -> Self {
        self.commands.push(command.into());
        self
    }

    pub fn status(self, status: StatusCode) -> Self {
        Self { status, ..self }
    }

    /// For a page that does not refresh.
    pub fn still(self) -> Self {
        Self { is_live: false, ..self }
    }

    pub fn aged(self, age: Duration) -> Self {
        Self { age: self.age.max(age.as_secs()), ..self }
    }

    pub fn trouble(mut self, failure: &Failure) -> Self {
        self.failures.push(failure.clone());
        self
    }

    /// Notes the age of a reading that the page shows, and its failure.
    pub fn reading<V>(mut self, reading: &Reading<V>) -> Self {
        self.is_loading |= reading.value.is_none() && reading.failure.is_none();
        reading.failure.iter().fold(self.aged(reading.age), Self::trouble)
    }

    /// Notes only the failure of a reading that is taken seldom, and may well be older than the page.
    pub fn aside<V>(mut self, reading: &Reading<V>) -> Self {
        self.is_filling |= reading.value.is_none() && reading.failure.is_none();
        reading.failure.iter().fold(self, Self::trouble)
    }

    /// As [`reading`](Self::reading), with the servers that the reading did without.
    pub fn fleet(self, reading: &Reading<Fleet>) -> Self {
        let gaps = reading.current().map(|it| [&it.management_error, &it.database_error]);
        gaps.into_iter().fold(self.reading(reading), Self::gaps)
    }

    /// As [`fleet`](Self::fleet).
    pub fn workers(self, reading: &Reading<Workers>) -> Self {
        let gaps = reading.current().map(|it| [&it.management_error, &it.database_error]);
        gaps.into_iter().fold(self.reading(reading), Self::gaps)
    }

    fn gaps(mut self, errors: [&Option<String>; 2]) -> Self {
        for (server, error) in [Server::Broker, Server::Database].into_iter().zip(errors) {
            self.failures.extend(error.iter().map(|text| Failure::of_server(server, text)));
        }
        self
    }

    /// Whether all that it shows has been read lately, and without a failure.
    pub fn is_complete(&self) -> bool {
        !self.is_loading && self.failures.is_empty() && self.age < CURRENT_FOR
    }

    /// `values` is an object, whose fields the template sees.
    pub fn render(self, view: &View, values: Value) -> Result<Response, Failure> {
        if view.is_api() {
            return Err(Failure::not_found("the API has no such route"));
        }
        let app = view.app();
        // A refresh in another tab must not use up the message.
        let message = view.cookies().get::<Message>().filter(|_| view.door() == Door::Page);
        let cleared = message.as_ref().map(|_| view.cookies().clear::<Message>());
        let values = minijinja::Value::from_serialize(app.options.payloads.apply(values));
        let values = context! {
            title => self.title,
            page => self,
            troubles => if view.is_signed_in() { self.troubles(view) } else { Vec::new() },
            message,
            is_signed_in => view.is_signed_in(),
            here => view.uri().to_string(),
            ..values
        };
        let html = app.templates.get_template(self.template).and_then(|it| it.render(values));
        let html = html.map_err(|error| {
            let text = format!("cannot render this page: {error:#}");
            Failure::new(StatusCode::INTERNAL_SERVER_ERROR, text)
        })?;
        Ok((self.status, cleared.unwrap_or_default(), Html(html)).into_response())
    }

    /// One banner for each server that is away, and one for each other failure.
    fn troubles(&self, view: &View) -> Vec<Trouble> {
        let outages = view.readings().outages();
        let is_explained = |it: &&Failure| outages.iter().any(|outage| outage.server == it.server);
        let outage = |failure: &Failure| {
            let (title, effect) = match failure.server {
                Some(Server::Database) => (
                    "Postgres is not answering",
                    "Batches and schedules show their last reading, if there was one. What workers do is not known.",
                ),
                _ => (
                    "The broker is not answering",
                    "Queues show only what Postgres knows, and dead jobs their last reading, if there was one.",
                ),
            };
            Trouble { title, effect, text: failure.text.clone() }
        };
        let mut troubles: Vec<_> = outages.iter().map(outage).collect();
        for failure in self.failures.iter().filter(|it| !is_explained(it)) {
            let title = match failure.server {
                Some(Server::Database) => "Some figures could not be read from Postgres",
                Some(Server::Broker) => "Some figures could not be read from the broker",
                None => "Some figures could not be read",
            };
            if troubles.iter().all(|known| known.title != title) {
                troubles.push(Trouble { title, effect: "", text: failure.text.clone() });
            }
        }
        troubles
    }
}
