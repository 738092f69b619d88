"""A thread that tells the worker whether the event loop runs, and which job blocks it."""

import asyncio
import json
import socket
import sys
import threading
import time
import traceback
from contextlib import suppress
from typing import Any
from weakref import WeakKeyDictionary

from ._run import current_run

_PULSE = 0.25
_BLOCKED_AFTER = 0.5


class Watchdog:
    def __init__(self) -> None:
        """Must be made on the loop, before any job's task."""
        self._loop, self._thread = asyncio.get_running_loop(), threading.get_ident()
        self._jobs: WeakKeyDictionary[asyncio.Future[Any], int] = WeakKeyDictionary()
        self._factory: Any = self._loop.get_task_factory()
        self._loop.set_task_factory(self._make_task)
        self._tick()

    def start(self, pulses: socket.socket) -> None:
        threading.Thread(target=self._watch, args=[pulses], name="watchdog", daemon=True).start()

    def note(self, task: asyncio.Future[Any], job: int) -> None:
        self._jobs[task] = job

    def _make_task(self, loop: Any, coroutine: Any, **options: Any) -> asyncio.Task[Any]:
        if self._factory:
            task: asyncio.Task[Any] = self._factory(loop, coroutine, **options)
        else:
            task = asyncio.Task(coroutine, loop=loop, **options)
        if run := current_run.get():
            self.note(task, run.number)
        return task

    def _tick(self) -> None:
        self._ticked_at = time.monotonic()
        self._loop.call_later(_PULSE / 2, self._tick)

    def _watch(self, pulses: socket.socket) -> None:
        # The worker closes the socket when it has no more use for the process.
        with suppress(OSError):
            while True:
                pulses.sendall(json.dumps(self._pulse()).encode() + b"\n")
                time.sleep(_PULSE)

    def _pulse(self) -> dict[str, object]:
        if time.monotonic() - self._ticked_at < _BLOCKED_AFTER:
            return {"is_blocked": False}
        task, frame = asyncio.current_task(self._loop), sys._current_frames().get(self._thread)
        frames = traceback.extract_stack(frame, limit=4) if frame else []
        stack = ", ".join(f"{it.filename}:{it.lineno} in {it.name}" for it in reversed(frames))
        job = self._jobs.get(task) if task else None
        return {"is_blocked": True, "job": job, "stack": stack.encode(errors="replace").decode()}
