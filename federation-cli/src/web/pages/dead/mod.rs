//! Dead jobs by domain and by cause, from the snapshots that all viewers share.

mod orders;
mod scope;
mod shown;

use std::{sync::Arc, time::Duration};

use axum::{
    Router,
    extract::Path,
    http::StatusCode,
    response::Response,
    routing::{get, post},
};
use chrono::{DateTime, Utc};
use federation_sdk::Domain;
use futures_util::future::join_all;
pub(super) use scope::Scope;
use serde::Serialize;
use serde_json::{Value, json};
pub(super) use shown::{payload_text, shown_job};
use tokio::time::timeout;

use crate::{
    ops::{
        dlq::{self, Filter, Snapshot},
        status::Fleet,
    },
    text::time,
    web::{
        app::App,
        failure::{Failure, Server},
        fields::{Fields, NoFields},
        filters::counted,
        links::path,
        page::{Page, Section},
        view::{Done, View},
    },
};

const CAUSES_A_PAGE: usize = 20;
const JOBS_A_PAGE: usize = 50;
const SAMPLES: usize = 3;
const RECENT_ACTIONS: usize = 20;
/// How long the API waits for a snapshot to be renewed, before it answers from the old one.
const RENEWAL_WAIT: Duration = Duration::from_secs(10);

pub fn routes() -> Router<Arc<App>> {
    Router::new()
        .route("/dead", get(list))
        .route("/dead/{domain}", get(show))
        .route("/dead/{domain}/read", post(read))
        .route("/dead/{domain}/replay", get(orders::ask_replay).post(orders::replay))
        .route("/dead/{domain}/purge", get(orders::ask_purge).post(orders::purge))
}

/// How long a request waits for a pass over a queue. A page refreshes itself, so it waits less.
fn patience(view: &View) -> Duration {
    Duration::from_secs(if view.is_api() { 50 } else { 2 })
}

/// What is known of one dead-letter queue.
pub(super) async fn look(view: &View, domain: &Domain) -> dlq::View {
    let snapshots = &view.app().snapshots;
    // A page refreshes itself, but a program may ask only once.
    if view.is_api() {
        snapshots.bring_up_to_date(domain, RENEWAL_WAIT).await;
    }
    snapshots.first_view(domain, patience(view)).await
}

/// Looks at each queue that has dead jobs, or had some when it was last read.
pub(super) async fn look_at_all(view: &View, fleet: Option<&Fleet>) -> Vec<(Domain, dlq::View)> {
    let counted = fleet.iter().flat_map(|it| &it.domains).filter(|row| row.dead > Some(0));
    let read = view.app().snapshots.all().into_iter().filter(|(_, it)| it.total > 0);
    let mut domains: Vec<_> = counted.map(|row| row.domain.clone()).collect();
    domains.extend(read.map(|(domain, _)| domain));
    domains.sort();
    domains.dedup();
    let views = join_all(domains.iter().map(|domain| look(view, domain))).await;
    domains.into_iter().zip(views).collect()
}

/// Why a queue's snapshot is missing or may be out of date.
pub(super) fn trouble(dlq: &dlq::View) -> Option<Failure> {
    let text = dlq.error.as_ref()?;
    Some(match dlq.is_missing {
        true => Failure::not_found(text),
        false => Failure::of_server(Server::Broker, text),
    })
}

/// The snapshot, for a request that can do nothing without one.
fn required(dlq: &dlq::View) -> Result<&Snapshot, Failure> {
    let unread = || Failure::new(StatusCode::SERVICE_UNAVAILABLE, "the queue is still being read");
    dlq.snapshot.as_deref().ok_or_else(|| trouble(dlq).unwrap_or_else(unread))
}

async fn list(view: View) -> Result<Response, Failure> {
    let fleet = view.readings().fleet(view.wait()).await;
    let looked = look_at_all(&view, fleet.get()).await;
    let mut domains: Vec<_> = looked.iter().map(|(domain, dlq)| summary(domain, dlq)).collect();
    for row in fleet.get().iter().flat_map(|it| &it.domains) {
        if looked.iter().all(|(domain, _)| *domain != row.domain) {
            domains.push(json!({"domain": row.domain, "dead": row.dead}));
        }
    }
    if view.is_api() {
        return fleet.current().and_then(|_| view.json(&domains));
    }
    let mut actions = view.app().actions.list();
    actions.sort_by_key(|action| !action.is_running());
    actions.truncate(RECENT_ACTIONS.max(actions.iter().filter(|it| it.is_running()).count()));
    let page = Page::new("dead.html", "Dead jobs").section(Section::Dead).reading(&fleet);
    let troubles = looked.iter().filter_map(|(_, dlq)| trouble(dlq));
    troubles
        .fold(page, |page, failure| page.trouble(&failure))
        .command("fedctl status")
        .render(&view, json!({"domains": domains, "actions": actions}))
}

fn summary(domain: &Domain, dlq: &dlq::View) -> Value {
    let Some(snapshot) = &dlq.snapshot else { return json!({"domain": domain, "dead": null}) };
    let causes = snapshot.causes(&Filter::default());
    json!({
        "domain": domain, "dead": snapshot.total, "cause_count": causes.len(), "largest": causes.first(),
        "last": causes.iter().filter_map(|cause| cause.last).max().map(|at| time(at.into())),
    })
}

