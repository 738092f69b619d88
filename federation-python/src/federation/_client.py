"""`Client` and `AsyncClient`: what a producer or an operator does from Python."""

import asyncio
import tempfile
from collections.abc import Callable, Iterable, Mapping
from datetime import datetime
from typing import IO, Any, Self, TypedDict, Unpack

from ._handles import AsyncBatch, AsyncTrackedJob, Batch, Handle, TrackedJob, awaited, blocking
from ._producer import Producer, Request
from ._transactions import run_on, run_on_async
from ._values import Priority, Seconds, json_object, milliseconds, to_json


class EnqueueOptions(TypedDict, total=False):
    key: str | None
    unique_for: Seconds | None
    run_at: datetime | None
    delay: Seconds | None
    priority: Priority | None
    batch: str | None
    partition: str | None


class SubmitOptions(TypedDict, total=False):
    key: str | Callable[[Any], object] | None
    budget: float | None
    max_dead: int | None
    weight: int | None
    pilot: int | None
    window: int | None
    priority: Priority | None
    then: str | None


def _known(options: Mapping[str, Any], kind: type) -> dict[str, Any]:
    for name in options.keys() - kind.__annotations__.keys():
        raise TypeError(f"there is no option {name!r}, only {', '.join(kind.__annotations__)}")
    return dict(options)


def _enqueue(queue: str, payload: object, given: EnqueueOptions, is_own: bool) -> Request[Any]:
    options = _known(given, EnqueueOptions)
    if run_at := options.pop("run_at", None):
        if run_at.tzinfo is None or options.get("delay") is not None:
            raise ValueError("run_at needs a time zone, and cannot have a delay too")
        options["run_at_ms"] = milliseconds(run_at.timestamp())
    for name in ("delay", "unique_for"):
        options[f"{name}_ms"] = milliseconds(options.pop(name, None))
    json = to_json(payload, "the payload")
    fields = json_object(queue=queue, payload=json, is_for_caller=is_own, **options)
    return Request("enqueue", fields, lambda answer: answer)


def _key_of(record: Any, key: str | Callable[[Any], object], number: int) -> str:
    if callable(key):
        found = key(record)
    else:
        found = record.get(key) if isinstance(record, Mapping) else getattr(record, key, None)
    if found is None or found == "":
        raise ValueError(f"nothing was recorded: record {number} has no key")
    return str(found)


def _submit(
    file: IO[str], name: str, queue: str, records: Iterable[object], given: SubmitOptions
) -> Request[None]:
    """Writes all records to `file` first, so that a faulty one leaves nothing recorded."""
    if isinstance(records, str | bytes | Mapping):
        raise TypeError("records is one value: give a list of payloads")
    options = _known(given, SubmitOptions)
    key = options.pop("key", None)
    for number, record in enumerate(records, 1):
        payload = to_json(record, f"nothing was recorded: record {number}")
        print(json_object(payload=payload, key=key and _key_of(record, key, number)), file=file)
    file.flush()
    limits = {it: options.pop(it, None) for it in ("budget", "max_dead", "weight", "pilot")}
    fields = json_object(name=name, queue=queue, file=file.name, limits=limits, **options)
    return Request("submit", fields, lambda _: None)


def _spool() -> Any:
    return tempfile.NamedTemporaryFile("w", encoding="utf-8", prefix="federation-")


class _BaseClient(Handle):
    def __init__(self, *, amqp_url: str | None = None, database_url: str | None = None) -> None:
        """Takes the same variables and `.env` as `fedctl`, and connects on first use.

        One client serves all threads and tasks, and survives a fork.
        """
        variables = {"AMQP_URL": amqp_url, "FEDERATION_DATABASE_URL": database_url}
        super().__init__(Producer({name: it for name, it in variables.items() if it is not None}))

    def close(self) -> None:
        """Closes its connections. A later call opens new ones."""
        self._producer.close()

    def _publish_confirmed(
        self,
        queue: str,
        payload: object,
        *,
        key: str | None = None,
        delay: Seconds | None = None,
        priority: Priority | None = None,
    ) -> Request[str]:
        """Publishes a plain job, and gives its id once the broker has confirmed it."""
        json, delay_ms = to_json(payload, "the payload"), milliseconds(delay)
        fields = json_object(
            queue=queue, payload=json, key=key, delay_ms=delay_ms, priority=priority
        )
        return Request("publish", fields, str)


class Client(_BaseClient):
    """Publishes, enqueues and submits jobs, and follows them."""

    publish_confirmed = blocking(_BaseClient._publish_confirmed)

    def enqueue(
        self,
        queue: str,
        payload: object,
        *,
        connection: Any = None,
        **options: Unpack[EnqueueOptions],
    ) -> TrackedJob:
        """Records a tracked job. While its `key` holds, this gives the job that has it.

        With a `connection` of psycopg, SQLAlchemy or Django, the job is part of that connection's
        transaction, so commit before you wait for it.
        """
        answer = self._producer.ask(_enqueue(queue, payload, options, connection is not None))
        return self.job(answer if connection is None else run_on(connection, *answer))

    def submit(
        self, name: str, queue: str, records: Iterable[object], **options: Unpack[SubmitOptions]
    ) -> Batch:
        """Records all of `records` in a batch, or none. The same records again add nothing.

        `key` is the field or the function that names a record. `then` is a last step's queue.
        """
        with _spool() as file:
            self._producer.ask(_submit(file, name, queue, records, options))
        return self.batch(name)

    def job(self, id: object, *, batch: str | None = None) -> TrackedJob:
        """Names a job. To cancel or signal one whose id several batches have, give its `batch`."""
        return TrackedJob(self._producer, id, batch)

    def batch(self, name: str) -> Batch:
        """Names a batch."""
        return Batch(self._producer, name)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncClient(_BaseClient):
    """As `Client`, with methods that are awaited."""

    publish_confirmed = awaited(_BaseClient._publish_confirmed)

    async def enqueue(
        self,
        queue: str,
        payload: object,
        *,
        connection: Any = None,
        **options: Unpack[EnqueueOptions],
    ) -> AsyncTrackedJob:
        """As `Client.enqueue`, with an async `connection` of psycopg or SQLAlchemy."""
        request = _enqueue(queue, payload, options, connection is not None)
        answer = await self._producer.ask_async(request)
        return self.job(answer if connection is None else await run_on_async(connection, *answer))

    async def submit(
        self, name: str, queue: str, records: Iterable[object], **options: Unpack[SubmitOptions]
    ) -> AsyncBatch:
        """As `Client.submit`. It reads `records` in a thread."""
        with _spool() as file:
            request = await asyncio.to_thread(_submit, file, name, queue, records, options)
            await self._producer.ask_async(request)
        return self.batch(name)

    def job(self, id: object, *, batch: str | None = None) -> AsyncTrackedJob:
        """As `Client.job`."""
        return AsyncTrackedJob(self._producer, id, batch)

    def batch(self, name: str) -> AsyncBatch:
        """Names a batch."""
        return AsyncBatch(self._producer, name)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self.close()
