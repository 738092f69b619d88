import asyncio
import sys
import threading
from dataclasses import dataclass
from functools import partial

import pydantic
import pytest

from federation import (
    App,
    ConfigError,
    DeadLetter,
    InvalidInput,
    Job,
    Unavailable,
    current_step,
    micro_batch,
)
from federation.testing import Harness

pytestmark = pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")


@dataclass
class Page:
    number: int


def run(handler, payload=None, attempts=1, **options):
    app = App()
    app.handler("a.b", max_attempts=attempts)(handler)
    return Harness(app, **options).run("a.b", payload)


def first(handler, *args, **options):
    return run(handler, *args, **options).jobs[0]


def test_the_payload_is_checked_against_either_annotation():
    def generic(job: Job[Page]):
        return job.payload.number

    def second(job, page: Page):
        return page.number

    for handler in (generic, second):
        assert first(handler, {"number": 7}).result == 7
        dead = first(handler, {"number": "7"}, 5)
        assert (dead.state, dead.runs) == ("dead", 1)
        assert "field number: expected int, and found str" in dead.error


def test_a_verdict_inside_a_task_group_stands():
    outages = [Unavailable("down")] * 3

    async def fail(error):
        raise error

    async def handler(job):
        async with asyncio.TaskGroup() as group:
            group.create_task(fail(OSError("reset")))
            group.create_task(fail(outages.pop() if outages else DeadLetter("no page")))

    dead = first(handler, None, 2)
    assert (dead.runs, dead.error) == (4, "no page")


@pytest.mark.parametrize(
    ("error", "cause"),
    [
        (asyncio.CancelledError(), "CancelledError"),
        (SystemExit(3), "SystemExit: 3"),
        (KeyError("\udcff"), "KeyError: "),
    ],
)
def test_any_exception_fails_only_its_job(error, cause):
    def plain(job):
        raise error

    async def awaited(job):
        raise error

    for handler in (plain, awaited):
        dead = first(handler, None, 2)
        assert dead.runs == 2
        assert cause in dead.error


def test_a_follow_up_that_was_never_awaited_fails_the_job():
    async def handler(job):
        job.publish("a.c", 1)

    assert first(handler).error == "the handler never awaited its publish"


def test_the_job_waits_for_a_task_that_it_has_left_publishing():
    async def handler(job):
        asyncio.create_task(job.publish(job.payload, 1))

    assert len(run(handler, "a.c").on("a.c")) == 1
    assert "queue" in first(handler, "no queue").error


def test_a_step_gives_its_annotated_type_in_every_run_and_is_known_by_its_arguments():
    def read(number, *, twice=False) -> Page:
        return Page(number * (1 + twice))

    def handler(job):
        pages = [job.step("read", read, 1), job.step("read", read, 1, twice=True)]
        return [page.number for page in [*pages, job.step("read", read, 1)]]

    done = first(handler, None, 2, fail_after=["read"])
    assert (done.result, done.runs, done.calls) == ([1, 2, 1], 2, ["read", "read"])


def test_a_plain_step_runs_on_its_handlers_thread_and_off_the_loop():
    def plain(job):
        return job.step("a", threading.get_ident) == threading.get_ident()

    async def awaited(job):
        return await job.step("a", threading.get_ident) != threading.get_ident()

    assert first(plain).result is first(awaited).result is True


@pytest.mark.parametrize(
    ("handler", "cause"),
    [
        (lambda job: [job.step("a", lambda n=n: n) for n in (1, 2)], "has no arguments"),
        (lambda job: job.step("a", lambda: b"x"), "the value of step 'a' cannot be written"),
        (lambda job: job.step("a", job.publish, "a.c", 1), "cannot be inside a step"),
        (lambda job: job.step("a", lambda: job.set_result(1)), "cannot be inside a step"),
        (lambda job: job.progress(-1, 2) and None, "field done"),
        (lambda job: {1j}, "the result cannot be written as JSON"),
    ],
)
def test_a_fault_that_no_retry_can_mend_parks_the_job_at_once(handler, cause):
    dead = first(handler, None, 5)
    assert (dead.state, dead.runs) == ("dead", 1)
    assert cause in dead.error


