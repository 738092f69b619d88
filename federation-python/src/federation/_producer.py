"""The `fedctl` process through which a client reaches the servers."""

import asyncio
import itertools
import json
import os
import socket
import subprocess
import threading
import weakref
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from . import _errors
from ._fedctl import expect_version, find_fedctl
from ._values import Json, Seconds, json_object, milliseconds

T = TypeVar("T")

_ERRORS = {
    "config": _errors.ConfigError,
    "invalid_input": _errors.InvalidInput,
    "not_found": _errors.NotFound,
    "conflict": _errors.Conflict,
    "unavailable": _errors.ServerUnavailable,
    "unconfirmed": _errors.Unconfirmed,
}


@dataclass
class Request(Generic[T]):
    kind: str
    fields: Json
    read: Callable[[Any], T]
    timeout: Seconds | None = None

    def line(self, number: int) -> bytes:
        request = json_object(**{self.kind: self.fields})
        return f"{json_object(id=number, request=request)}\n".encode()


def _error_of(answer: dict[str, Any]) -> _errors.FederationError:
    error = answer["error"]
    return _ERRORS.get(error["kind"], _errors.FederationError)(error["message"])


def _ended() -> _errors.Unconfirmed:
    return _errors.Unconfirmed("the client's fedctl ended before it answered")


class _Process:
    """It ends when its socket closes, and so with the process that started it."""

    def __init__(self, variables: dict[str, str]) -> None:
        command = [find_fedctl(), "client"]
        self.socket, theirs = socket.socketpair()
        self.socket.settimeout(None)
        with theirs:
            # In a session of its own, it outlasts the Ctrl-C that begins a graceful stop.
            self._child = subprocess.Popen(
                command,
                stdin=theirs.fileno(),
                stdout=theirs.fileno(),
                env=os.environ | variables,
                start_new_session=True,
            )
        self.answers = self._read()
        try:
            expect_version(next(self.answers, {}).get("version"))
        except _errors.ConfigError:
            self.answers.close()
            raise

    def _read(self) -> Generator[dict[str, Any], None, None]:
        try:
            with suppress(OSError), self.socket.makefile("rb") as lines:
                yield from (json.loads(line) for line in lines if line.endswith(b"\n"))
        finally:
            self.socket.close()
            self._child.kill()
            self._child.wait()


class _Session:
    """A process, and the requests that it has yet to answer."""

    def __init__(self, variables: dict[str, str]) -> None:
        self.process, self.pid, self.is_open = _Process(variables), os.getpid(), True
        self.pending: dict[int, Future[Any]] = {}
        self._writing = threading.Lock()
        threading.Thread(target=self._listen, name="federation-client", daemon=True).start()

    def send(self, line: bytes) -> None:
        # A failure also ends the listener, which tells the callers.
        with self._writing, suppress(OSError):
            self.process.socket.sendall(line)

    def close(self) -> None:
        self.is_open = False
        if self.pid == os.getpid():
            with suppress(OSError):
                self.process.socket.shutdown(socket.SHUT_RDWR)

    def _listen(self) -> None:
        try:
            for answer in self.process.answers:
                if future := self.pending.pop(answer["id"], None):
                    if "error" in answer:
                        future.set_exception(_error_of(answer))
                    else:
                        future.set_result(answer["value"])
        finally:
            self.is_open = False
            for number in list(self.pending):
                self.fail(number)

    def fail(self, number: int) -> None:
        if future := self.pending.pop(number, None):
            future.set_exception(_ended())


class Producer:
    """Starts its process on first use, and again after a fork or that process's end."""

    def __init__(self, variables: dict[str, str]) -> None:
        self._variables, self._numbers = variables, itertools.count(1)
        self._session: _Session | None = None
        self._starting = threading.Lock()
        _PRODUCERS.add(self)

    def close(self) -> None:
        if self._session:
            self._session.close()

    def forget_parent(self) -> None:
        """After a fork the process is the parent's, and so is any thread that held the lock."""
        if self._session and (descriptor := self._session.process.socket.detach()) >= 0:
            os.close(descriptor)
            # Its reader is in the middle of a read, so it must never be finalised here.
            _INHERITED.append(self._session)
        self._session, self._starting = None, threading.Lock()

    def _begin(self, request: Request[Any]) -> tuple[Future[Any], Callable[[], None]]:
        """Returns the answer, and a function that gives it up."""
        number = next(self._numbers)
        line = request.line(number)
        with self._starting:
            if not (self._session and self._session.is_open):
                self._session = _Session(self._variables)
                weakref.finalize(self, self._session.close)
            session = self._session
        future = session.pending[number] = Future()
        future.set_running_or_notify_cancel()
        session.send(line)
        if not session.is_open:
            session.fail(number)

        def give_up() -> None:
            if session.pending.pop(number, None):
                session.send(b'{"id":%d}\n' % number)

        return future, give_up

    def ask(self, request: Request[T]) -> T:
        future, give_up = self._begin(request)
        try:
            return request.read(future.result(_seconds(request)))
        except TimeoutError:
            raise _timed_out(request) from None
        finally:
            give_up()

    async def ask_async(self, request: Request[T]) -> T:
        future, give_up = self._begin(request)
        try:
            async with asyncio.timeout(_seconds(request)):
                return request.read(await asyncio.wrap_future(future))
        except TimeoutError:
            raise _timed_out(request) from None
        finally:
            give_up()

    def listing(self, request: Request[T]) -> Iterator[T]:
        """It has a process of its own, so that a slow reader holds up only that."""
        process = _Process(self._variables)
        try:
            process.socket.sendall(request.line(0))
            for answer in process.answers:
                if "error" in answer:
                    raise _error_of(answer)
                if "item" not in answer:
                    return
                yield request.read(answer["item"])
            raise _ended()
        finally:
            process.answers.close()


def _seconds(request: Request[Any]) -> float | None:
    limit = milliseconds(request.timeout)
    return None if limit is None else min(limit / 1000, threading.TIMEOUT_MAX)


def _timed_out(request: Request[Any]) -> TimeoutError:
    return TimeoutError(f"it has not ended within {_seconds(request):g} s, and goes on")


def _forget_parents() -> None:
    for producer in _PRODUCERS:
        producer.forget_parent()


_PRODUCERS: weakref.WeakSet[Producer] = weakref.WeakSet()
_INHERITED: list[_Session] = []
os.register_at_fork(after_in_child=_forget_parents)
