"""Runs an app's pipeline with no server, for tests."""

import asyncio
import socket
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ._app import App
from ._decoding import decoder
from ._dispatch import Dispatcher
from ._errors import InvalidInput
from ._fedctl import expect_version, find_fedctl
from ._records import JobState
from ._values import to_json

__all__ = ["Harness", "Report", "ReportedJob"]


@dataclass(frozen=True)
class ReportedJob:
    """One job of a pipeline. `calls` names the steps that it called and did not reuse."""

    id: str
    queue: str
    state: JobState
    payload: Any
    result: Any
    error: str | None
    runs: int
    calls: list[str]


@dataclass(frozen=True)
class Report:
    """What became of a job and all its descendants, in the order they were made."""

    jobs: list[ReportedJob]
    cost: float

    @property
    def is_done(self) -> bool:
        """Whether every job is done. One whose queue has no handler stays pending."""
        return all(job.state == "done" for job in self.jobs)

    def on(self, queue: str) -> list[ReportedJob]:
        """The jobs of one queue."""
        return [job for job in self.jobs if job.queue == queue]


class Harness:
    """Runs jobs through the worker's own executor, one at a time, with the app's hooks.

    Retries, delays, sleeps and limits take no time. A job that waits for one of `signals` gets its
    value, and any other wait times out. For each name in `fail_after`, one run fails just after a
    call of that step is stored, so that a test sees the job resume.
    """

    def __init__(
        self,
        app: App,
        *,
        signals: Mapping[str, object] | None = None,
        fail_after: Sequence[str] = (),
    ) -> None:
        self._app, self._signals = app, to_json(signals or {}, "a signal")
        self._fail_after = [fail_after] if isinstance(fail_after, str) else list(fail_after)

    def run(self, queue: str, payload: object) -> Report:
        """Runs one job, and all that descends from it."""
        return asyncio.run(self.run_async(queue, payload))

    async def run_async(self, queue: str, payload: object) -> Report:
        """As `run`, in an async test."""
        trial = {"queue": queue, "payload": to_json(payload, "the payload")}
        command = [find_fedctl(), "harness"]
        async with self._app._running():
            ours, theirs = socket.socketpair()
            with theirs:
                stream = theirs.fileno()
                worker = await asyncio.create_subprocess_exec(
                    *command, stdin=stream, stdout=stream, stderr=asyncio.subprocess.PIPE
                )
            dispatcher = Dispatcher(self._app._handlers, None)
            try:
                await dispatcher.connect(
                    ours, **trial, signals=self._signals, fail_after=self._fail_after
                )
                await dispatcher.link.closed.wait()
            finally:
                # The worker ends with its input.
                dispatcher.link.close()
                _, complaint = await worker.communicate()
        expect_version(dispatcher.notices.get("version", {}).get("version"))
        if "report" not in dispatcher.notices:
            raise InvalidInput(complaint.decode(errors="replace").removeprefix("error: ").strip())
        report: Report = decoder(Report)(dispatcher.notices["report"])
        return report
