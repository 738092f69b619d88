//! The settings page.
//!
//! The form also carries the values that it showed. A save writes only the fields that
//! differ from those, so an old tab cannot undo a newer change.

use std::collections::{BTreeMap, HashMap};

use axum::{
    Form,
    extract::State,
    http::{HeaderMap, StatusCode},
    response::Response,
};
use serde::Serialize;
use serde_json::{Value, json};

use super::{
    SETTINGS,
    flash::{self, Flash},
    render,
};
use crate::{
    config::{self, DURATION_FORM},
    database::with_deadline,
    http::{App, HttpError},
    settings::{self, BROKER_RETRY, Changes, EVENTS_ENABLED, POLL_INTERVAL, Settings},
};

/// The text of each field, by its setting's key. A checkbox is "true" or "false".
type Fields = BTreeMap<&'static str, String>;

fn stored_fields(settings: &Settings) -> Fields {
    Fields::from([
        (EVENTS_ENABLED, settings.events_enabled().to_string()),
        (BROKER_RETRY, settings.broker_retry().to_string()),
        (POLL_INTERVAL, settings.poll_interval_text().to_owned()),
    ])
}

#[derive(Serialize)]
struct SettingsForm {
    entered: Fields,
    /// What the fields held when the page was loaded. A field that is absent is always written.
    shown: Fields,
}

impl SettingsForm {
    fn parse(posted: &HashMap<String, String>) -> Self {
        // A browser leaves out a checkbox that is not ticked.
        let boxes =
            [EVENTS_ENABLED, BROKER_RETRY].map(|key| (key, posted.contains_key(key).to_string()));
        let mut entered = Fields::from(boxes);
        entered.insert(POLL_INTERVAL, posted.get(POLL_INTERVAL).cloned().unwrap_or_default());
        let shown = |key: &&'static str| Some((*key, posted.get(&format!("shown.{key}"))?.clone()));
        Self { shown: entered.keys().filter_map(shown).collect(), entered }
    }

    fn edits(&self) -> Fields {
        let mut edits = self.entered.clone();
        edits.retain(|key, text| self.shown.get(key) != Some(text));
        edits
    }

    /// Whether the interval was edited here, and has been set to something else meanwhile.
    /// A checkbox cannot conflict: two changes to it agree.
    fn conflicts_with(&self, stored: &Fields) -> bool {
        let (stored, entered) = (&stored[POLL_INTERVAL], &self.entered[POLL_INTERVAL]);
        let shown = self.shown.get(POLL_INTERVAL);
        shown.is_some_and(|shown| shown != entered && shown != stored && stored != entered.trim())
    }
}

/// Whether the running server follows the setting "Enable event bus".
#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
enum BusSetting {
    Applied,
    NeedsRestart,
    NeedsUrl,
}

fn values(app: &App, form: &SettingsForm, stored: Option<&Settings>) -> Value {
    let bus = stored.map(|stored| match (stored.events_enabled(), app.bus.is_some()) {
        (true, false) if config::optional_variable("EVENTS_AMQP_URL").is_none() => {
            BusSetting::NeedsUrl
        }
        (true, false) | (false, true) => BusSetting::NeedsRestart,
        (true, true) | (false, false) => BusSetting::Applied,
    });
    let interval = stored.map(|it| humantime::format_duration(it.poll_interval()).to_string());
    json!({"form": form, "bus": bus, "has_bus": app.bus.is_some(), "interval": interval})
}

pub async fn show(State(app): State<App>, headers: HeaderMap) -> Response {
    let (status, values) = match settings::load(&app.mailer.database).await.map_err(HttpError::from)
    {
        Ok(stored) => {
            let form =
                SettingsForm { entered: stored_fields(&stored), shown: stored_fields(&stored) };
            (StatusCode::OK, values(&app, &form, Some(&stored)))
        }
        Err(HttpError(status, why)) => {
            (status, json!({"error": format!("The settings cannot be read: {why}.")}))
        }
    };
    flash::render(&headers, status, "settings.html", values)
}

pub async fn submit(
    State(app): State<App>,
    Form(posted): Form<HashMap<String, String>>,
) -> Response {
    let mut form = SettingsForm::parse(&posted);
    let Err(HttpError(status, why)) = save(&app, &mut form).await else {
        return Flash::Notice("Saved.".into()).redirect(SETTINGS);
    };
    // A broker URL that was pasted here holds a password, so it is not sent back.
    form.entered
        .values_mut()
        .filter(|text| config::looks_like_broker_url(text))
        .for_each(String::clear);
    let is_about_interval = status.is_client_error();
    let stored =
        if is_about_interval { settings::load(&app.mailer.database).await.ok() } else { None };
    let mut values = values(&app, &form, stored.as_ref());
    values["error"] = format!("Nothing was saved: {why}.").into();
    values["is_interval_refused"] = is_about_interval.into();
    render(status, "settings.html", values)
}

async fn save(app: &App, form: &mut SettingsForm) -> Result<(), HttpError> {
    let edits = form.edits().into_iter().map(|(key, text)| (key.to_owned(), text.into()));
    // The interval is the only field that takes free text.
    let changes = Changes::check(edits.collect()).map_err(|_| {
        HttpError::bad_request(format!("“Poll interval” was not understood; {DURATION_FORM}"))
    })?;
    let mut transaction = settings::lock(&app.mailer.database).await?;
    let stored = stored_fields(&settings::load(&mut *transaction).await?);
    if form.conflicts_with(&stored) {
        let newer = &stored[POLL_INTERVAL];
        form.shown.insert(POLL_INTERVAL, newer.clone());
        let why = format!(
            "“Poll interval” was changed to {} after this page was loaded. Save again to replace that",
            if newer.is_empty() { "its default" } else { newer }
        );
        return Err(HttpError(StatusCode::CONFLICT, why));
    }
    changes.save(&mut *transaction).await?;
    Ok(with_deadline(transaction.commit()).await?)
}
