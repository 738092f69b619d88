//! Plays a fleet against a service, in simulated time.

use std::{collections::VecDeque, time::Duration};

use proptest::prelude::*;
use uuid::Uuid;

use super::*;

const TICK: f64 = 0.005;

#[derive(Debug, Clone, Copy)]
enum Service {
    Unlimited,
    AtOnce,
    /// Its capacity is for this many seconds.
    Window(f64),
    Bucket(f64),
}

#[derive(Default)]
struct Process {
    waiting: VecDeque<Ask>,
    booked: Vec<(f64, Ask)>,
    /// With the time at which each ends.
    calls: Vec<(f64, Ended)>,
    next_visit: f64,
    is_dead: bool,
}

struct Accepted {
    at: f64,
    ends_at: f64,
    units: u64,
    waited: f64,
}

struct Fleet {
    rule: Rule,
    service: Service,
    capacity: f64,
    retry_after: f64,
    call_time: f64,
    state: LimitState,
    processes: Vec<Process>,
    random: fastrand::Rng,
    now: f64,
    tokens: f64,
    accepted: Vec<Accepted>,
}

impl Fleet {
    /// Ten processes of twenty slots.
    fn new(rule: Rule, seed: u64) -> Self {
        let (mut random, now) = (fastrand::Rng::with_seed(seed), 1.8e9);
        let mut ask = |_| Ask { since: now, units: random.u64(50..150) };
        let processes = (0..10)
            .map(|_| Process { waiting: (0..20).map(&mut ask).collect(), ..<_>::default() })
            .collect();
        let (state, accepted, capacity, retry_after, tokens) = <_>::default();
        Self {
            rule,
            service: Service::Unlimited,
            capacity,
            retry_after,
            call_time: 0.5,
            state,
            processes,
            random,
            now,
            tokens,
            accepted,
        }
    }

    fn takes_call(&mut self) -> bool {
        let now = self.now;
        let since =
            |seconds: f64| self.accepted.iter().rev().take_while(move |it| it.at > now - seconds);
        let has_room = match self.service {
            Service::Unlimited => true,
            Service::AtOnce => {
                (since(2.0 * self.call_time).filter(|it| it.ends_at > self.now).count() as f64)
                    < self.capacity
            }
            Service::Window(seconds) => (since(seconds).count() as f64) < self.capacity,
            Service::Bucket(_) => self.tokens >= 1.0,
        };
        self.tokens -= f64::from(u8::from(has_room));
        has_room
    }

    fn tick(&mut self, number: usize, process: &mut Process) {
        let now = self.now;
        for (started_at, Ask { since, units }) in
            process.booked.extract_if(.., |(at, _)| *at <= now)
        {
            let (mut ends_at, mut end) =
                (now + self.call_time * (0.5 + self.random.f64()), CallEnd::Succeeded);
            match self.takes_call() {
                true => {
                    self.accepted.push(Accepted { at: now, ends_at, units, waited: now - since })
                }
                false => {
                    (ends_at, end) = (
                        now + 0.02,
                        CallEnd::Throttled { wait: self.retry_after, cause: "429".into() },
                    )
                }
            }
            process.calls.push((ends_at, Ended { started_at, units, used: units, end }));
        }
        let ended: Vec<_> =
            process.calls.extract_if(.., |(at, _)| *at <= now).map(|(_, it)| it).collect();
        process.waiting.extend(ended.iter().map(|it| Ask { since: now, units: it.units }));
        if ended.is_empty() && now < process.next_visit {
            return;
        }
        let who = Waiters::one(None, None);
        let asks: Vec<_> = process.waiting.iter().map(|ask| (*ask, &who)).collect();
        let (holder, held) =
            (Uuid::from_u128(number as u128), (process.booked.len() + process.calls.len()) as u32);
        let mut state = self.state.clone();
        let answer = state.visit(
            self.rule,
            now,
            &Visit { holder, held, ended: &ended, asks: &asks, lead: 0.0 },
        );
        if answer.has_changed {
            self.state = state;
        }
        process.booked.extend(
            answer.starts.into_iter().zip(std::iter::from_fn(|| process.waiting.pop_front())),
        );
        process.next_visit = now + answer.next_visit;
    }

    /// Returns the calls that the service took.
    fn run(&mut self, seconds: f64) -> &[Accepted] {
        let (first, mut processes) = (self.accepted.len(), std::mem::take(&mut self.processes));
        for _ in 0..(seconds / TICK) as u32 {
            self.now += TICK;
            if let Service::Bucket(period) = self.service {
                self.tokens = self.capacity.min(self.tokens + self.capacity * TICK / period);
            }
            for (number, process) in processes.iter_mut().enumerate().filter(|(_, it)| !it.is_dead)
            {
                self.tick(number, process);
            }
        }
        self.processes = processes;
        &self.accepted[first..]
    }

