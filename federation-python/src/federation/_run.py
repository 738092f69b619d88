"""One run of a job: what it has asked of the worker, and how it ends."""

import asyncio
import concurrent.futures
import inspect
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from queue import SimpleQueue
from typing import Any, Generic, TypeVar

from ._errors import DeadLetter, Interrupted
from ._link import Link, Message

T = TypeVar("T")
Ask = Callable[..., Awaitable[Message]]

current_run: ContextVar["Run | None"] = ContextVar("current_run", default=None)
# The idempotency key of the step whose call the code is in.
enclosing_key: ContextVar[str | None] = ContextVar("enclosing_key", default=None)


@dataclass(eq=False)
class Operation(Generic[T]):
    """Something that a job asks for, which has yet to begin."""

    name: str
    perform: Callable[[], Coroutine[Any, Any, T]]
    # A call that is being paid for goes on when its caller is cancelled, so that it is stored.
    is_paying: bool = False
    is_abandoned: bool = False


class Run:
    def __init__(self, link: Link, facts: Message, *, is_trial: bool) -> None:
        self.link, self.facts, self.is_trial = link, facts, is_trial
        self.number: int = facts["job"]
        self.id = ""
        self.is_cancelled = False
        self.steps_without_input: set[str] = set()
        self._handling: asyncio.Task[Any] | None = None
        self._open: dict[asyncio.Task[Any], Operation[Any]] = {}
        self._unawaited: dict[Operation[Any], Coroutine[Any, Any, Any]] = {}
        self._suspension: Interrupted | None = None
        self._has_failed = self._has_ended = False

    def tell(self, op: str, **fields: object) -> None:
        self.link.send(op=op, job=self.number, inside=enclosing_key.get(), **fields)

    @contextmanager
    def channel(self) -> Iterator[Ask]:
        """Gives a function for requests that belong together, such as those of one step."""
        channel, inside = next(self.link.numbers), enclosing_key.get()

        async def ask(op: str, number: int | None = None, **fields: object) -> Message:
            route = {"op": op, "job": self.number, "channel": channel, "inside": inside}
            try:
                return await self.link.ask(number or next(self.link.numbers), **route, **fields)
            except Interrupted as suspension:
                self._suspension = suspension
                raise

        try:
            yield ask
        finally:
            self.tell("close", channel=channel)

    def request(self, op: str, read: Callable[[Message], T], **fields: object) -> Operation[T]:
        async def perform() -> T:
            with self.channel() as ask:
                return read(await ask(op, **fields))

        return Operation(op, perform)

    def awaitable(self, operation: Operation[T]) -> Coroutine[Any, Any, T]:
        coroutine = self._unawaited[operation] = self._perform(operation)
        return coroutine

    def block(
        self, operation: Operation[T], inbox: SimpleQueue[Callable[[], None] | None] | None = None
    ) -> T:
        """Waits for the operation, and meanwhile runs what it puts in `inbox`."""
        if self.link.is_on_loop() or self.link.is_in_fork():
            raise RuntimeError(
                f"{operation.name} of a plain handler's job blocks, so neither async code nor a "
                "forked process can call it"
            )
        ended = asyncio.run_coroutine_threadsafe(self._perform(operation), self.link.loop)
        if inbox is not None:
            ended.add_done_callback(lambda _: inbox.put(None))
            while work := inbox.get():
                work()
        try:
            return ended.result()
        except concurrent.futures.CancelledError:
            raise Interrupted("the job was cancelled, or has timed out") from None

    async def _perform(self, operation: Operation[T]) -> T:
        self._unawaited.pop(operation, None)
        if self.is_cancelled or self._has_failed and enclosing_key.get() is None:
            raise Interrupted("the run is over")
        if self._has_ended:
            raise RuntimeError(f"{operation.name} came after the handler of job {self.id} returned")
        task = asyncio.create_task(operation.perform())
        self._open[task] = operation
        task.add_done_callback(self._forget)
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError:
            operation.is_abandoned = True
            if not operation.is_paying:
                task.cancel()
            raise
        return task.result()

    def _forget(self, task: asyncio.Task[Any]) -> None:
        del self._open[task]
        if not task.cancelled():
            # This keeps asyncio from logging the error of an abandoned call.
            task.exception()

    def interrupt(self) -> None:
        if not self.is_cancelled:
            self.is_cancelled = True
            for task in filter(None, [self._handling, *self._open]):
                task.cancel()

    async def handle(self, handling: Callable[[], Awaitable[None]]) -> BaseException | None:
        """Runs the handler, waits for what it has left open, and returns its failure."""
        self._handling, failure = asyncio.current_task(), None
        try:
            if self.is_cancelled:
                raise Interrupted("the job was cancelled")
            await handling()
        except BaseException as error:
            failure = error
        self._handling, self._has_failed = None, failure is not None
        if self._unawaited:
            # A task that the handler has just made has yet to start.
            await asyncio.sleep(0)
        late = await self._drain()
        self._has_ended = True
        return failure or self._suspension or late or self._forgotten()

    async def _drain(self) -> BaseException | None:
        failure = None
        while self._open:
            left = dict(self._open)
            is_paying = any(operation.is_paying for operation in left.values())
            for task, operation in left.items():
                # A step that waits may be inside one that pays.
                if not is_paying if self._has_failed else operation.is_abandoned:
                    task.cancel()
            ended, _ = await asyncio.wait(left, return_when=asyncio.FIRST_COMPLETED)
            for task in ended:
                if not task.cancelled() and not left[task].is_abandoned:
                    failure = failure or task.exception()
            # Its caller may go on to ask for more.
            await asyncio.sleep(0)
        return failure

    def _forgotten(self) -> DeadLetter | None:
        for operation, coroutine in self._unawaited.items():
            if inspect.getcoroutinestate(coroutine) == inspect.CORO_CREATED:
                coroutine.close()
                return DeadLetter(f"the handler never awaited its {operation.name}")
        return None
