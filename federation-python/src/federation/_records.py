"""What the ledger says of jobs and batches. The fields are those of `fedctl`'s JSON."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal

JobState = Literal["pending", "running", "done", "dead", "cancelled", "sent"]


@dataclass(frozen=True)
class Child:
    """A job that a last step has waited for. `error` is its cause, if it is dead."""

    id: str
    queue: str
    state: JobState
    payload: Any
    result: Any
    error: str | None


@dataclass(frozen=True)
class JobStatus:
    """Where one job stands. `error` is its latest failure, unless it is done."""

    id: str
    queue: str
    state: JobState
    key: str | None
    batch: str | None
    parent_id: str | None
    result: Any
    progress: dict[str, Any] | None
    error: str | None
    runs: int
    cost: float
    created_at: datetime
    run_at: datetime | None
    finished_at: datetime | None
    last_steps: list[str]
    blocked_by: str | None


@dataclass(frozen=True)
class Quote:
    """What a pilot says of its whole batch. The 90% interval is None if the sample is too small."""

    cost: float
    cost_low: float | None
    cost_high: float | None
    seconds: int
    limit: str | None
    dead: int
    sampled: int
    records: int


@dataclass(frozen=True)
class Difference:
    """A job whose outcome differs between two batches. `old` and `new` are its results."""

    id: str
    queue: str
    change: Literal["changed", "new", "missing"]
    payload: Any
    old: Any
    new: Any
    old_state: JobState | None
    new_state: JobState | None
    error: str | None
    fields: list[dict[str, Any]]


@dataclass(frozen=True)
class BatchStatus:
    """A batch's jobs, counted at one instant, follow-ups included. `is_done` means success."""

    name: str
    is_done: bool
    total: int
    done: int
    dead: int
    cancelled: int
    withdrawn: int
    pending: int
    running: int
    cost: float
    projected_cost: float | None
    budget: float | None
    max_dead: int | None
    seconds_left: int | None
    paused: str | None
    quote: Quote | None
    is_cancelled: bool
    causes: list[dict[str, Any]]
    queues: list[dict[str, Any]]
    stalled: list[dict[str, Any]]


@dataclass(frozen=True)
class Result:
    """A job that is done, and what it returned."""

    id: str
    queue: str
    parent_id: str | None
    payload: Any
    result: Any


@dataclass(frozen=True)
class StepSpend:
    """What one step of one stage has cost. `step` is None for costs outside steps."""

    queue: str
    step: str | None
    calls: int
    failed: int
    reused: int
    cost: float
    wasted: float
    usage: dict[str, int]