def test_a_step_that_is_asked_again_after_a_cancel_joins_the_call_in_flight():
    begun, go = asyncio.Event(), asyncio.Event()

    async def call(_):
        begun.set()
        await go.wait()
        return "paid"

    async def handler(job):
        asking = asyncio.create_task(job.step("a", call, 1))
        await begun.wait()
        asking.cancel()
        asyncio.get_running_loop().call_later(0.1, go.set)
        return await job.step("a", call, 1)

    done = first(handler)
    assert (done.result, done.calls) == ("paid", ["a"])


def test_what_a_partial_has_bound_is_part_of_the_input():
    def handler(job):
        return [job.step("a", partial(lambda *it: it[1], job, model), 0) for model in "xy"]

    assert first(handler).result == ["x", "y"]


def test_a_steps_value_never_comes_back_as_another():
    @dataclass
    class Refused(Page):
        reason: str

    class Aliased(pydantic.BaseModel):
        cents: int = pydantic.Field(0, serialization_alias="totalCents")

    class Login(pydantic.BaseModel):
        token: pydantic.SecretStr

    def either() -> Page | Refused:
        return Refused(1, "no")

    def aliased() -> Aliased:
        return Aliased(cents=500)

    assert first(lambda job: job.step("a", either).reason).result == "no"
    assert "as another value" in first(lambda job: job.step("a", aliased)).error
    assert "has a secret" in first(lambda job: job.step("a", print, Login(token="x"))).error


def test_arguments_that_change_before_the_call_are_refused():
    async def handler(job):
        messages = ["a"]
        asking = job.step("a", "".join, messages)
        messages.append("b")
        await asking

    assert "changed before its call" in first(handler).error


def test_a_micro_batch_that_outlasts_its_attempt_is_paid_for_once():
    app = App()

    @micro_batch(max_size=1, linger=0)
    async def shout(texts):
        await asyncio.sleep(1.5)
        current_step().add_cost(1)
        return [it.upper() for it in texts]

    @app.handler("a.b", timeout=1)
    async def handler(job):
        return await job.step("shout", shout, "q")

    report = Harness(app).run("a.b", None)
    assert (report.jobs[0].result, report.jobs[0].runs, report.cost) == ("Q", 2, 1)


def test_a_wait_passes_through_except_exception():
    def handler(job):
        try:
            job.sleep("a", 86_400)
            page = job.wait_for("page", of=Page)
        except Exception:
            return "swallowed"
        with pytest.raises(TimeoutError):
            job.wait_for("never", 60)
        return page.number

    assert first(handler, signals={"page": Page(7)}).result == 7


def test_a_micro_batch_gives_each_item_its_own_exception_and_works_outside_a_job():
    @micro_batch(max_size=8, linger=60)
    def pages(numbers: list[int]) -> list[Page | Exception]:
        return [Page(it) if it else KeyError("zero") for it in numbers]

    async def handler(job):
        return (await job.step("a", pages, job.payload)).number

    assert (first(handler, 7).result, first(handler, 0).error) == (7, "KeyError: 'zero'")
    assert asyncio.run(pages(3)) == Page(3)


def test_hooks_run_around_the_jobs():
    app, seen = App(), []
    app.on_start(lambda: seen.append("start"))
    app.on_stop(lambda: asyncio.to_thread(seen.append, "stop"))
    app.handler("a.b")(lambda job: seen.append("job"))
    assert Harness(app).run("a.b", None).is_done
    assert seen == ["start", "job", "stop"]


def test_wrong_use_gets_a_clear_error(monkeypatch):
    def handler(job, payload: bytes):
        pass

    with pytest.raises(TypeError, match="a.b cannot be used.*bytes"):
        run(handler)
    with pytest.raises(InvalidInput, match="no handler for a.b"):
        Harness(App()).run("a.b", 1)
    with pytest.raises(InvalidInput, match="no job called it"):
        run(lambda job: 1, fail_after=["typo"])
    with pytest.raises(ConfigError, match="fedctl work --app"):
        App().serve()
    monkeypatch.setenv("FEDERATION_FEDCTL", sys.executable)
    with pytest.raises(ConfigError, match="of version unknown"):
        run(print)
