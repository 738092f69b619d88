//! The limits on calls and the caps of queues: their use, who waits, and changing them.

use std::{cmp::Reverse, sync::Arc};

use axum::{
    Router,
    extract::Path,
    http::StatusCode,
    response::Response,
    routing::{get, post},
};
use federation_sdk::{
    QueueName,
    admin::{Admin, LimitStatus, QueueLimit},
};
use serde_json::{Value, json};

use crate::{
    ops::{
        enqueue::is_missing,
        limits::{self, Figures, Limits, parse_rate},
    },
    text::shell_word,
    web::{
        app::App,
        failure::Failure,
        fields::Fields,
        links::name_in,
        page::{Page, Section},
        view::{Confirmation, Done, View},
    },
};

const LIST: &str = "/limits";
/// A limit for each key shows only its busiest.
const SHOWN_KEYS: usize = 10;

pub fn routes() -> Router<Arc<App>> {
    Router::new()
        .route("/limits", get(list).post(set))
        .route("/limits/{name}/remove", get(ask_remove).post(remove))
        .route("/queue-limits", post(set_caps))
}

/// What the form of a limit was drawn for.
fn seen(limits: &Limits, name: &str) -> String {
    limits
        .limits
        .iter()
        .find(|it| it.name == name)
        .map(|it| it.rule.to_string())
        .filter(|it| !it.is_empty())
        .unwrap_or("none".into())
}

fn seen_caps(caps: Option<&QueueLimit>) -> String {
    caps.map_or("none".into(), |it| json!([it.running, it.running_per_partition]).to_string())
}

fn card(limits: &Limits, keys: &[LimitStatus]) -> Option<Value> {
    let LimitStatus { name, rule, .. } = keys.first()?;
    let mut busiest: Vec<_> = keys.iter().collect();
    busiest.sort_by_key(|it| Reverse((it.usage.waiting, it.usage.in_use)));
    busiest.truncate(SHOWN_KEYS);
    let [calls, units] = [rule.calls, rule.units].map(|rate| rate.map(|it| it.to_string()));
    Some(json!({
        "name": name, "rule": rule, "calls": calls, "units": units, "seen": seen(limits, name),
        "uses": busiest, "other_keys": keys.len() - busiest.len(), "is_refusing": keys.iter().any(|it| it.refusal().is_some()),
    }))
}

async fn list(view: View) -> Result<Response, Failure> {
    if !view.has_database() {
        return view.needs_database(Section::Limits, "Limits");
    }
    let reading = view.readings().limits(view.wait()).await;
    if view.is_api() {
        return view.json(reading.current()?);
    }
    let cards = reading.get().map(|all| {
        Vec::from_iter(
            all.limits.chunk_by(|a, b| a.name == b.name).filter_map(|keys| card(all, keys)),
        )
    });
    let caps = reading
        .get()
        .iter()
        .flat_map(|it| &it.queue_limits)
        .map(|it| json!({"it": it, "seen": seen_caps(Some(it))}))
        .collect::<Vec<_>>();
    let page =
        Page::new("limits.html", "Limits").section(Section::Limits).command("fedctl limit list");
    page.reading(&reading).render(&view, json!({"limits": cards, "caps": caps}))
}

fn admin(view: &View) -> Result<Admin, Failure> {
    Ok(Admin::new(view.config())?.with_actor(view.actor().as_str()))
}

/// A figure that is empty is removed.
async fn set(view: View, fields: Fields) -> Response {
    view.act(LIST, async {
        fields.only(&["name", "concurrency", "calls", "units", "per_key"])?;
        let name = fields
            .exact("name")
            .filter(|it| !it.trim().is_empty())
            .ok_or_else(|| Failure::bad_request("the limit needs a name"))?;
        let figures = Figures {
            concurrency: fields.count("concurrency", "the number of calls at once")?,
            calls: fields.typed("calls", "the rate of calls", parse_rate)?,
            units: fields.typed("units", "the rate of units", parse_rate)?,
            per_key: fields.flag("per_key")?,
        };
        if figures.concurrency.is_none() && figures.calls.or(figures.units).is_none() {
            return Err(Failure::bad_request("give at least one figure, or remove the limit"));
        }
        fields.expect_seen(
            &seen(&limits::read(view.config()).await?, name),
            &format!("limit {name}"),
        )?;
        let rule = admin(&view)?.replace_limit(&figures.of(name)).await?;
        Done::new(format!("Limit {name} allows {rule}."), &rule)
    })
    .await
}

/// A cap that is empty is removed.
async fn set_caps(view: View, fields: Fields) -> Response {
    view.act(LIST, async {
        fields.only(&["queue", "running", "running_per_partition"])?;
        let queue: QueueName =
            fields.parse("queue")?.ok_or_else(|| Failure::bad_request("`queue` is missing"))?;
        let (running, per_partition) = (
            fields.count("running", "the number of jobs at once")?,
            fields.count("running_per_partition", "the number for each partition")?,
        );
        let (admin, has_caps) = (admin(&view)?, running.or(per_partition).is_some());
        if has_caps && is_missing(view.config(), &queue).await {
            return Err(Failure::new(
                StatusCode::BAD_REQUEST,
                format!("queue {queue} does not exist"),
            ));
        }
        let caps = admin.queue_limits().await?;
        fields.expect_seen(
            &seen_caps(caps.iter().find(|it| it.queue == queue.as_str())),
            &format!("the cap of {queue}"),
        )?;
        admin.replace_queue_limit(&queue, running, per_partition).await?;
        let text = format!("{} the caps of {queue}.", if has_caps { "Set" } else { "Removed" });
        Done::new(
            text,
            &json!({"queue": queue, "running": running, "running_per_partition": per_partition}),
        )
    })
    .await
}

async fn ask_remove(view: View, Path(name): Path<String>) -> Result<Response, Failure> {
    let name = name_in(&name);
    view.confirm(Confirmation {
        question: format!("Remove limit {name}?"),
        consequence: "Its calls are then held back only by the workers' own figures, and by the service's refusals.".into(),
        button: "Remove 1 limit".into(),
        back: LIST.into(),
        fields: vec![("seen", seen(&limits::read(view.config()).await?, name))],
        command: format!("fedctl limit remove -- {}", shell_word(name)),
    })
}

async fn remove(view: View, Path(name): Path<String>, fields: Fields) -> Response {
    let name = name_in(&name);
    view.act(LIST, async {
        fields.only(&[])?;
        fields.expect_seen(
            &seen(&limits::read(view.config()).await?, name),
            &format!("limit {name}"),
        )?;
        admin(&view)?.remove_limit(name).await?;
        Done::new(format!("Removed limit {name}."), &json!({"removed": name}))
    })
    .await
}
