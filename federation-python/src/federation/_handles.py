"""A client's hold on one tracked job or one batch."""

import asyncio
import functools
import itertools
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from typing import Any, Concatenate, ParamSpec, Self, TypedDict, TypeVar, Unpack

from ._decoding import decoder
from ._errors import JobFailed, NotFound
from ._producer import Producer, Request
from ._records import BatchStatus, Difference, JobState, JobStatus, Result, StepSpend
from ._values import Seconds, json_object, to_json

P = ParamSpec("P")
T = TypeVar("T")
S = TypeVar("S", bound="Handle")

_job_status: Callable[[Any], JobStatus] = decoder(JobStatus)
_batch_status: Callable[[Any], BatchStatus] = decoder(BatchStatus)


class BatchLimits(TypedDict, total=False):
    budget: float | None
    max_dead: int | None
    weight: int | None
    pilot: int | None


class Handle:
    def __init__(self, producer: Producer) -> None:
        self._producer = producer


def blocking(request: Callable[Concatenate[S, P], Request[T]]) -> Callable[Concatenate[S, P], T]:
    @functools.wraps(request)
    def method(self: S, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return self._producer.ask(request(self, *args, **kwargs))

    return method


def awaited(
    request: Callable[Concatenate[S, P], Request[T]],
) -> Callable[Concatenate[S, P], Coroutine[Any, Any, T]]:
    @functools.wraps(request)
    async def method(self: S, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await self._producer.ask_async(request(self, *args, **kwargs))

    return method


class _JobRequests(Handle):
    def __init__(self, producer: Producer, id: object, batch: str | None = None) -> None:
        super().__init__(producer)
        self.id, self._batch = str(id), batch

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.id!r})"

    def _status(self) -> Request[JobStatus]:
        """Where the job stands now."""

        def read(found: Any) -> JobStatus:
            if found is None:
                why = "it was not tracked, is not yet committed, or has been pruned"
                raise NotFound(f"the ledger has no job {self.id}: {why}")
            return _job_status(found)

        return Request("job", json_object(id=self.id), read)

    def _wait(self, timeout: Seconds | None = None) -> Request[JobStatus]:
        """Waits until the job has ended. If it made a join, this gives the last step's status."""
        return Request("wait_for_job", json_object(id=self.id), _job_status, timeout)

    def _result(self, timeout: Seconds | None = None) -> Request[Any]:
        """Waits as `wait` does, and gives the result. Raises `JobFailed` or TimeoutError."""

        def read(found: Any) -> Any:
            if (status := _job_status(found)).state != "done":
                raise JobFailed(status)
            return status.result

        return Request("wait_for_job", json_object(id=self.id), read, timeout)

    def _cancel(self) -> Request[JobState]:
        """Cancels the job and its descendants, and gives its state. `running` is told to stop."""
        return Request("cancel", json_object(id=self.id, batch=self._batch), lambda it: it["state"])

    def _signal(self, name: str, value: object = None) -> Request[None]:
        """Sends a signal, which the job gets from `wait_for`, now or later."""
        json = to_json(value, "the signal")
        fields = json_object(id=self.id, batch=self._batch, name=name, value=json)
        return Request("signal", fields, lambda _: None)


class TrackedJob(_JobRequests):
    """A job of the ledger."""

    status = blocking(_JobRequests._status)
    wait = blocking(_JobRequests._wait)
    result = blocking(_JobRequests._result)
    cancel = blocking(_JobRequests._cancel)
    signal = blocking(_JobRequests._signal)


class AsyncTrackedJob(_JobRequests):
    """As `TrackedJob`, with methods that are awaited."""

    status = awaited(_JobRequests._status)
    wait = awaited(_JobRequests._wait)
    result = awaited(_JobRequests._result)
    cancel = awaited(_JobRequests._cancel)
    signal = awaited(_JobRequests._signal)


