"""Makes a Python function the handler of `fedctl work QUEUE --persistent`.

Copy this file beside your program. It needs Python 3.10 and its standard library.
"""

import asyncio
import inspect
import json
import os
import socket
import sys
import traceback
from collections.abc import Callable
from contextlib import closing
from typing import Any

# The worker shortens a cause further, after it has masked the passwords.
_MAX_CAUSE_LENGTH = 100_000


class JobError(Exception):
    """Spends an attempt, as any exception does. `wait` replaces the backoff, in seconds."""

    verdict = "retry"

    def __init__(self, cause: str = "", *, wait: float | None = None) -> None:
        super().__init__(cause)
        self.wait_ms = None if wait is None else _milliseconds(wait)


class Snooze(JobError):
    """Runs the job again after `wait`, or at once without it, with no attempt spent."""

    verdict = "snooze"


class Unavailable(JobError):
    """A dependency is down. The job goes back, and the worker holds for at least `wait`."""

    verdict = "unavailable"


class DeadLetter(JobError):
    """No retry can help, so the job goes to the dead-letter queue."""

    verdict = "dead_letter"


class Job:
    """The job in hand. Any thread may use it until the handler returns."""

    def __init__(self, facts: dict[str, Any]) -> None:
        self.envelope: dict[str, Any] = facts["envelope"]
        self.id: str = self.envelope["id"]
        self.payload: Any = self.envelope["payload"]
        self.attempt: int = facts["attempt"]
        self.is_last_attempt: bool = facts["is_last_attempt"]
        self.keeps_checkpoints: bool = facts["keeps_checkpoints"]
        # A child process needs this token as FED_RUN to call `fedctl emit`.
        self.run: str = facts["run"]

    def publish(
        self, queue: str, payload: object, *, key: str | None = None, delay: float = 0
    ) -> str:
        """Publishes a follow-up in this job's batch and trace, and returns its id."""
        fields = {"queue": queue, "payload": payload, "key": key, "delay_ms": _milliseconds(delay)}
        return str(_request("publish", run=self.run, **fields)["id"])

    def load_checkpoint(self) -> Any:
        """Returns what an earlier run of this job saved, or None."""
        return _request("load_checkpoint", run=self.run)["checkpoint"]

    def save_checkpoint(self, checkpoint: object) -> None:
        """Saves the job's place, as at most 64 KiB of JSON."""
        _request("save_checkpoint", run=self.run, checkpoint=checkpoint)

    def is_stopping(self) -> bool:
        """Whether the worker was asked to stop."""
        return bool(_request("status", run=self.run)["stopping"])


def serve(handler: Callable[[Job], object]) -> None:
    """Calls `handler`, which may be async, for job after job. Returns when the worker stops."""
    pid = os.getpid()
    # One loop serves all jobs, because async clients are bound to theirs.
    with closing(asyncio.new_event_loop()) as loop:
        while facts := _request("next")["job"]:
            job = Job(facts)
            verdict = _run(handler, job, loop)
            sys.stdout.flush()
            if os.getpid() != pid:
                # A forked child has left the handler. The verdict is its parent's to give.
                os._exit(0 if verdict["verdict"] == "done" else 1)
            _request("finish", run=job.run, **verdict)


def this_job() -> Job:
    """The job of a program that runs without `--persistent`, whose exit status is its verdict."""
    return Job(_request("job")["job"])


def _run(
    handler: Callable[[Job], object], job: Job, loop: asyncio.AbstractEventLoop
) -> dict[str, object]:
    try:
        result = handler(job)
        if inspect.isawaitable(result):
            result = loop.run_until_complete(result)
        if inspect.isgenerator(result) or inspect.isasyncgen(result):
            raise JobError("the handler is a generator, so its body never ran")
    except JobError as error:
        failure = error
    except Exception as error:  # noqa: BLE001 - Any exception fails the job, not the program.
        traceback.print_exc()
        failure = JobError(f"{type(error).__name__}: {error}")
    else:
        return {"verdict": "done"}
    cause = str(failure)[:_MAX_CAUSE_LENGTH].encode(errors="replace").decode()
    return {"verdict": failure.verdict, "cause": cause, "wait_ms": failure.wait_ms}


def _milliseconds(seconds: float) -> int:
    return max(0, round(seconds * 1000))


def _request(op: str, **fields: object) -> dict[str, Any]:
    path = os.environ.get("FED_SOCKET")
    if not path:
        raise RuntimeError("FED_SOCKET is not set: run this program with `fedctl work`")
    line = json.dumps({"v": 1, "op": op, **fields}, ensure_ascii=False, allow_nan=False)
    # Each request has its own connection, so threads and forked children need no lock.
    with socket.socket(socket.AF_UNIX) as connection:
        # A request may wait through an outage, whatever the program's default timeout is.
        connection.settimeout(None)
        connection.connect(path)
        connection.sendall(line.encode(errors="backslashreplace") + b"\n")
        with connection.makefile("rb") as replies:
            reply: dict[str, Any] = json.loads(replies.readline())
    if error := reply.get("error"):
        kinds = {"unavailable": Unavailable, "dead_letter": DeadLetter}
        raise kinds.get(error["code"], JobError)(error["message"])
    return reply
