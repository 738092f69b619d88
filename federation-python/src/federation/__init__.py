"""Work queues for long, costly jobs. `App` runs handlers, and `Client` gives them work."""

from ._app import App
from ._client import AsyncClient, Client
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
from ._handles import AsyncBatch, AsyncTrackedJob, Batch, TrackedJob
from ._job import AsyncJob, Job
from ._micro_batch import MicroBatch, micro_batch
from ._records import BatchStatus, Child, Difference, JobStatus, Quote, Result, StepSpend
from ._step import Step, current_step

__all__ = [
    "App",
    "AsyncBatch",
    "AsyncClient",
    "AsyncJob",
    "AsyncTrackedJob",
    "Batch",
    "BatchStatus",
    "Child",
    "Client",
    "ConfigError",
    "Conflict",
    "DeadLetter",
    "Difference",
    "FederationError",
    "Interrupted",
    "InvalidInput",
    "Job",
    "JobError",
    "JobFailed",
    "JobStatus",
    "MicroBatch",
    "NotFound",
    "Quote",
    "Result",
    "ServerUnavailable",
    "Snooze",
    "Step",
    "StepSpend",
    "Throttled",
    "TrackedJob",
    "Unavailable",
    "Unconfirmed",
    "__version__",
    "current_step",
    "micro_batch",
]
