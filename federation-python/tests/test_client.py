"""These need servers, which `scripts/test` gives them."""

import asyncio
import json
import multiprocessing
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from pathlib import Path

import django
import psycopg
import pytest
import sqlalchemy
import sqlalchemy.ext.asyncio
import sqlalchemy.orm
from django.conf import settings
from django.db import connection as django_connection
from django.db import transaction

from federation import (
    AsyncClient,
    Client,
    ConfigError,
    Conflict,
    InvalidInput,
    JobFailed,
    NotFound,
    ServerUnavailable,
)

FEDCTL, URL = os.environ["FEDERATION_FEDCTL"], os.environ["FEDERATION_DATABASE_URL"]
ALCHEMY_URL = URL.replace("postgres:", "postgresql+psycopg:")
client = Client()


@pytest.fixture(scope="module", autouse=True)
def workers():
    here = Path(__file__).parent
    scripts = [here / "echo.py", here.parent / "examples/pipeline.py"]
    started = [
        subprocess.Popen([FEDCTL, "work", "--app", "--", sys.executable, it]) for it in scripts
    ]
    yield
    for worker in started:
        worker.terminate()
    assert [worker.wait() for worker in started] == [0, 0]


def test_the_example_reads_a_batch():
    documents = ({"id": n, "text": f"Page {n}\fEnd\f"} for n in range(20))
    batch = client.submit("december", "docs.split", documents, key="id", budget=50)
    status = batch.wait(timeout=120)
    assert (status.is_done, status.total, status.budget) == (True, 80, 50)
    titles = {it.payload["id"]: it.result["titles"] for it in batch.results("docs.assemble")}
    assert titles == {n: [f"Page {n}", "End"] for n in range(20)}
    assert {it.step: it.cost for it in batch.spend()}["extract"] == 10
    assert client.enqueue("docs.split", {"text": "A"}).result(60) == {"titles": ["A"], "unread": 0}


def test_a_pilot_gives_a_quote_and_a_rerun_pays_for_nothing_that_is_unchanged():
    old = client.submit("pilot", "docs.split", [{"text": "A"}] * 30, pilot=10)
    quote = old.wait(120).quote
    assert (quote.sampled, quote.records) == (10, 30)
    assert 7.5 <= quote.cost_low <= quote.cost <= quote.cost_high < 8
    old.resume()
    assert old.wait(120).is_done
    new = old.rerun("again", from_queue="docs.read")
    assert (new.wait(120).is_done, new.status().cost, list(new.diff(old))) == (True, 0, [])
    other = client.submit("other", "tests.echo", [1])
    other.wait(120)
    assert [it.new for it in other.diff(old, "tests.echo")] == [1]


def test_a_plain_jobs_cause_has_its_own_line_and_the_traceback():
    id = client.publish_confirmed("tests.plain", 0)
    deadline, dead = time.monotonic() + 120, ""
    while id not in dead and time.monotonic() < deadline:
        listing = [FEDCTL, "dlq", "list", "tests", "--json"]
        dead = subprocess.run(listing, capture_output=True, check=False, text=True).stdout
    (cause,) = (json.loads(it)["error"] for it in dead.splitlines() if id in it)
    assert cause.startswith("ZeroDivisionError: division by zero\n")
    assert "1 / job.payload" in cause


def test_a_tracked_job_gives_its_result_or_its_cause_and_keeps_the_traceback():
    job = client.enqueue("tests.echo", {"n": 2**70}, key="a")
    assert job.result(60) == {"n": 2**70}
    assert client.enqueue("tests.echo", {"n": 2**70}, key="a").id == job.id
    with pytest.raises(JobFailed, match="is dead: ValueError: no such page$") as failed:
        client.enqueue("tests.echo", "fail").result(60)
    logs = subprocess.check_output([FEDCTL, "job", failed.value.status.id, "--logs"], text=True)
    assert "in echo" in logs


def test_a_job_is_signalled_or_cancelled_and_a_wait_has_a_deadline():
    job = client.enqueue("tests.echo", "wait")
    with pytest.raises(TimeoutError):
        job.result(0.2)
    job.signal("review", None)
    assert job.result(60) is None
    with pytest.raises(Conflict):
        job.signal("other")
    later = client.enqueue("tests.echo", 1, run_at=datetime.now(UTC) + timedelta(days=1))
    assert (later.status().state, later.cancel()) == ("pending", "cancelled")


def test_a_thread_that_will_not_stop_gets_its_process_replaced():
    before = client.enqueue("tests.echo", "pid").result(60)
    assert client.enqueue("tests.echo", "hang").wait(60).error == "timed out after 3s"
    assert client.enqueue("tests.echo", "pid").result(60) != before