    /// The share of the service's capacity that the next `seconds` use.
    fn use_over(&mut self, seconds: f64) -> f64 {
        let most = match self.service {
            Service::Window(period) | Service::Bucket(period) => self.capacity / period,
            _ => self.capacity / self.call_time,
        };
        self.run(seconds).len() as f64 / seconds / most
    }
}

fn rate(count: u64, seconds: u64) -> Option<Rate> {
    Some(Rate::new(count.try_into().unwrap(), Duration::from_secs(seconds)))
}

fn at_once(calls: u32) -> Rule {
    Rule { concurrency: calls.try_into().ok(), ..Rule::default() }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 8, ..crate::seeded() })]
    #[test]
    fn no_window_and_no_moment_is_over_the_limit(seed: u64, most in 1u32..40, calls in 1u64..100, units in 150u64..9000, seconds in 1u64..5) {
        let mut fleet = Fleet::new(Rule { calls: rate(calls, 1), units: rate(units, seconds), ..at_once(most) }, seed);
        let all = fleet.run(12.0);
        prop_assert!(all.len() > 1);
        for (number, call) in all.iter().enumerate() {
            let within = |seconds: f64| all[..=number].iter().filter(move |it| it.at >= call.at - seconds);
            prop_assert!(within(1.0).count() as u64 <= calls);
            prop_assert!(within(seconds as f64).map(|it| it.units).sum::<u64>() <= units);
            prop_assert!(within(1.0).filter(|it| it.ends_at > call.at).count() as u32 <= most);
        }
    }
}

#[test]
fn a_quota_is_filled_and_callers_are_served_in_turn() {
    for (rule, calls_a_second) in
        [(at_once(20), 40.0), (Rule { units: rate(240_000, 60), ..Rule::default() }, 40.0)]
    {
        let mut fleet = Fleet::new(rule, 1);
        fleet.run(10.0);
        let calls = fleet.run(60.0);
        assert!(calls.len() as f64 > 0.95 * 60.0 * calls_a_second, "{rule:?}: {}", calls.len());
        let longest = calls.iter().map(|it| it.waited).fold(0.0, f64::max);
        assert!(longest < 2.0 * 200.0 / calls_a_second, "{rule:?}: {longest}");
    }
}

#[test]
fn a_dead_processs_permits_come_back_and_an_outage_frees_none() {
    let mut fleet = Fleet::new(at_once(1), 1);
    fleet.call_time = 1000.0;
    assert_eq!(fleet.run(1.0).len(), 1);
    // The others come back from the outage before the holder does.
    (fleet.now, fleet.processes[0].is_dead) = (fleet.now + 60.0, true);
    assert_eq!(fleet.run(4.0).len(), 0);
    assert_eq!(fleet.run(2.0).len(), 1);
}

#[test]
fn an_unset_limit_finds_the_services_level_and_follows_it() {
    let services = [
        (Service::AtOnce, 4.0),
        (Service::AtOnce, 40.0),
        (Service::Window(1.0), 40.0),
        (Service::Window(20.0), 800.0),
        (Service::Bucket(5.0), 200.0),
    ];
    for ((service, capacity), retry_after) in
        services.into_iter().flat_map(|it| [(it, 0.0), (it, 1.0)])
    {
        let mut fleet = Fleet { service, retry_after, ..Fleet::new(Rule::default(), 1) };
        for share in [1.0, 0.5, 1.0] {
            fleet.capacity = capacity * share;
            fleet.run(40.0);
            let used = fleet.use_over(120.0);
            assert!(
                used > 0.78,
                "{service:?} of {}, Retry-After {retry_after}: {used}",
                fleet.capacity
            );
        }
    }
}

#[test]
fn a_service_that_refuses_everything_gets_few_calls_and_then_counts_as_down() {
    let mut fleet = Fleet { service: Service::AtOnce, ..Fleet::new(Rule::default(), 1) };
    fleet.run(60.0);
    assert!(fleet.state.refusing(fleet.now).is_some_and(|it| !it.is_outage && it.seconds > 1.0));
    fleet.run(70.0);
    assert!(fleet.state.refusing(fleet.now).is_some_and(|it| it.is_outage && it.cause == "429"));
}

#[test]
fn corrected_units_count_in_place_of_the_estimate() {
    let (rule, who) =
        (Rule { units: rate(100, 3600), ..Rule::default() }, Waiters::one(None, None));
    for (used, next_starts) in [(10, 2), (50, 1), (90, 0)] {
        let (mut state, ask) = (LimitState::default(), (Ask { since: 1.0, units: 45 }, &who));
        let visit = Visit { holder: Uuid::nil(), held: 0, ended: &[], asks: &[ask], lead: 0.0 };
        let started_at = state.visit(rule, 1.0, &visit).starts[0];
        let ended = [Ended { started_at, units: 45, used, end: CallEnd::Succeeded }];
        assert_eq!(
            state.visit(rule, 2.0, &Visit { ended: &ended, asks: &[ask; 3], ..visit }).starts.len(),
            next_starts
        );
    }
}
