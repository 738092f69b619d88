"""`App`: the handlers of one process."""

import asyncio
import functools
import inspect
import os
import signal
import socket
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any, TypeVar

from ._dispatch import Dispatcher
from ._errors import ConfigError
from ._fedctl import expect_version
from ._handler import Handler
from ._link import Link
from ._logs import keeping_job_logs
from ._threads import ContextPool
from ._values import Seconds, milliseconds
from ._watchdog import Watchdog

F = TypeVar("F", bound=Callable[..., Any])


class App:
    """The handlers of one process, which `fedctl work --app -- python FILE` runs."""

    def __init__(self) -> None:
        self._handlers: dict[str, Handler] = {}
        self._start_hooks: list[Callable[[], object]] = []
        self._stop_hooks: list[Callable[[], object]] = []

    def handler(
        self,
        queue: str,
        *,
        slots: int | None = None,
        max_attempts: int | None = None,
        backoff: Seconds | None = None,
        timeout: Seconds | None = None,
    ) -> Callable[[F], F]:
        """Makes a plain or an async function the handler of `queue`.

        It takes the job, and returns the job's result. The payload is checked against the
        annotation of a second parameter, or against `Page` in `job: Job[Page]`. What is left out
        here comes from the flags of `fedctl work`: 1 slot, 5 attempts, 5 s and 1 h by default.
        """
        if not isinstance(queue, str):
            raise TypeError('a handler needs its queue: write @app.handler("docs.read")')
        for name, count in (("slots", slots), ("max_attempts", max_attempts)):
            if count is not None and (type(count) is not int or not 0 < count < 2**31):
                raise ValueError(f"{name} is a whole number above 0, and not {count!r}")
        settings: dict[str, object] = {
            "queue": queue,
            "slots": slots,
            "max_attempts": max_attempts,
            "backoff_ms": milliseconds(backoff),
            "timeout_ms": milliseconds(timeout),
        }

        def register(function: F) -> F:
            if queue in self._handlers:
                raise ValueError(f"{queue} has a handler already")
            self._handlers[queue] = Handler(function, settings)
            return function

        return register

    def on_start(self, hook: F) -> F:
        """Runs a plain or an async function before the first job, as to load a model."""
        self._start_hooks.append(hook)
        return hook

    def on_stop(self, hook: F) -> F:
        """Runs a function after the last job. The hooks run in reverse order, and have 10 s."""
        self._stop_hooks.insert(0, hook)
        return hook

    def serve(self) -> None:
        """Runs jobs until the worker stops. It returns at once in a child of `multiprocessing`."""
        if getattr(sys.modules.get("__mp_main__"), "__name__", None) == "__mp_main__":
            return
        path = os.environ.pop("FED_APP_SOCKET", None)
        if not path:
            raise ConfigError(
                f"an app needs its worker: run `fedctl work --app -- python {sys.argv[0]}`"
            )
        expect_version(os.environ.get("FED_VERSION"))
        _leave_stopping_to_worker()
        if hasattr(sys.stdout, "reconfigure"):
            sys.stdout.reconfigure(line_buffering=True)
        with asyncio.Runner() as runner:
            loop = runner.get_loop()
            loop.set_default_executor(ContextPool())
            serving = loop.create_task(self._serve(path))
            while not serving.done():
                # A task's `sys.exit` leaves the loop, and should fail only that task's job.
                with suppress(SystemExit):
                    loop.run_until_complete(serving)
            serving.result()

    async def _serve(self, path: str) -> None:
        async with self._running():
            with keeping_job_logs():
                watchdog, Link.is_in_use = Watchdog(), True
                dispatcher = Dispatcher(self._handlers, watchdog)
                await dispatcher.connect(_connected(path))
                watchdog.start(_connected(path))
                await dispatcher.link.closed.wait()

    @asynccontextmanager
    async def _running(self) -> AsyncIterator[None]:
        for handler in self._handlers.values():
            handler.prepare()
        await _run_hooks(self._start_hooks)
        try:
            yield
        finally:
            await _run_hooks(self._stop_hooks)


async def _run_hooks(hooks: list[Callable[[], object]]) -> None:
    for hook in hooks:
        if inspect.isawaitable(ended := hook()):
            await ended


def _connected(path: str) -> socket.socket:
    connection = socket.socket(socket.AF_UNIX)
    connection.settimeout(None)
    connection.connect(path)
    return connection


def _leave_stopping_to_worker() -> None:
    """A supervisor may signal all of a service, and the jobs in hand must still finish."""
    for number in (signal.SIGTERM, signal.SIGINT):
        before = signal.signal(number, lambda *_: None)
        # `multiprocessing` ends its forked children with SIGTERM.
        os.register_at_fork(after_in_child=functools.partial(signal.signal, number, before))
