"""The verdicts that a handler raises, and the errors that a client raises."""

import traceback
from collections.abc import Iterator
from typing import ClassVar

from ._records import JobStatus
from ._values import Seconds, milliseconds, sendable


class JobError(Exception):
    """Spends an attempt, as any exception does. `wait` replaces the backoff, in seconds."""

    verdict: ClassVar[str] = "retry"

    def __init__(self, cause: object = "", *, wait: Seconds | None = None) -> None:
        super().__init__(cause)
        self.wait_ms = milliseconds(wait)


class Snooze(JobError):
    """Runs the job again after `wait`, or at once without it, with no attempt spent."""

    verdict = "snooze"


class Unavailable(JobError):
    """A dependency is down. The job goes back, and the worker holds for at least `wait`."""

    verdict = "unavailable"


class Throttled(JobError):
    """The provider said 429. The step's limit slows, and the call is made again after `wait`."""

    verdict = "throttled"


class DeadLetter(JobError):
    """No retry can help, so the job goes to the dead-letter queue."""

    verdict = "dead_letter"


class Undecodable(JobError):
    verdict = "undecodable"


class Interrupted(BaseException):
    """The run is over for now: the job waits, was cancelled or has timed out. Let it pass."""


class FederationError(Exception):
    """A client's request failed."""


class ConfigError(FederationError):
    """A variable is missing or wrong, or `fedctl` is missing or of another version."""


class InvalidInput(FederationError, ValueError):
    """The same request would fail again."""


class NotFound(FederationError, LookupError):
    """There is no such batch, job or queue."""


class Conflict(FederationError):
    """The state of a batch, a job or a key forbids the request."""


class ServerUnavailable(FederationError):
    """A server is down, full or busy. The same request can succeed later."""


class Unconfirmed(ServerUnavailable):
    """The request may have taken effect. With a key it is safe to repeat."""


class JobFailed(FederationError):
    """A job whose result was asked for did not end done."""

    def __init__(self, status: JobStatus) -> None:
        super().__init__(status)
        self.status = status

    def __str__(self) -> str:
        cause = f": {self.status.error}" if self.status.error else ""
        return f"job {self.status.id} is {self.status.state}{cause}"


_PRECEDENCE = (DeadLetter, Unavailable, Throttled, Interrupted, Snooze, JobError)


def _leaves(error: BaseException) -> Iterator[BaseException]:
    if isinstance(error, BaseExceptionGroup):
        for inner in error.exceptions:
            yield from _leaves(inner)
    else:
        yield error


def deciding(error: BaseException) -> BaseException:
    """The exception that decides, among those that a TaskGroup has gathered."""
    leaves = list(_leaves(error))
    return next((it for kind in _PRECEDENCE for it in leaves if isinstance(it, kind)), leaves[0])


def own_line(error: BaseException) -> str:
    if isinstance(error, JobError):
        return sendable(str(error) or type(error).__name__)
    return sendable("".join(traceback.format_exception_only(error)).strip())


def verdict_of(failure: BaseException | None) -> dict[str, object]:
    """The fields that tell the worker how a run or a call has ended."""
    if failure is None:
        return {"verdict": "done"}
    error = deciding(failure)
    if isinstance(error, Interrupted):
        return {"verdict": "snooze"}
    if isinstance(error, JobError):
        return {"verdict": error.verdict, "cause": own_line(error), "wait_ms": error.wait_ms}
    return {"verdict": "retry", "cause": own_line(error)}
