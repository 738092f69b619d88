//! Plays random pilots, reruns and forgets of random pipelines, and checks each batch's
//! results, its bill and its diff against a model of what its prompts should give.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::ControlFlow,
    sync::{Arc, Mutex},
    time::Duration,
};

use federation_sdk::{
    Batch, Context, Handler, Job, JobError, JobResult, PauseReason, PublishOptions, QueueName,
    RetryPolicy, WorkerGroup,
};
use serde::{Deserialize, Serialize};

use crate::site_with_ledger;

const STAGES: [&str; 4] = ["m.split", "m.read", "m.note", "m.join"];
const SPLIT: usize = 0;
const READ: usize = 1;
const NOTE: usize = 2;
const JOIN: usize = 3;

#[derive(Serialize, Deserialize)]
struct Text(String);

impl Job for Text {
    const QUEUE: &'static str = STAGES[SPLIT];
}

/// A stage and the input of its step.
type Call = (usize, String);
/// The results of the jobs, by their stage and payload.
type Results = BTreeMap<(usize, String), String>;
/// Each stage's version.
type Prompts = [u8; 4];

fn hash(text: &str) -> u8 {
    uuid::Uuid::new_v5(&uuid::Uuid::NAMESPACE_OID, text.as_bytes()).as_bytes()[0]
}

/// About half of the answers depend on the prompt, so a change reaches only some later steps.
fn answer(input: &str) -> String {
    let (_, text) = input.split_once(' ').unwrap();
    format!("{text}/{}", if hash(text) < 128 { hash(input) % 4 } else { 0 })
}

fn pages(answer: &str) -> Vec<String> {
    (0..hash(answer) % 4).map(|page| format!("{answer}p{page}")).collect()
}

#[derive(Default)]
struct World {
    prompts: Prompts,
    bill: Vec<Call>,
}

struct Stage(usize, Arc<Mutex<World>>);

impl Handler for Stage {
    type Job = Text;

    fn policy(&self) -> RetryPolicy {
        RetryPolicy::default().with_backoff(Duration::from_millis(1), Duration::from_millis(1))
    }

    async fn handle(&self, Text(payload): Text, ctx: &Context) -> JobResult {
        let (stage, on) = (self.0, |stage: usize| PublishOptions::new().with_queue(STAGES[stage]));
        let read =
            if stage == JOIN { ctx.results::<String>().await?.concat() } else { String::new() };
        let input = format!("{} {payload}{read}", self.1.lock().unwrap().prompts[stage]);
        let call = async |step: federation_sdk::Step| {
            self.1.lock().unwrap().bill.push((stage, input.clone()));
            step.add_cost(1.0);
            Ok::<_, JobError>(answer(&input))
        };
        let value: String = ctx.step("ask", &input).run(call).await?;
        if stage == SPLIT {
            let children = pages(&value).into_iter().map(|page| (Text(page), on(READ)));
            ctx.fan_out_with(children).then_with(&Text(payload), on(JOIN)).await?;
        } else if stage == READ {
            let options = if hash(&value) < 128 { on(NOTE).with_key(&value) } else { on(NOTE) };
            ctx.publish_with(&Text(value.clone()), options).await?;
        }
        if ctx.attempt() == 1 && hash(&input) < 32 {
            return Err("the first attempt fails".into());
        }
        ctx.set_result(&value)
    }
}

/// What a batch should hold.
#[derive(Clone, Default)]
struct Model {
    /// The prompts that its results come from.
    prompts: Prompts,
    results: Results,
    /// The calls whose values it or its ancestors have.
    paid: BTreeSet<Call>,
}

impl Model {
    fn of(records: &[String], prompts: Prompts, mut paid: BTreeSet<Call>) -> Self {
        let mut results = Results::new();
        let mut run = |stage: usize, payload: &str, read: &str| {
            let input = format!("{} {payload}{read}", prompts[stage]);
            results.insert((stage, payload.to_owned()), answer(&input));
            paid.insert((stage, input.clone()));
            answer(&input)
        };
        for record in records {
            let read: Vec<_> =
                pages(&run(SPLIT, record, "")).iter().map(|page| run(READ, page, "")).collect();
            read.iter().for_each(|value| _ = run(NOTE, value, ""));
            run(JOIN, record, &read.concat());
        }
        Self { prompts, results, paid }
    }
}

async fn results(batch: &Batch) -> Results {
    let (mut stored, mut all) = (batch.results(&[]).await.unwrap(), Results::new());
    while let Some(done) = stored.next().await.unwrap() {
        let stage = STAGES.iter().position(|it| *it == done.queue).unwrap();
        assert!(
            all.insert((stage, done.envelope.payload().unwrap()), done.result().unwrap()).is_none()
        );
    }
    all
}

