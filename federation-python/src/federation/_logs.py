"""Copies the `logging` records of a job to its log."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from ._run import current_run
from ._values import sendable

_FORMAT = "%(asctime)s %(levelname)s %(name)s: %(message)s"


class _JobLog(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        run = current_run.get()
        if run and run.facts["is_tracked"] and not run.link.is_in_fork():
            try:
                run.tell("log", text=sendable(self.format(record)) + "\n")
            except Exception:
                self.handleError(record)


@contextmanager
def keeping_job_logs() -> Iterator[None]:
    """An app that has not set up logging gets INFO on standard error."""
    logging.basicConfig(level=logging.INFO, format=_FORMAT)
    handler = _JobLog()
    handler.setFormatter(logging.Formatter(_FORMAT))
    logging.root.addHandler(handler)
    try:
        yield
    finally:
        logging.root.removeHandler(handler)
