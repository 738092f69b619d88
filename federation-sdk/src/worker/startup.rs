//! Connects a group, runs its slots until they have all ended, and closes its connections.

use std::{collections::HashSet, sync::Arc};

use federation_core::QueueName;
use tokio::{runtime::Handle, sync::watch, task::JoinSet};

use super::{
    WorkerHandle,
    consumer::Consumer,
    isolation,
    presence::Presence,
    reconnector::{Reconnector, SharedConnection},
    redelivery::RecentDeliveries,
    shared::{GroupShared, QueueShared},
    slot::Slot,
};
use crate::{
    amqp::Session,
    config::Config,
    error::Error,
    fleet::{Membership, Participant},
    handler::Executor,
    ledger::{self, WorkedQueue},
    observe::Observer,
    publish::PublishConnection,
};

/// Channels beyond one for each slot and one for each queue, for the markers of crash isolation.
const SPARE_CHANNELS: usize = 2;

/// One handler of a group.
pub(super) struct Member {
    pub queue: String,
    pub executor: Executor,
    pub slots: usize,
}

/// Runs on the SDK's thread. `runtime` is the application's.
pub(super) async fn run(
    config: Config,
    members: Vec<Member>,
    observer: Observer,
    handle: WorkerHandle,
    runtime: Handle,
) -> Result<(), Error> {
    let queues = validate(&members)?;
    let slots = members.iter().fold(0usize, |sum, member| sum.saturating_add(member.slots));
    let publishing = Arc::new(PublishConnection::new(&config));
    let group = Arc::new(GroupShared {
        handle: handle.clone(),
        grace: config.grace,
        runtime,
        store: ledger::open(&config, &publishing)?,
        limiter: crate::limits::Limiter::new(&config)?,
        publishing,
        observer,
        slots,
        paused_slots: 0.into(),
        stopping_slots: 0.into(),
    });
    let names: Vec<_> = queues.iter().map(QueueName::as_str).collect();
    let purpose = format!("working on {}", names.join(", "));
    let connection = Arc::new(SharedConnection::new(&config, &purpose));
    let mut prepared = Vec::new();
    for (queue, member) in queues.into_iter().zip(members) {
        let state = handle.add_queue();
        let presence =
            Arc::new(Presence::new(&config, &queue, member.slots, &handle, state.clone()));
        let observer = with_metrics(&group.observer, &config, &presence)?;
        let reconnector =
            Reconnector::new(connection.clone(), queue.clone(), state, observer.clone());
        prepared.push((presence, member, observer, Arc::new(reconnector)));
    }

    let connecting = async {
        check_channel_limit(&connection, slots, prepared.len()).await?;
        let mut sessions: Vec<Vec<Session>> = Vec::new();
        for (_, member, _, reconnector) in &prepared {
            sessions.push(reconnector.connect(member.slots).await?);
        }
        Ok::<_, Error>(sessions)
    };
    let Some(sessions) = handle.stopping().run_until_cancelled(connecting).await.transpose()?
    else {
        return Ok(());
    };

    let worked = |presence: Arc<Presence>, slots| WorkedQueue {
        slots,
        name: presence.queue().clone(),
        has_idle_slot: Box::new(move || presence.has_idle_slot()),
    };
    let queues = prepared
        .iter()
        .map(|(presence, member, ..)| worked(presence.clone(), member.slots))
        .collect();
    let upkeep = group.store.as_ref().map(|store| store.start_upkeep(queues));
    let _counted = isolation::of_this_process().add_slots(slots);
    let participants = prepared.iter().map(|(presence, ..)| presence.clone() as _).collect();
    let membership = Membership::join(&config, participants)?;
    let (mut working, mut supporting) = (JoinSet::new(), JoinSet::new());
    for ((presence, member, observer, reconnector), sessions) in prepared.into_iter().zip(sessions)
    {
        match membership {
            Some(_) => _ = supporting.spawn(presence.clone().follow_fleet(observer.clone())),
            None => presence.start(),
        }
        let (executor, recent) = (member.executor, RecentDeliveries::new(member.slots));
        let shared = QueueShared {
            group: group.clone(),
            queue: presence.queue().clone(),
            executor,
            observer,
            holds: presence.holds().clone(),
            presence,
            recent,
        };
        let shared = Arc::new(shared);
        for (number, session) in sessions.into_iter().enumerate() {
            let (links, link) = watch::channel(None);
            supporting.spawn(reconnector.clone().supply(session, links));
            working.spawn(
                Slot::new(number, Consumer::new(link, shared.observer.clone()), shared.clone())
                    .run(),
            );
        }
    }
    // The consumers keep their channels open until the connection closes behind the last ack.
    let _consumers = working.join_all().await;
    drop(upkeep);
    if let Some(store) = &group.store {
        store.flush().await;
    }
    supporting.shutdown().await;
    tokio::join!(connection.close(), group.publishing.close());
    handle.set_disconnected();
    if let Some(membership) = membership {
        membership.leave().await;
    }
    Ok(())
}

/// An observer that also keeps one queue's metrics, if `config` asks for them.
#[cfg_attr(not(feature = "prometheus"), allow(unused))]
fn with_metrics(
    observer: &Observer,
    config: &Config,
    presence: &Arc<Presence>,
) -> Result<Observer, Error> {
    if let Some(address) = config.metrics_addr {
        #[cfg(feature = "prometheus")]
        {
            use crate::observe::metrics::Registration;
            let metrics = Registration::start(address, presence.queue(), presence.clone())?;
            return Ok(observer.after(move |event| metrics.observe(event)));
        }
        #[cfg(not(feature = "prometheus"))]
        tracing::warn!("FEDERATION_METRICS_ADDR needs the SDK's feature `prometheus`");
    }
    Ok(observer.clone())
}

fn validate(members: &[Member]) -> Result<Vec<QueueName>, Error> {
    let mut seen = HashSet::new();
    if members.is_empty() {
        return Err(Error::config("the group has no handler: add one with `with` or `with_slots`"));
    }
    let check = |Member { queue, slots, .. }: &Member| match queue.parse()? {
        _ if *slots == 0 => Err(Error::config(format!("queue {queue} needs at least one slot"))),
        _ if !seen.insert(queue.clone()) => Err(Error::config(format!(
            "the group has two handlers for queue {queue}: give one handler more slots instead"
        ))),
        name => Ok(name),
    };
    members.iter().map(check).collect()
}

async fn check_channel_limit(
    connection: &SharedConnection,
    slots: usize,
    queues: usize,
) -> Result<(), Error> {
    let channels = usize::from(connection.get().await?.channel_max());
    let most = channels.saturating_sub(queues + SPARE_CHANNELS).max(1);
    if slots <= most {
        return Ok(());
    }
    Err(Error::config(format!(
        "{slots} slots are more than the broker allows: its channel_max of {channels} leaves room \
         for {most}. Use fewer slots and more processes, or raise channel_max in rabbitmq.conf"
    )))
}
