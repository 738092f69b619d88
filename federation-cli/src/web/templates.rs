//! The templates and the assets, which are all inside the binary.

use std::hash::{DefaultHasher, Hash, Hasher};

use anyhow::Result;
use axum::{Router, http::header, routing::get};
use federation_sdk::Config;
use minijinja::{
    Environment, Error, Value,
    value::{Kwargs, Rest, from_args},
};

use super::{
    filters,
    links::{BasePath, encode, path},
    options::{Access, Options},
    redact::Payloads,
};

macro_rules! templates {
    ($($name:literal),* $(,)?) => {
        &[$(($name, include_str!(concat!("templates/", $name)))),*]
    };
}

const TEMPLATES: &[(&str, &str)] = templates![
    "action.html",
    "activity.html",
    "batch-parts.html",
    "batch.html",
    "batches.html",
    "confirm.html",
    "dead-domain.html",
    "dead-parts.html",
    "dead.html",
    "diff.html",
    "doctor.html",
    "failure.html",
    "fleet-parts.html",
    "job-parts.html",
    "job.html",
    "jobs.html",
    "layout.html",
    "limits.html",
    "no-database.html",
    "overview.html",
    "parts.html",
    "queue.html",
    "queues.html",
    "replay.html",
    "schedule-parts.html",
    "schedule.html",
    "schedules.html",
    "search.html",
    "sign-in.html",
    "worker.html",
    "workers.html",
];

/// Each with its path and its type.
const ASSETS: [(&str, &str, &str); 3] = [
    ("/assets/style.css", "text/css; charset=utf-8", include_str!("assets/style.css")),
    ("/assets/script.js", "text/javascript; charset=utf-8", include_str!("assets/script.js")),
    ("/assets/icon.svg", "image/svg+xml", include_str!("assets/icon.svg")),
];

pub fn compile(options: &Options, config: &Config) -> Result<Environment<'static>> {
    let mut templates = Environment::new();
    // A page also shows before its readings have come, so a value that is missing may have fields.
    templates.set_undefined_behavior(minijinja::UndefinedBehavior::Chainable);
    templates.set_lstrip_blocks(true);
    filters::add_to(&mut templates);
    for (name, source) in TEMPLATES {
        templates.add_template(name, source)?;
    }
    let mut digest = DefaultHasher::new();
    ASSETS.hash(&mut digest);
    templates.add_global("assets_version", format!("{:x}", digest.finish()));
    templates.add_global("base_path", options.base_path.join(""));
    templates.add_global("read_only", options.access == Access::ReadOnly);
    templates.add_global("hides_payloads", options.payloads == Payloads::Hidden);
    templates.add_global("has_database", config.has_database());
    let base = options.base_path.clone();
    templates.add_function("url", move |arguments: Rest<Value>| url(&base, &arguments));
    Ok(templates)
}

/// A link from the segments of its path, with named arguments as its query.
fn url(base: &BasePath, arguments: &[Value]) -> Result<String, Error> {
    let (segments, named): (&[Value], Kwargs) = from_args(arguments)?;
    let mut link = base.join(&path(&segments.iter().map(Value::to_string).collect::<Vec<_>>()));
    let mut separator = '?';
    for name in named.args() {
        let value: Value = named.get(name)?;
        if !value.is_none() && !value.is_undefined() && value.as_str() != Some("") {
            link += &format!("{separator}{name}={}", encode(&value.to_string()));
            separator = '&';
        }
    }
    Ok(link)
}

/// A link to an asset names its version, so a browser may keep it forever.
pub fn assets<S: Clone + Send + Sync + 'static>() -> Router<S> {
    ASSETS.into_iter().fold(Router::new(), |routes, (path, kind, content)| {
        let headers =
            [(header::CONTENT_TYPE, kind), (header::CACHE_CONTROL, "max-age=31536000, immutable")];
        routes.route(path, get(move || async move { (headers, content) }))
    })
}
