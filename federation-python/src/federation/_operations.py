"""What a job can ask its worker for. `Job` and `AsyncJob` make methods of these functions."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, Protocol

from ._decoding import Misfit, decoder
from ._errors import DeadLetter
from ._link import Message
from ._records import Child
from ._run import Operation, Run
from ._values import Json, Priority, Seconds, json_object, milliseconds, to_json

# A join's children are sent in requests of about this many characters.
_CHUNK_LENGTH = 100_000
_child = decoder(Child)


class HasRun(Protocol):
    _run: Run


def publish(
    job: HasRun,
    queue: str,
    payload: object,
    *,
    key: str | None = None,
    delay: Seconds | None = None,
    priority: Priority | None = None,
    keep_first: bool = False,
) -> Operation[str]:
    """Publishes a follow-up in this job's batch and trace, and returns its id.

    If `key` already names a job with another payload, this job fails, unless `keep_first`.
    """
    return job._run.request(
        "publish",
        lambda reply: str(reply["id"]),
        queue=queue,
        payload=to_json(payload, "the payload"),
        key=key,
        delay_ms=milliseconds(delay),
        priority=priority,
        keep_first=keep_first,
    )


def fan_out(
    job: HasRun,
    queue: str,
    payloads: Iterable[object],
    *,
    then: str,
    payload: object = None,
    key: str | None = None,
    despite_failures: bool = False,
) -> Operation[str]:
    """Makes a join: a child on `queue` for each payload, and a last step on `then`.

    The last step gets `payload`, or else this job's. `key` tells this join from the job's
    others. If `payloads` raises, nothing is recorded. Returns the last step's id.
    """
    if isinstance(payloads, str | bytes | Mapping):
        raise TypeError("payloads is one value: give a list of payloads")
    chunks: list[list[str]] = []
    length = _CHUNK_LENGTH
    for child in payloads:
        text = json_object(payload=to_json(child, "a child's payload"))
        if length + len(text) > _CHUNK_LENGTH:
            chunks.append([])
            length = 0
        chunks[-1].append(text)
        length += len(text)
    own = None if payload is None else to_json(payload, "the last step's payload")
    join = {"queue": then, "payload": own, "key": key, "despite_failures": despite_failures}

    async def perform() -> str:
        with job._run.channel() as ask:
            for chunk in chunks:
                await ask("add_children", queue=queue, children=Json(f"[{','.join(chunk)}]"))
            return str((await ask("join", count=sum(map(len, chunks)), **join))["id"])

    return Operation("fan_out", perform)


def _listing(job: HasRun, op: str, keep: Callable[[Child], list[Any]]) -> Operation[list[Any]]:
    async def perform() -> list[Any]:
        kept, count = [], 0
        with job._run.channel() as ask:
            while page := (await ask(op, **{"from": count}))["children"]:
                count += len(page)
                kept += [it for child in page for it in keep(_child(child))]
        return kept

    return Operation(op, perform)


def children(job: HasRun) -> Operation[list[Child]]:
    """In a last step, its children in the order they were given."""
    return _listing(job, "children", lambda child: [child])


def results(job: HasRun, of: Any = Any) -> Operation[list[Any]]:
    """In a last step, the results of its children that are done, in order, each as type `of`."""
    read = _reader(of, "a child's result")
    return _listing(job, "children", lambda it: [read(it.result)] if it.state == "done" else [])


def failures(job: HasRun) -> Operation[list[Child]]:
    """In a last step, the children and their descendants that are dead or cancelled."""
    return _listing(job, "failures", lambda child: [child])


def _reader(annotation: Any, what: str) -> Callable[[Any], Any]:
    decode = decoder(annotation)

    def read(value: Any) -> Any:
        try:
            return decode(value)
        except Misfit as misfit:
            raise DeadLetter(f"{what} does not decode: {misfit}") from None

    return read


def sleep(job: HasRun, name: str, duration: Seconds) -> Operation[None]:
    """Frees the slot for `duration`. The handler then starts again, and passes its stored steps."""
    return job._run.request("sleep", lambda _: None, name=name, duration_ms=milliseconds(duration))


def wait_for(
    job: HasRun, name: str, timeout: Seconds | None = None, *, of: Any = Any
) -> Operation[Any]:
    """Frees the slot until the signal `name` comes, and returns its value as type `of`.

    Raises TimeoutError once `timeout` has passed without it.
    """
    decode = _reader(of, f"the value of signal {name!r}")

    def read(reply: Message) -> Any:
        if reply["timed_out"]:
            raise TimeoutError(f"signal {name!r} did not come in time")
        return decode(reply["value"])

    return job._run.request("wait", read, name=name, timeout_ms=milliseconds(timeout))


def load_checkpoint(job: HasRun) -> Operation[Any]:
    """What an earlier run of this job saved, or None."""
    return job._run.request("load_checkpoint", lambda reply: reply["checkpoint"])


def save_checkpoint(job: HasRun, checkpoint: object) -> Operation[None]:
    """Saves the job's place, as at most 64 KiB of JSON."""
    saved = to_json(checkpoint, "the checkpoint")
    return job._run.request("save_checkpoint", lambda _: None, checkpoint=saved)
