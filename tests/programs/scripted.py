"""A persistent program for the tests. Each job's payload names what it does.

It notes its starts, its runs and its clean exits in files of those names.
Usage: scripted.py [SECONDS TO START]
"""

import asyncio
import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from federation import DeadLetter, Job, JobError, Snooze, Unavailable, _request, serve

earlier_jobs: list[Job] = []


def note(file: str, text: object) -> None:
    with open(file, "a") as lines:
        lines.write(f"{text}\n")


def is_first_time(name: str) -> bool:
    is_first = not Path(name).exists()
    Path(name).touch()
    return is_first


def publish_as(token: str) -> str:
    """Returns what `fedctl emit publish` says when it is given this token."""
    command = [os.environ["FEDCTL"], "emit", "publish", "drill.next"]
    env = {**os.environ, "FED_RUN": token}
    ran = subprocess.run(command, input="{}", env=env, capture_output=True, text=True, check=False)
    return (ran.stdout + ran.stderr).strip()


async def reject_later() -> None:
    await asyncio.sleep(0)
    raise DeadLetter("it was awaited")


def pages(*, is_torn: bool) -> Iterator[object]:
    """Yields one dictionary again and again, and more of it than one request holds."""
    page: dict[str, object] = {"text": "x" * 1000}
    for number in range(300):
        page["number"] = number
        yield page
    if is_torn:
        raise ValueError("page 300 is torn")


def await_cancel(job: Job) -> None:
    if job.payload != "die-on-cancel":
        signal.signal(signal.SIGTERM, lambda *_: None)
    job.progress(1, 2, "bad \udc80 name")
    while job.payload != "finish-on-cancel" or not job.is_cancelled():
        time.sleep(0.02)
    job.add_cost(2)


def handle(job: Job) -> object:
    note("runs", f"{job.payload} {job.attempt} {job.is_last_attempt}".lower())
    match job.payload:
        case "raise":
            raise ValueError("bad \udc80 page")
        case "retry":
            raise JobError("busy", wait=0.001)
        case "reject":
            raise DeadLetter("no such page")
        case "snooze" if is_first_time("snoozed"):
            raise Snooze(wait=0.001)
        case "outage" if is_first_time("was-down"):
            raise Unavailable("the model is down")
        case "follow-up":
            note("ids", job.publish("drill.next", {"text": "é\u2028\n"}, key="k", delay=0.001))
        case "oversized":
            job.save_checkpoint("x" * 70_000)
        case "crash":
            print("out of memory", file=sys.stderr, flush=True)
            os._exit(3)
        case "async":
            return reject_later()
        case "generator":
            return (page for page in range(2))
        case "fork":
            if child := os.fork():
                os.waitpid(child, 0)
                raise DeadLetter("the parent failed")
        case "hang":
            time.sleep(600)
        case "until-stop":
            while not job.is_stopping():
                time.sleep(0.02)
            raise Snooze
        case "hold":
            note("tokens", job.run)
            time.sleep(600)
        case "die-on-cancel" | "finish-on-cancel" | "ignore-cancel":
            await_cancel(job)
        case "join" | "broken-join":
            job.fan_out("drill.next", pages(is_torn=job.payload != "join"), then="drill.next")
        case "miscounted-join":
            _request("add_children", run=job.run, queue="drill.next", children=[{"payload": 1}])
            _request("join", run=job.run, queue="drill.next", count=1)
        case "borrow":
            other_slot = Path("tokens").read_text().strip()
            for token in [earlier_jobs[-1].run, other_slot, "", job.run]:
                note("answers", publish_as(token))
    earlier_jobs.append(job)
    return None


note("starts", os.getpid())
time.sleep(float(sys.argv[1]) if sys.argv[1:] else 0)
serve(handle)
note("exits", os.getpid())
