"""Gives each line from the worker to the handler or the run that it is for."""

import asyncio
import contextvars
import socket
from collections.abc import Coroutine
from typing import Any

from ._handler import Handler
from ._link import Link, Message
from ._micro_batch import make_call
from ._run import Run
from ._watchdog import Watchdog


class Dispatcher:
    def __init__(self, handlers: dict[str, Handler], watchdog: Watchdog | None) -> None:
        """Only a harness has no watchdog."""
        self.link = Link(self._take)
        # The lines that are about no job, by their kind.
        self.notices: dict[str, Message] = {}
        self._handlers, self._watchdog = handlers, watchdog
        # Each job starts with the context variables that the start hooks have set.
        self._context = contextvars.copy_context()
        self._runs: dict[int, Run] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    async def connect(self, connection: socket.socket, **more: object) -> None:
        await self.link.loop.create_unix_connection(lambda: self.link, sock=connection)
        self.link.send(handlers=[it.settings for it in self._handlers.values()], **more)

    def _take(self, notice: Message) -> None:
        match notice["is"]:
            case "job":
                self._begin(Run(self.link, notice, is_trial=self._watchdog is None))
            case "interrupt" if run := self._runs.get(notice["job"]):
                run.interrupt()
            case "call":
                self._spawn(make_call(self.link, notice))
            case "stopping":
                self.link.is_stopping = True
            case kind:
                self.notices[kind] = notice
                if kind in ("exit", "report"):
                    self.link.closed.set()

    def _begin(self, run: Run) -> None:
        queue = run.facts["queue"]
        if queue not in self._handlers:
            cause = f"the app has started again, and now has no handler for {queue}"
            return run.tell("finish", verdict="unavailable", cause=cause)
        self._runs[run.number] = run
        task = self._spawn(self._handlers[queue].work(run))
        task.add_done_callback(lambda _: self._runs.pop(run.number))
        if self._watchdog:
            self._watchdog.note(task, run.number)

    def _spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = self.link.loop.create_task(work, context=self._context.copy())
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task
