"""An app's connection to its worker. fedctl's module `programs::app` has the lines."""

import asyncio
import itertools
import json
import os
import threading
from collections.abc import Callable
from typing import Any, cast

from ._errors import DeadLetter, Interrupted, JobError, Unavailable
from ._values import json_object

Message = dict[str, Any]

_MAX_LINE_BYTES = 9 << 20
_REFUSALS: dict[str, type[BaseException]] = {
    "dead_letter": DeadLetter,
    "unavailable": Unavailable,
    "snooze": Interrupted,
    "no_job": Interrupted,
}


class Link(asyncio.Protocol):
    # Set once this process serves a worker.
    is_in_use = False

    def __init__(self, on_notice: Callable[[Message], None]) -> None:
        self.loop = asyncio.get_running_loop()
        self.closed = asyncio.Event()
        self.is_stopping = False
        self.numbers = itertools.count(1)
        self._on_notice = on_notice
        self._process, self._thread = os.getpid(), threading.get_ident()
        self._replies: dict[int, asyncio.Future[Message]] = {}
        self._unread: list[bytes] = []
        self._unwritten: list[bytes] = []
        self._lock = threading.Lock()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def connection_lost(self, error: Exception | None) -> None:
        self.closed.set()

    def close(self) -> None:
        self._transport.close()

    def data_received(self, data: bytes) -> None:
        self._unread.append(data)
        if b"\n" not in data:
            return
        *lines, rest = b"".join(self._unread).split(b"\n")
        self._unread = [rest]
        for line in lines:
            if line.startswith(b'{"is":"job"'):
                head, _, envelope = line.partition(b"\t")
                self._on_notice({**json.loads(head), "envelope": envelope})
            elif (message := json.loads(line))["is"] != "reply":
                self._on_notice(message)
            elif (reply := self._replies.get(message["id"])) and not reply.done():
                reply.set_result(message["reply"])

    def is_on_loop(self) -> bool:
        return threading.get_ident() == self._thread

    def is_in_fork(self) -> bool:
        return os.getpid() != self._process

    def send(self, **fields: object) -> None:
        """Any thread may call it. The lines of one turn of the loop share a write."""
        if self.is_in_fork():
            raise DeadLetter("a forked process cannot act for its parent's job: let the parent")
        line = f"{json_object(**fields)}\n".encode()
        if len(line) > _MAX_LINE_BYTES:
            raise DeadLetter(
                f"{fields.get('op')} is {len(line)} bytes, over the limit of 9 MiB: "
                "store the data elsewhere, and give its address"
            )
        with self._lock:
            self._unwritten.append(line)
            is_first = len(self._unwritten) == 1
        if is_first and not self.closed.is_set():
            (self.loop.call_soon if self.is_on_loop() else self.loop.call_soon_threadsafe)(
                self._write
            )

    def _write(self) -> None:
        with self._lock:
            lines, self._unwritten = self._unwritten, []
        if not self._transport.is_closing():
            self._transport.write(b"".join(lines))

    async def ask(self, number: int, /, **fields: object) -> Message:
        self.send(id=number, **fields)
        self._replies[number] = self.loop.create_future()
        try:
            reply = await self._replies[number]
        finally:
            del self._replies[number]
        if error := reply.get("error"):
            raise _REFUSALS.get(error["code"], JobError)(error["message"])
        return reply
