use federation_core::internal::fresh_id;

use super::*;

const SECOND: Duration = Duration::from_secs(1);
const SLOT: SlotId = SlotId(0);

/// A process's state, with a clock that moves by a second with each step.
struct Process {
    state: HoldState,
    now: Instant,
}

impl Process {
    fn alone() -> Self {
        Self { state: HoldState::default(), now: Instant::now() }
    }

    fn in_fleet() -> Self {
        let mut process = Self::alone();
        process.state.set_attached(true, process.now);
        process
    }

    /// Returns the time at which the step began.
    fn step(&mut self) -> Instant {
        self.now += SECOND;
        self.now - SECOND
    }

    fn fail_asking(&mut self, job: JobId, asked: Duration) -> Reaction {
        let failure = Failure { job: Some(job), cause: "down".into(), asked, took: SECOND };
        let began = self.step();
        self.state.failed(failure, began, self.now)
    }

    fn fail(&mut self, job: JobId) -> Reaction {
        self.fail_asking(job, Duration::ZERO)
    }

    fn succeed(&mut self) {
        let began = self.step();
        self.state.succeeded(fresh_id(), began, self.now);
    }

    fn observe(&mut self, outage: Option<&Outage>) {
        self.step();
        self.state.observe(outage, self.now);
    }

    /// Fails on a new job and tells the fleet. Returns whether it counts as a witness.
    fn join(&mut self, outage: i64) -> bool {
        self.fail(fresh_id());
        let news = self.state.news.take();
        self.state.joined(outage);
        matches!(news, Some(News::Failure { is_witness: true, .. }))
    }

    fn is_holding(&self) -> bool {
        self.state.gate().is_some()
    }
}

fn outage(witnesses: Witnesses) -> Outage {
    Outage {
        id: 1,
        witnesses,
        job: Some(fresh_id()),
        cause: "down".into(),
        age: SECOND,
        failure_time: SECOND,
        overdue: Some(Duration::ZERO),
        had_last_turn: false,
    }
}

#[test]
fn a_job_that_fails_alone_waits_ever_longer_and_holds_nothing() {
    let (mut process, job) = (Process::alone(), fresh_id());
    assert!(process.fail(job).hold.is_some());
    let mut waits = Vec::new();
    for _ in 0..8 {
        let Reaction { hold: None, job_wait: Some(wait) } = process.fail(job) else { panic!() };
        assert!(!process.is_holding());
        waits.push(wait.as_secs());
        process.now += wait;
    }
    assert_eq!(waits, [1, 3, 7, 15, 31, 60, 60, 60]);
}

#[test]
fn a_second_job_shows_an_outage_in_which_the_first_is_a_probe_like_any_other() {
    let (mut process, first) = (Process::alone(), fresh_id());
    process.fail(first);
    process.fail(first);
    assert!(process.fail(fresh_id()).hold.is_some());
    assert!(matches!(process.fail(first), Reaction { hold: Some(_), job_wait: None }));
    process.succeed();
    assert!(matches!(process.fail(first), Reaction { hold: None, job_wait: Some(_) }));
}

#[test]
fn a_run_that_began_before_the_hold_or_its_end_says_nothing() {
    let mut process = Process::alone();
    let before = process.step();
    process.fail(fresh_id());
    process.state.succeeded(fresh_id(), before, process.now);
    assert!(process.is_holding());
    process.succeed();
    let late =
        Failure { job: Some(fresh_id()), cause: "".into(), asked: <_>::default(), took: SECOND };
    assert_eq!(process.state.failed(late, before, process.now), Reaction::default());
    assert!(!process.is_holding());
}

#[test]
fn it_takes_two_witnesses_to_hold_a_process_that_has_not_failed() {
    let mut process = Process::in_fleet();
    for (witnesses, holds) in
        [(Witnesses::None, false), (Witnesses::One, false), (Witnesses::Two, true)]
    {
        process.observe(Some(&outage(witnesses)));
        assert_eq!(process.is_holding(), holds);
    }
    assert_eq!(process.state.gate(), Some(Gate { prober: None, next_probe: None }));
    process.observe(None);
    assert!(!process.is_holding());
}

#[test]
fn any_success_ends_an_outage_unless_only_doubtful_processes_have_met_it() {
    for (witnesses, ends) in [(Witnesses::None, false), (Witnesses::One, true)] {
        let mut process = Process::in_fleet();
        process.observe(Some(&outage(witnesses)));
        process.succeed();
        assert_eq!(matches!(process.state.news, Some(News::Recovery { outage: 1 })), ends);
    }
}

#[test]
fn a_process_that_fails_where_others_succeed_is_no_witness_until_it_succeeds() {
    let mut process = Process::in_fleet();
    assert!(process.join(1));
    process.observe(None);
    assert!(!process.is_holding() && !process.join(2));
    process.succeed();
    assert!(process.join(3));
}

#[test]
fn a_process_that_has_not_failed_probes_first_and_the_last_prober_last() {
    let (mut fresh, mut failed) = (Process::in_fleet(), Process::in_fleet());
    fresh.observe(Some(&outage(Witnesses::Two)));
    failed.join(1);
    let wanted = |overdue| {
        [(&fresh, false), (&failed, false), (&failed, true)].map(|(process, had_last_turn)| {
            let outage = Outage { overdue, had_last_turn, ..outage(Witnesses::Two) };
            process.state.wants_turn(&outage, process.now)
        })
    };
    assert_eq!(wanted(None), [false; 3]);
    assert_eq!(wanted(Some(Duration::ZERO)), [true, false, false]);
    assert_eq!(wanted(Some(HEAD_START)), [true, true, false]);
    assert_eq!(wanted(Some(2 * HEAD_START)), [true; 3]);
}

#[test]
fn the_hold_that_a_handler_asks_for_outlasts_anothers_success() {
    let mut process = Process::in_fleet();
    process.fail_asking(fresh_id(), 600 * SECOND);
    let end = process.now + 600 * SECOND;
    process.state.news.take();
    process.state.joined(1);
    assert!(!process.state.wants_turn(&outage(Witnesses::One), process.now));
    process.observe(None);
    assert_eq!(process.state.gate(), Some(Gate { prober: None, next_probe: Some(end) }));
}

#[test]
fn a_process_that_loses_the_database_probes_by_itself_but_not_at_once() {
    let mut process = Process::in_fleet();
    process.observe(Some(&outage(Witnesses::Two)));
    process.state.set_attached(false, process.now);
    process.state.offer_to_probe(SLOT, process.now + 29 * SECOND);
    assert_eq!(process.state.gate().unwrap().prober, None);
    process.state.offer_to_probe(SLOT, process.now + 60 * SECOND);
    assert_eq!(process.state.gate().unwrap().prober, Some(SLOT));
}

#[test]
fn a_recovery_is_not_undone_by_orders_that_were_read_before_it() {
    let mut process = Process::in_fleet();
    process.observe(Some(&outage(Witnesses::Two)));
    process.succeed();
    process.observe(Some(&outage(Witnesses::Two)));
    assert!(!process.is_holding());
}

#[test]
fn a_long_probe_must_outlast_twice_the_time_that_a_failure_takes() {
    let mut process = Process::in_fleet();
    assert_eq!(process.state.probe_patience(), None);
    for (failure_time, patience) in [(SECOND, PROBE_TURN), (30 * SECOND, 60 * SECOND)] {
        process.observe(Some(&Outage { failure_time, ..outage(Witnesses::Two) }));
        assert_eq!(process.state.probe_patience(), Some(patience));
    }
}
