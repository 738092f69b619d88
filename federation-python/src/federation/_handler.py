"""A function that handles a queue, and how one of its runs becomes a verdict."""

import inspect
import json
import logging
import traceback
import typing
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from . import _threads
from ._decoding import Decoder, Misfit, decoder
from ._errors import DeadLetter, Interrupted, JobError, Undecodable, deciding, verdict_of
from ._job import AsyncJob, Job
from ._run import Run, current_run
from ._values import sendable

_log = logging.getLogger("federation")


@dataclass
class Handler:
    function: Callable[..., Any]
    # What the worker is told of it.
    settings: dict[str, object]
    _decode: Decoder = field(init=False)
    _takes_payload: bool = field(init=False)
    _is_async: bool = field(init=False)

    def prepare(self) -> None:
        """Reads the annotations, which may name types that came after the function."""
        signature = inspect.signature(self.function, eval_str=True)
        needed = [it for it in signature.parameters.values() if it.default is it.empty]
        self._is_async = _threads.is_async(self.function)
        self._takes_payload = len(needed) == 2 and needed[1].kind is needed[1].POSITIONAL_OR_KEYWORD
        try:
            signature.bind(*[None] * (1 + self._takes_payload))
            kinds = [] if self._takes_payload else typing.get_args(needed[0].annotation)
            kind = needed[1].annotation if self._takes_payload else next(iter(kinds), Any)
            self._decode = decoder(Any if kind is signature.empty else kind)
        except (TypeError, IndexError) as error:
            queue = self.settings["queue"]
            advice = "it takes the job, and may take its payload too"
            raise TypeError(f"the handler of {queue} cannot be used ({advice}): {error}") from None

    async def work(self, run: Run) -> None:
        current_run.set(run)
        failure = await run.handle(lambda: self._handle(run))
        verdict = verdict_of(failure)
        is_expected = failure is None or isinstance(deciding(failure), Interrupted)
        if failure and not is_expected and (_is_surprise(failure) or failure.__cause__):
            _log.error("job %s failed", run.id, exc_info=failure)
            # A plain job has no log, so its cause keeps the traceback.
            if not run.facts["is_tracked"]:
                trace = "".join(traceback.format_exception(failure))
                verdict["cause"] = sendable(f"{verdict['cause']}\n\n{trace}")
        run.tell("finish", **verdict)

    async def _handle(self, run: Run) -> None:
        try:
            envelope = json.loads(run.facts.pop("envelope"))
            run.id, payload = envelope["id"], self._decode(envelope["payload"])
        except (Misfit, ValueError) as misfit:
            raise Undecodable(f"the payload does not decode: {misfit}") from None
        job = (AsyncJob if self._is_async else Job)(run, envelope, payload)
        arguments = (job, payload) if self._takes_payload else (job,)
        result = await _threads.call(self.function, *arguments)
        if result is not None:
            try:
                job.set_result(result)
            except (TypeError, ValueError) as error:
                raise DeadLetter(error) from None


def _is_surprise(failure: BaseException) -> bool:
    return not isinstance(deciding(failure), JobError)
