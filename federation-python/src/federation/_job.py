"""What a handler is given: `Job` for a plain function, and `AsyncJob` for an async one."""

import functools
from collections.abc import Awaitable, Callable, Coroutine, Generator
from queue import SimpleQueue
from typing import TYPE_CHECKING, Any, Concatenate, Generic, ParamSpec, TypeVar, overload

from . import _operations as operations
from ._operations import HasRun
from ._run import Operation, Run, enclosing_key
from ._step import StepCall, StepOptions
from ._values import Seconds, sendable, to_json

if TYPE_CHECKING:
    import typing_extensions

    Payload = typing_extensions.TypeVar("Payload", default=Any)
else:
    Payload = TypeVar("Payload")
P = ParamSpec("P")
T = TypeVar("T")


class _Told:
    """What never waits is done at once, and may be awaited all the same."""

    def __await__(self) -> Generator[None, None, None]:
        yield from ()


class _BaseJob(Generic[Payload]):
    def __init__(self, run: Run, envelope: dict[str, Any], payload: Payload) -> None:
        self._run = run
        self.envelope, self.payload = envelope, payload
        self.id: str = envelope["id"]
        self.queue: str = run.facts["queue"]
        self.attempt: int = run.facts["attempt"]
        self.is_last_attempt: bool = run.facts["is_last_attempt"]
        self.is_tracked: bool = run.facts["is_tracked"]
        """Whether the job has a row in the ledger, which keeps its result, cost and log."""
        self.keeps_checkpoints: bool = run.facts["keeps_checkpoints"]
        self.traceparent: str | None = run.facts["traceparent"]
        """The W3C header that puts your own spans under the job's."""

    def progress(self, done: int, total: int, note: str | None = None) -> _Told:
        """Says how far the job has come."""
        self._run.tell("progress", done=int(done), total=int(total), note=note and sendable(note))
        return _Told()

    def add_cost(self, amount: float) -> _Told:
        """Adds to the cost of the step that it is in, or else of the job. Failed runs count too."""
        self._run.tell("add_cost", amount=float(amount), step=enclosing_key.get())
        return _Told()

    def set_result(self, result: object) -> _Told:
        """Sets the job's result, as returning it does."""
        self._run.tell("set_result", result=to_json(result, "the result"))
        return _Told()

    def is_cancelled(self) -> bool:
        """Whether the job was cancelled or has timed out. The handler then has 7 s to return."""
        return self._run.is_cancelled

    def is_stopping(self) -> bool:
        """Whether the worker was asked to stop. A long job may then raise `Snooze`."""
        return self._run.link.is_stopping


def _blocking(
    operation: Callable[Concatenate[HasRun, P], Operation[T]],
) -> Callable[Concatenate[HasRun, P], T]:
    @functools.wraps(operation)
    def method(job: HasRun, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return job._run.block(operation(job, *args, **kwargs))

    return method


def _awaited(
    operation: Callable[Concatenate[HasRun, P], Operation[T]],
) -> Callable[Concatenate[HasRun, P], Coroutine[Any, Any, T]]:
    @functools.wraps(operation)
    def method(job: HasRun, /, *args: P.args, **kwargs: P.kwargs) -> Coroutine[Any, Any, T]:
        return job._run.awaitable(operation(job, *args, **kwargs))

    return method


class Job(_BaseJob[Payload]):
    """The job of a plain handler. Its methods block, and any thread may call them."""

    publish = _blocking(operations.publish)
    fan_out = _blocking(operations.fan_out)
    children = _blocking(operations.children)
    results = _blocking(operations.results)
    failures = _blocking(operations.failures)
    sleep = _blocking(operations.sleep)
    wait_for = _blocking(operations.wait_for)
    load_checkpoint = _blocking(operations.load_checkpoint)
    save_checkpoint = _blocking(operations.save_checkpoint)

    def step(
        self,
        name: str,
        function: Callable[..., Awaitable[T] | T],
        /,
        *args: object,
        limit: str | None = None,
        limit_key: str | None = None,
        units: int | None = None,
        estimate: float | None = None,
        cache_for: Seconds | None = None,
        **kwargs: object,
    ) -> T:
        """Calls `function(*args, **kwargs)` and stores its value, or gives the stored one.

        A step is known by its name and its arguments, so pass all that the value depends on.
        The call waits its turn under `limit`, of which it takes `units`. `estimate` is first
        reserved of the batch's budget. With `cache_for`, any job may reuse the value.
        """
        options = StepOptions(
            limit=limit, limit_key=limit_key, units=units, estimate=estimate, cache_for=cache_for
        )
        # A plain function runs on the caller's thread, which may own a database connection.
        inbox: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        step = StepCall(self._run, name, function, args, kwargs, options, inbox.put)
        value: T = self._run.block(step.operation, inbox)
        return value


class AsyncJob(_BaseJob[Payload]):
    """The job of an async handler. Its methods are awaited."""

    publish = _awaited(operations.publish)
    fan_out = _awaited(operations.fan_out)
    children = _awaited(operations.children)
    results = _awaited(operations.results)
    failures = _awaited(operations.failures)
    sleep = _awaited(operations.sleep)
    wait_for = _awaited(operations.wait_for)
    load_checkpoint = _awaited(operations.load_checkpoint)
    save_checkpoint = _awaited(operations.save_checkpoint)

    @overload
    def step(
        self, name: str, function: Callable[..., Awaitable[T]], /, *args: object, **kwargs: object
    ) -> Coroutine[Any, Any, T]: ...

    @overload
    def step(
        self, name: str, function: Callable[..., T], /, *args: object, **kwargs: object
    ) -> Coroutine[Any, Any, T]: ...

    def step(
        self,
        name: str,
        function: Callable[..., object],
        /,
        *args: object,
        limit: Any = None,
        limit_key: Any = None,
        units: Any = None,
        estimate: Any = None,
        cache_for: Any = None,
        **kwargs: object,
    ) -> Coroutine[Any, Any, Any]:
        """As `Job.step`. A plain function runs in a thread."""
        options = StepOptions(
            limit=limit, limit_key=limit_key, units=units, estimate=estimate, cache_for=cache_for
        )
        return self._run.awaitable(
            StepCall(self._run, name, function, args, kwargs, options).operation
        )
