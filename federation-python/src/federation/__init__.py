"""Work queues for long, costly jobs. `App` runs handlers, and `Client` gives them work."""

from ._app import App
from ._client import AsyncClient, Client, EnqueueOptions, SubmitOptions
from ._errors import (
    ConfigError,
    Conflict,
    DeadLetter,
    FederationError,
    Interrupted,
    InvalidInput,
    JobError,
    JobFailed,
    NotFound,
    ServerUnavailable,
    Snooze,
    Throttled,
    Unavailable,
    Unconfirmed,
)
from ._fedctl import VERSION as __version__
from ._handles import AsyncBatch, AsyncTrackedJob, Batch, BatchLimits, TrackedJob
from ._job import AsyncJob, Job
from ._micro_batch import MicroBatch, micro_batch
from ._records import BatchStatus, Child, Difference, JobState, JobStatus, Quote, Result, StepSpend
from ._step import Step, current_step
from ._values import Priority, Seconds

__all__ = [
    "App",
    "AsyncBatch",
    "AsyncClient",
    "AsyncJob",
    "AsyncTrackedJob",
    "Batch",
    "BatchLimits",
    "BatchStatus",
    "Child",
    "Client",
    "ConfigError",
    "Conflict",
    "DeadLetter",
    "Difference",
    "EnqueueOptions",
    "FederationError",
    "Interrupted",
    "InvalidInput",
    "Job",
    "JobError",
    "JobFailed",
    "JobState",
    "JobStatus",
    "MicroBatch",
    "NotFound",
    "Priority",
    "Quote",
    "Result",
    "Seconds",
    "ServerUnavailable",
    "Snooze",
    "Step",
    "StepSpend",
    "SubmitOptions",
    "Throttled",
    "TrackedJob",
    "Unavailable",
    "Unconfirmed",
    "__version__",
    "current_step",
    "micro_batch",
]