class _BatchRequests(Handle):
    def __init__(self, producer: Producer, name: str) -> None:
        super().__init__(producer)
        self.name = name

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})"

    def _request(
        self, action: object, read: Callable[[Any], T], timeout: Seconds | None = None
    ) -> Request[T]:
        return Request("batch", json_object(name=self.name, action=action), read, timeout)

    def _status(self) -> Request[BatchStatus]:
        """Counts its jobs."""
        return self._request("status", _batch_status)

    def _wait(self, timeout: Seconds | None = None) -> Request[BatchStatus]:
        """Waits until no job is left, or its pilot has run. `is_done` says if all succeeded."""
        return self._request("wait", _batch_status, timeout)

    def _pause(self) -> Request[BatchStatus]:
        """Starts no more of its jobs."""
        return self._request("pause", _batch_status)

    def _resume(self, **limits: Unpack[BatchLimits]) -> Request[BatchStatus]:
        """Lifts a pause or ends a pilot, and sets the limits. `pilot` draws more records."""
        return self._request({"resume": limits}, _batch_status)

    def _rerun(self, name: str, from_queue: str | None, limits: BatchLimits) -> Request[Self]:
        action = {"rerun": {"new": name, "from": from_queue, "limits": limits}}
        return self._request(action, lambda _: type(self)(self._producer, name))

    def _diff(self, old: "_BatchRequests | str", queue: str | None) -> Iterator[Difference]:
        action = {"diff": {"old": old if isinstance(old, str) else old.name, "queue": queue}}
        return self._producer.listing(self._request(action, decoder(Difference)))

    def _cancel(self) -> Request[BatchStatus]:
        """Cancels all its pending jobs, for good."""
        return self._request("cancel", _batch_status)

    def _spend(self) -> Request[list[StepSpend]]:
        """What each step of each stage has cost."""
        return self._request("spend", decoder(list[StepSpend]))

    def _results(self, queue: str | None) -> Iterator[Result]:
        return self._producer.listing(self._request({"results": {"queue": queue}}, decoder(Result)))


async def _from_thread(items: Iterator[T]) -> AsyncIterator[T]:
    while page := await asyncio.to_thread(lambda: list(itertools.islice(items, 100))):
        for item in page:
            yield item


class Batch(_BatchRequests):
    """A named set of jobs that can prove it finished."""

    status = blocking(_BatchRequests._status)
    wait = blocking(_BatchRequests._wait)
    pause = blocking(_BatchRequests._pause)
    resume = blocking(_BatchRequests._resume)
    cancel = blocking(_BatchRequests._cancel)
    spend = blocking(_BatchRequests._spend)

    def results(self, queue: str | None = None) -> Iterator[Result]:
        """The jobs that are done and have a result, in the order they were added."""
        return self._results(queue)

    def rerun(
        self, name: str, *, from_queue: str | None = None, **limits: Unpack[BatchLimits]
    ) -> Self:
        """Makes a new batch of its records, which pays only for the steps that have changed."""
        return self._producer.ask(self._rerun(name, from_queue, limits))

    def diff(self, old: "Batch | str", queue: str | None = None) -> Iterator[Difference]:
        """The jobs whose outcome differs from that in the batch `old`."""
        return self._diff(old, queue)


class AsyncBatch(_BatchRequests):
    """As `Batch`, with methods that are awaited."""

    status = awaited(_BatchRequests._status)
    wait = awaited(_BatchRequests._wait)
    pause = awaited(_BatchRequests._pause)
    resume = awaited(_BatchRequests._resume)
    cancel = awaited(_BatchRequests._cancel)
    spend = awaited(_BatchRequests._spend)

    def results(self, queue: str | None = None) -> AsyncIterator[Result]:
        """As `Batch.results`, for `async for`."""
        return _from_thread(self._results(queue))

    async def rerun(
        self, name: str, *, from_queue: str | None = None, **limits: Unpack[BatchLimits]
    ) -> Self:
        """As `Batch.rerun`."""
        return await self._producer.ask_async(self._rerun(name, from_queue, limits))

    def diff(self, old: "AsyncBatch | str", queue: str | None = None) -> AsyncIterator[Difference]:
        """As `Batch.diff`, for `async for`."""
        return _from_thread(self._diff(old, queue))
