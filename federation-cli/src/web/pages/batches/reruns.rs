//! Starts a rerun, and shows how its results differ.

use axum::{extract::Path, response::Response};
use federation_sdk::{QueueName, admin::Difference};
use serde_json::{Value, json, value::RawValue};

use super::controls::limits;
use crate::{
    ops::batches,
    text::{shell_word, short},
    web::{
        failure::Failure,
        fields::Fields,
        filters::counted,
        json_text::indented,
        links::{name_in, path},
        page::{Page, Section},
        paging::Paging,
        view::{Done, View},
    },
};

const DIFFERENCES_A_PAGE: usize = 20;
const SHOWN_FIELDS: usize = 20;
const SHOWN_CHARS: usize = 4000;

pub async fn start(view: View, Path(old): Path<String>, fields: Fields) -> Response {
    let old = name_in(&old);
    view.act(&path(&["batches", old]), async {
        fields.only(&["name", "from", "pilot", "budget", "max_dead"])?;
        let new = fields
            .text("name")
            .ok_or_else(|| Failure::bad_request("the new batch needs a name"))?;
        let (new, old, from, limits) =
            (new.to_owned(), old.to_owned(), fields.parse::<QueueName>("from")?, limits(&fields)?);
        let (config, actor, page) =
            (view.config().clone(), view.actor().clone(), path(&["batches", &new]));
        let rerun = view.patiently(async move {
            batches::rerun(&config, &actor, &old, &new, from.as_ref(), limits).await
        });
        match rerun.await? {
            Some(report) => {
                let text = format!(
                    "Began batch {}, with {} pending.",
                    report.name,
                    counted(report.status.pending, "job")
                );
                Ok(Done::new(text, &report)?.then(page))
            }
            None => Ok(Done::new(
                "The jobs are still being copied. The new batch appears when that is done.",
                &Value::Null,
            )?
            .warning()
            .then("/batches".into())),
        }
    })
    .await
}

pub async fn diff(
    view: View,
    Path(name): Path<String>,
    fields: Fields,
) -> Result<Response, Failure> {
    if !view.has_database() {
        return view.needs_database(Section::Batches, "Batches");
    }
    let (name, queue) = (name_in(&name), fields.parse::<QueueName>("queue")?);
    let batch = view.readings().batch(name, view.wait()).await;
    batch.unless_refused()?;
    let page = Page::new("diff.html", &format!("What changed in {name}"))
        .section(Section::Batches)
        .reading(&batch);
    let Some(status) = batch.get().map(|it| &it.status) else {
        batch
            .current()
            .map(drop)
            .or_else(|failure| if view.is_api() { Err(failure) } else { Ok(()) })?;
        return page.render(&view, json!({"name": name}));
    };
    let old = status.rerun_of.as_deref().ok_or_else(|| {
        Failure::not_found(format!(
            "batch {name} is no rerun, so it has nothing to be compared with"
        ))
    })?;
    let compared = view.readings().comparison(old, name, queue.clone(), view.wait()).await;
    compared.unless_refused()?;
    if view.is_api() {
        return view.json(compared.current()?);
    }
    let all = compared.get().map_or(&[][..], |it| &it.differences);
    let (differences, paging) = Paging::of(all, DIFFERENCES_A_PAGE, &fields)?;
    let values = json!({
        "name": name, "old_name": old, "queue": queue, "paging": paging, "listed": all.len(), "age": compared.age.as_secs(),
        "stages": Vec::from_iter(status.queues.iter().map(|it| &it.queue)),
        "counts": compared.get().map(|it| it.counts), "is_complete": compared.get().map(|it| it.is_complete),
        "differences": Vec::from_iter(differences.iter().map(shown)),
    });
    let flag = queue.map(|queue| format!(" --queue {queue}")).unwrap_or_default();
    page.aside(&compared)
        .command(format!("fedctl batch diff{flag} -- {} {}", shell_word(old), shell_word(name)))
        .render(&view, values)
}

/// With its JSON as text, since a template would round large numbers.
fn shown(it: &Difference) -> Value {
    let text = |json: &RawValue| indented(json.get()).chars().take(SHOWN_CHARS).collect::<String>();
    let fields = it.fields.iter().take(SHOWN_FIELDS).map(|field| {
        json!({"path": short(&field.path, 80), "old": field.old.as_deref().map(text), "new": field.new.as_deref().map(text)})
    });
    json!({
        "id": it.id, "queue": it.queue, "change": it.change, "payload": it.payload.get(), "error": it.error,
        "old_state": it.old_state, "new_state": it.new_state, "old": text(&it.old), "new": text(&it.new),
        "fields": Vec::from_iter(fields), "more_fields": it.fields.len().saturating_sub(SHOWN_FIELDS),
    })
}