async fn play(seed: u64) {
    let ((site, _database), mut random) =
        (site_with_ledger(&STAGES).await, fastrand::Rng::with_seed(seed));
    let (config, world) = (site.config(), Arc::new(Mutex::new(World::default())));
    let stages = STAGES.iter().enumerate();
    let group = stages.fold(WorkerGroup::new(config.clone()), |group, (at, queue)| {
        group.with_slots_on(*queue, Stage(at, world.clone()), 2)
    });
    let records: Vec<_> = (0..random.u8(4..14)).map(|n| format!("s{seed}r{n}")).collect();
    let named = |number: usize| Batch::new(&config, &number.to_string()).unwrap();
    let playing = async {
        let mut models: BTreeMap<usize, Model> = BTreeMap::new();
        for number in 0..6 {
            let prompts = [(); 4].map(|()| random.u8(..3) / 2 * number as u8);
            *world.lock().unwrap() = World { prompts, bill: Vec::new() };
            let old = random.choice(&models).map(|(number, model)| (*number, model.clone()));
            let from = old.as_ref().and_then(|_| random.usize(..5).checked_sub(1));
            let pilot = random.u16(..4).try_into().ok();
            let batch = pilot.into_iter().fold(named(number), Batch::with_pilot);
            let what = format!(
                "seed {seed}, batch {number}: {:?} from {from:?}, pilot {pilot:?}",
                old.as_ref().map(|it| it.0)
            );
            let queue = from.map(|at| STAGES[at].parse::<QueueName>().unwrap());
            let used = |model: &Model, stage| model.results.keys().any(|it| it.0 == stage);
            match &old {
                Some((old, model)) if from.is_some_and(|stage| !used(model, stage)) => {
                    assert!(
                        batch.rerun_of(&old.to_string(), queue.as_ref()).await.is_err(),
                        "{what}"
                    );
                    continue;
                }
                Some((old, _)) => batch.rerun_of(&old.to_string(), queue.as_ref()).await.unwrap(),
                None => _ = batch.submit(records.iter().cloned().map(Text)).await.unwrap(),
            }
            let (old_number, before) =
                old.map_or((None, Model::default()), |(number, model)| (Some(number), model));
            if let Some(old) = old_number.filter(|_| random.u8(..3) == 0) {
                named(old).forget().await.unwrap();
                models.remove(&old);
            }

            let mut status = batch.wait(|_| ()).await.unwrap();
            if let Some(quote) = &status.quote {
                assert_eq!(
                    (status.paused, Some(quote.sampled)),
                    (Some(PauseReason::Pilot), pilot.map(|it| it.get().into())),
                    "{what}"
                );
                let bill = world.lock().unwrap().bill.clone();
                let ran = records.iter().filter(|record| {
                    bill.iter().any(|it| {
                        it.1.split([' ', '/']).nth(1).is_some_and(|it| {
                            it == *record || it.starts_with(&format!("{record}s"))
                        })
                    })
                });
                assert!(
                    ran.count() as u64 <= quote.sampled && status.cost == bill.len() as f64,
                    "{what}"
                );
                named(number).resume().await.unwrap();
                status = batch.wait(|_| ()).await.unwrap();
            }
            assert_eq!((status.done, status.quote), (status.total, None), "{what}");

            let prompts = std::array::from_fn(|stage| {
                if stage < from.unwrap_or(0) { before.prompts[stage] } else { prompts[stage] }
            });
            let model = Model::of(&records, prompts, before.paid.clone());
            let mut bill = world.lock().unwrap().bill.clone();
            bill.sort();
            assert_eq!(
                bill,
                Vec::from_iter(model.paid.difference(&before.paid).cloned()),
                "{what}"
            );
            if let Some(old) = old_number.filter(|old| models.contains_key(old)) {
                let join = STAGES[JOIN].parse().unwrap();
                let counts = batch
                    .diff(&old.to_string(), Some(&join), |_| ControlFlow::Continue(()))
                    .await
                    .unwrap();
                let changed = records
                    .iter()
                    .filter(|it| {
                        model.results[&(JOIN, (*it).clone())]
                            != before.results[&(JOIN, (*it).clone())]
                    })
                    .count();
                assert_eq!(
                    (counts.changed, counts.same),
                    (changed as u64, (records.len() - changed) as u64),
                    "{what}"
                );
                let all = batch
                    .diff(&old.to_string(), None, |_| ControlFlow::Continue(()))
                    .await
                    .unwrap();
                let paired = all.same + all.changed;
                assert_eq!(
                    [paired + all.new, paired + all.missing],
                    [&model, &before].map(|it| it.results.len() as u64),
                    "{what}"
                );
            }
            models.insert(number, model);
            for (number, model) in &models {
                assert_eq!(
                    results(&named(*number)).await,
                    model.results,
                    "batch {number} after {what}"
                );
            }
        }
    };
    group.run_until(playing).await.unwrap();
}

#[tokio::test]
async fn random_pilots_and_reruns_give_the_models_results_and_pay_only_for_what_changed() {
    use futures_util::StreamExt;
    futures_util::stream::iter(super::seeds()).for_each_concurrent(super::AT_ONCE, play).await;
}