def test_a_tasks_exit_fails_only_its_job_and_a_threads_cost_counts():
    before = client.enqueue("tests.echo", "pid").result(60)
    assert client.enqueue("tests.echo", "exit").wait(60).error == "SystemExit: 2"
    assert client.enqueue("tests.echo", "pay").wait(60).cost == 1
    assert client.enqueue("tests.echo", "pid").result(60) == before


def in_psycopg(enqueue):
    with psycopg.connect(URL, row_factory=psycopg.rows.dict_row) as connection:
        enqueue(connection)


def in_sqlalchemy(enqueue):
    with sqlalchemy.orm.Session(sqlalchemy.create_engine(ALCHEMY_URL)) as session, session.begin():
        enqueue(session)


def in_django(enqueue):
    if not settings.configured:
        url = sqlalchemy.make_url(URL)
        login = {"USER": url.username, "PASSWORD": url.password, "NAME": url.database}
        place = {"ENGINE": "django.db.backends.postgresql", "HOST": url.host, "PORT": url.port}
        settings.configure(DATABASES={"default": login | place})
        django.setup()
    with transaction.atomic():
        enqueue(django_connection)


@pytest.mark.parametrize("in_transaction", [in_psycopg, in_sqlalchemy, in_django])
def test_a_job_shares_the_fate_of_the_callers_transaction(in_transaction):
    jobs = []

    def enqueue(connection):
        jobs.append(client.enqueue("tests.echo", "100% :a", connection=connection, delay=0.01))
        if len(jobs) == 2:
            raise OSError

    in_transaction(enqueue)
    with pytest.raises(OSError):
        in_transaction(enqueue)
    assert jobs[0].result(60) == "100% :a"
    with pytest.raises(NotFound):
        jobs[1].status()


def test_the_async_client_does_the_same():
    async def produce():
        async with AsyncClient() as own:
            async with await psycopg.AsyncConnection.connect(URL) as connection:
                jobs = [await own.enqueue("tests.echo", 1, connection=connection)]
                with pytest.raises(TypeError, match="AsyncClient"):
                    client.enqueue("tests.echo", 1, connection=connection)
            engine = sqlalchemy.ext.asyncio.create_async_engine(ALCHEMY_URL)
            async with engine.begin() as connection:
                jobs.append(await own.enqueue("tests.echo", 2, connection=connection))
            await engine.dispose()
            assert await asyncio.gather(*(job.result(60) for job in jobs)) == [1, 2]
            batch = await own.submit("async", "tests.echo", range(1, 151))
            assert (await batch.wait(120)).is_done
            assert [it.result async for it in batch.results()] == list(range(1, 151))

    asyncio.run(produce())


def echo(value):
    return client.enqueue("tests.echo", value).result(60)


def test_one_client_serves_threads_and_forks():
    assert echo(0) == 0
    with ThreadPoolExecutor(8) as threads, multiprocessing.get_context("fork").Pool(3) as forks:
        assert list(threads.map(echo, range(20))) == forks.map(echo, range(20)) == list(range(20))
    assert echo(1) == 1


def test_bad_input_gets_an_error_that_names_it_and_records_nothing(monkeypatch):
    with pytest.raises(TypeError, match="record 2 cannot be written as JSON.*bytes"):
        client.submit("faulty", "tests.idle", [1, b"2"])
    with pytest.raises(InvalidInput, match="two different payloads"):
        client.submit("faulty", "tests.idle", [1, 2], key=lambda _: "a")
    with pytest.raises(NotFound, match="no batch"):
        client.batch("faulty").status()
    with pytest.raises(TypeError, match="no option 'budgte'"):
        client.submit("faulty", "tests.idle", [1], budgte=1)
    with pytest.raises(NotFound, match="no route"):
        client.publish_confirmed("tests.typo", 1)
    with pytest.raises(InvalidInput, match="no queue"):
        client.enqueue("tests.typo", 1)
    with pytest.raises(ServerUnavailable) as down:
        Client(database_url="postgres://app:hunter2@127.0.0.1:1/app").batch("a").status()
    assert "hunter2" not in str(down.value)
    monkeypatch.delenv("FEDERATION_DATABASE_URL")
    with pytest.raises(ConfigError, match="FEDERATION_DATABASE_URL"):
        Client().enqueue("tests.idle", 1)
    monkeypatch.setenv("FEDERATION_FEDCTL", "no-such-program")
    with pytest.raises(ConfigError, match="cannot run no-such-program"):
        Client().enqueue("tests.idle", 1)
