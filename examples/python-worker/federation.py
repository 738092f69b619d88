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
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Any, Literal

# The worker shortens a cause or a note further, after it has masked the passwords.
_MAX_TEXT_LENGTH = 100_000
# A join's children are sent in requests of about this many characters.
_CHILDREN_LENGTH = 100_000

Priority = Literal["normal", "high"]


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


@dataclass(frozen=True)
class Child:
    """A job that a last step has waited for. `error` is its cause, if it is dead."""

    id: str
    queue: str
    state: Literal["done", "dead", "cancelled"]
    payload: Any
    result: Any
    error: str | None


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
        self,
        queue: str,
        payload: object,
        *,
        key: str | None = None,
        delay: float = 0,
        priority: Priority | None = None,
        keep_first: bool = False,
    ) -> str:
        """Publishes a follow-up in this job's batch and trace, and returns its id.

        If `key` already names a job with another payload, this job fails, unless `keep_first`.
        """
        fields = {"queue": queue, "payload": payload, "key": key, "delay_ms": _milliseconds(delay)}
        if priority:
            fields["priority"] = priority
        if keep_first:
            fields["keep_first"] = True
        return str(_request("publish", run=self.run, **fields)["id"])

    def fan_out(
        self,
        queue: str,
        payloads: Iterable[object],
        *,
        then: str,
        payload: object = None,
        key: str | None = None,
        despite_failures: bool = False,
    ) -> str:
        """Makes a join: a child on `queue` for each payload, and a last step on `then`.

        The last step gets `payload`, or else this job's. `key` tells this join from the job's
        others. If `payloads` raises, nothing is recorded. Returns the last step's id.
        """
        if isinstance(payloads, str | bytes | dict):
            raise TypeError("payloads is one value: give a list of payloads")
        count = 0
        with _connection() as request:
            for children in _chunks({"payload": child} for child in payloads):
                request("add_children", run=self.run, queue=queue, children=children)
                count += len(children)
            fields = {"payload": payload, "key": key, "despite_failures": despite_failures}
            return str(request("join", run=self.run, queue=then, count=count, **fields)["id"])

    def children(self) -> Iterator[Child]:
        """In a last step, its children in the order they were given."""
        return self._listing("children")

    def results(self) -> list[Any]:
        """In a last step, the results of its children that are done, in order."""
        return [child.result for child in self.children() if child.state == "done"]

    def failures(self) -> list[Child]:
        """In a last step, the children and their descendants that are dead or cancelled."""
        return list(self._listing("failures"))

    def _listing(self, op: str) -> Iterator[Child]:
        count = 0
        with _connection() as request:
            while page := request(op, run=self.run, **{"from": count})["children"]:
                count += len(page)
                # A newer worker may send more fields than `Child` has.
                yield from (Child(*(it[name] for name in Child.__annotations__)) for it in page)

    def progress(self, done: int, total: int, note: str | None = None) -> None:
        """Says how far the job has come."""
        _request("progress", run=self.run, done=done, total=total, note=note and _valid(note))

    def set_result(self, result: object) -> None:
        """Sets the job's result, as at most 1 MiB of JSON. It is stored if this run succeeds."""
        _request("set_result", run=self.run, result=result)

    def add_cost(self, amount: float) -> None:
        """Adds to what the job has cost. Failed runs count too."""
        _request("add_cost", run=self.run, amount=float(amount))

    def load_checkpoint(self) -> Any:
        """Returns what an earlier run of this job saved, or None."""
        return _request("load_checkpoint", run=self.run)["checkpoint"]

    def save_checkpoint(self, checkpoint: object) -> None:
        """Saves the job's place, as at most 64 KiB of JSON."""
        _request("save_checkpoint", run=self.run, checkpoint=checkpoint)

    def is_stopping(self) -> bool:
        """Whether the worker was asked to stop."""
        return bool(_request("status", run=self.run)["stopping"])

    def is_cancelled(self) -> bool:
        """Whether the job was cancelled. Only a program that catches SIGTERM lives to see it."""
        return bool(_request("status", run=self.run)["cancelled"])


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
    cause = _valid(str(failure))
    return {"verdict": failure.verdict, "cause": cause, "wait_ms": failure.wait_ms}


def _valid(text: str) -> str:
    """Shortens the text, and replaces any half of a surrogate pair, as in a file's name."""
    return text[:_MAX_TEXT_LENGTH].encode(errors="replace").decode()


def _chunks(children: Iterable[object]) -> Iterator[list[object]]:
    chunk: list[object] = []
    length = 0
    for child in children:
        # The copy keeps a payload as it is now, though a generator may reuse its dictionary.
        text = json.dumps(child, allow_nan=False)
        chunk.append(json.loads(text))
        length += len(text)
        if length >= _CHILDREN_LENGTH:
            yield chunk
            chunk, length = [], 0
    if chunk:
        yield chunk


def _milliseconds(seconds: float) -> int:
    return max(0, round(seconds * 1000))


def _request(op: str, **fields: object) -> dict[str, Any]:
    # Each request has its own connection, so threads and forked children need no lock.
    with _connection() as request:
        return request(op, **fields)


@contextmanager
def _connection() -> Iterator[Callable[..., dict[str, Any]]]:
    """Gives a function that sends a request and returns its reply."""
    path = os.environ.get("FED_SOCKET")
    if not path:
        raise RuntimeError("FED_SOCKET is not set: run this program with `fedctl work`")

    def request(op: str, **fields: object) -> dict[str, Any]:
        line = json.dumps({"v": 1, "op": op, **fields}, ensure_ascii=False, allow_nan=False)
        connection.sendall(line.encode(errors="backslashreplace") + b"\n")
        reply: dict[str, Any] = json.loads(replies.readline())
        if error := reply.get("error"):
            kinds = {"unavailable": Unavailable, "dead_letter": DeadLetter}
            raise kinds.get(error["code"], JobError)(error["message"])
        return reply

    with socket.socket(socket.AF_UNIX) as connection, connection.makefile("rb") as replies:
        # A request may wait through an outage, whatever the program's default timeout is.
        connection.settimeout(None)
        connection.connect(path)
        yield request