/// The jobs are no `Value`, which would round their payloads' numbers.
#[derive(Serialize)]
struct Answer {
    #[serde(flatten)]
    heading: Value,
    jobs: Vec<dlq::Listed>,
}

async fn show(view: View, Path(domain): Path<String>, fields: Fields) -> Result<Response, Failure> {
    let scope = Scope::parse(&domain, &fields)?;
    let number = fields.page()?;
    let dlq = look(&view, &scope.domain).await;
    if dlq.is_missing {
        return Err(trouble(&dlq).unwrap_or_else(|| Failure::not_found("no such queue")));
    } else if view.is_api() {
        let snapshot = required(&dlq)?;
        let mut heading = heading(&scope, &dlq, snapshot);
        heading["causes"] = json!(snapshot.causes(&scope.filter));
        return view.json(&Answer { heading, jobs: jobs_on_page(&scope, snapshot, number) });
    }
    let mut page = Page::new("dead-domain.html", &format!("Dead jobs of {}", scope.domain))
        .section(Section::Dead)
        .command(scope.command(if scope.filter.group.is_some() {
            "dlq list"
        } else {
            "dlq groups"
        }));
    if let Some(failure) = trouble(&dlq) {
        let age = dlq.snapshot.as_ref().and_then(|it| it.taken_at.elapsed().ok());
        page = page.trouble(&failure).aged(age.unwrap_or_default());
    }
    let mut data = match &dlq.snapshot {
        Some(snapshot) => listing(&scope, &dlq, snapshot, number),
        None => json!({"domain": scope.domain, "filter": scope.filter, "read_error": dlq.error}),
    };
    if let Some(name) = scope.filter.batch.as_ref().filter(|_| view.has_database()) {
        let batch = view.readings().batch(name, view.wait()).await;
        data["is_cancelled"] = batch.get().is_some_and(|it| it.status.is_cancelled).into();
    }
    let actions = view.app().actions.list().into_iter();
    data["actions"] =
        json!(Vec::from_iter(actions.filter(|it| it.is_running() && it.domain == scope.domain)));
    page.command(scope.command("replay-dlq")).render(&view, data)
}

fn heading(scope: &Scope, dlq: &dlq::View, snapshot: &Snapshot) -> Value {
    json!({
        "domain": scope.domain, "filter": scope.filter, "snapshot": snapshot.version,
        "taken_at": DateTime::<Utc>::from(snapshot.taken_at), "total": snapshot.total,
        "read": snapshot.len(), "count": snapshot.count(&scope.filter, snapshot.version),
        "is_reading": dlq.is_reading, "read_error": dlq.error,
    })
}

fn jobs_on_page(scope: &Scope, snapshot: &Snapshot, number: usize) -> Vec<dlq::Listed> {
    snapshot.jobs(&scope.filter, (number - 1).saturating_mul(JOBS_A_PAGE), JOBS_A_PAGE)
}

/// A page of causes with a few jobs of each, or one cause with a page of its jobs.
fn listing(scope: &Scope, dlq: &dlq::View, snapshot: &Snapshot, number: usize) -> Value {
    let (mut data, causes) = (heading(scope, dlq, snapshot), snapshot.causes(&scope.filter));
    let is_of_one = scope.filter.group.is_some();
    let pages = match is_of_one {
        true => causes.first().map_or(0, |it| it.count).div_ceil(JOBS_A_PAGE),
        false => causes.len().div_ceil(CAUSES_A_PAGE),
    };
    let number = number.min(pages).max(1);
    let skipped = if is_of_one { 0 } else { (number - 1) * CAUSES_A_PAGE };
    let shown = causes.iter().skip(skipped).take(CAUSES_A_PAGE).map(|counted| {
        let filter = Filter { group: Some(counted.cause.group.clone()), ..scope.filter.clone() };
        let mut cause = json!(counted);
        let jobs = match is_of_one {
            true => jobs_on_page(scope, snapshot, number),
            false => snapshot.jobs(&filter, 0, SAMPLES),
        };
        cause["jobs"] = jobs.iter().map(shown_job).collect();
        cause
    });
    data["causes"] = shown.collect();
    data["cause_count"] = causes.len().into();
    data["grouped"] = causes.iter().map(|it| it.count).sum::<usize>().into();
    data["paging"] = json!({"number": number, "pages": pages});
    data
}

async fn read(view: View, Path(domain): Path<String>, _: NoFields) -> Response {
    view.act(&path(&["dead", &domain]), async {
        let domain: Domain = domain.parse()?;
        match timeout(patience(&view), view.app().snapshots.read_all(&domain)).await {
            Ok(snapshot) => {
                let Snapshot { version, total, .. } = *snapshot?;
                let text =
                    format!("Read {}: it has {}.", domain.dlq(), counted(total as u64, "job"));
                Done::new(text, &json!({"snapshot": version, "total": total}))
            }
            Err(_) => {
                let text = format!("{} is being read.", domain.dlq());
                Done::new(text, &json!({"snapshot": null, "total": null}))
            }
        }
    })
    .await
}
