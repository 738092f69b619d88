"""Micro-batches. The worker gathers the items of many jobs, and asks for each call."""

import asyncio
import functools
import itertools
import math
import typing
from collections import Counter
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from . import _threads
from ._errors import DeadLetter, JobError, Throttled, deciding, verdict_of
from ._link import Link, Message
from ._run import Run, current_run, enclosing_key
from ._step import Step, enclosing_step
from ._values import Seconds, milliseconds

In = TypeVar("In")
Out = TypeVar("Out")
Values = Sequence[Out | Exception]

_NUMBERS = itertools.count()


@dataclass
class _Item:
    batch: "MicroBatch[Any, Any]"
    input: object
    # Its value, or its exception.
    output: object = None
    is_called: bool = False


# The items that wait for their call, by their link and their request.
_ITEMS: dict[tuple[Link, int], _Item] = {}


class MicroBatch(Generic[In, Out]):
    """A function of a list, which each job calls with one item. `micro_batch` makes one."""

    def __init__(
        self,
        function: Callable[[list[In]], Any],
        *,
        max_size: int,
        linger: Seconds,
        limit: str | None,
        units: Callable[[In], int] | None,
    ) -> None:
        if max_size < 1:
            raise ValueError("max_size is at least 1")
        self.function, self._number, self._units = function, next(_NUMBERS), units
        self._max_size, self._linger_ms, self._limit = max_size, milliseconds(linger), limit

    @functools.cached_property
    def value_type(self) -> object:
        """The annotation of one item's value."""
        returned = typing.get_args(typing.get_type_hints(self.function).get("return"))
        choices = typing.get_args(returned[0]) if returned else ()
        if Exception in choices:
            return functools.reduce(
                lambda a, b: a | b, (it for it in choices if it is not Exception)
            )
        return returned[0] if returned else Any

    async def __call__(self, item: In) -> Out:
        """Outside a job it makes a call with this item alone."""
        run, key = current_run.get(), enclosing_key.get()
        if run is None:
            (output,) = await self.outputs([item])
        elif key is None or not run.link.is_on_loop():
            raise DeadLetter("a micro-batch is called in a step: give it to `job.step`")
        else:
            output = await self._gather(run, key, item)
        if isinstance(output, BaseException):
            raise output
        return typing.cast(Out, output)

    async def _gather(self, run: Run, key: str, given: In) -> object:
        request = {
            "step": key,
            "gatherer": self._number,
            "max_size": self._max_size,
            "linger_ms": 0 if run.is_trial else self._linger_ms,
            "limit": self._limit,
            "units": math.ceil(self._units(given)) if self._units else 0,
        }
        number = next(run.link.numbers)
        item = _ITEMS[run.link, number] = _Item(self, given)
        try:
            with run.channel() as ask:
                asking = asyncio.ensure_future(ask("gather", number, item=request))
                try:
                    await asyncio.wait([asking])
                except asyncio.CancelledError:
                    # An item whose call has begun is paid for, so its value is worth the wait.
                    if not item.is_called:
                        asking.cancel()
                await _threads.to_its_end(asking)
        except JobError:
            # The function's own exception has its traceback.
            if not isinstance(item.output, BaseException):
                raise
        finally:
            del _ITEMS[run.link, number]
        return item.output

    async def outputs(self, inputs: list[In]) -> list[object]:
        returned = await _threads.call(self.function, inputs)
        if isinstance(returned, str | Mapping | set | None):
            fault = f"the micro-batch gave a {type(returned).__name__}, and not a list of values"
            return [DeadLetter(fault) for _ in inputs]
        outputs = list(returned)
        if len(outputs) == len(inputs):
            return outputs
        fault = f"the micro-batch gave {len(outputs)} values for {len(inputs)} items"
        return [JobError(fault) for _ in inputs]


def micro_batch(
    *,
    max_size: int,
    linger: Seconds,
    limit: str | None = None,
    units: Callable[[Any], int] | None = None,
) -> Callable[[Callable[[list[In]], Awaitable[Values[Out]] | Values[Out]]], MicroBatch[In, Out]]:
    """Gathers up to `max_size` items, for at most `linger` seconds, into one call of the function.

    The function returns a value or an exception for each item, in order. If it raises, each half
    is tried again, so that a bad item fails alone. A call takes one permit of `limit`, with the sum
    of its items' `units`, and its items share its cost.
    """
    return lambda it: MicroBatch(it, max_size=max_size, linger=linger, limit=limit, units=units)


async def make_call(link: Link, notice: Message) -> None:
    """Calls a micro-batch's function with the items that the worker has gathered."""
    items = [item for number in notice["items"] if (item := _ITEMS.get((link, number)))]
    costs, usage, units, failure = list[float](), Counter[str](), list[int](), None

    def note(op: str, **fields: Any) -> None:
        if op == "add_cost":
            costs.append(fields["amount"])
        elif op == "add_usage":
            usage[fields["name"]] += max(0, int(fields["amount"]))
        else:
            units[:] = [max(0, int(fields["units"]))]

    for item in items:
        item.is_called = True
    enclosing_step.set(Step(notice["key"], note))
    try:
        outputs = await items[0].batch.outputs([it.input for it in items]) if items else []
    except (Exception, BaseExceptionGroup, asyncio.CancelledError) as error:
        failure = error
        outputs = [None if isinstance(deciding(error), Throttled) else error] * len(items)
    for item, output in zip(items, outputs, strict=True):
        item.output = output
    # JSON has no word for a cost that is not finite, and the worker refuses a negative one.
    spent = {
        "costs": [it if math.isfinite(it) else -1 for it in costs],
        "usage": usage,
        "units": next(iter(units), None),
    }
    link.send(op="called", call=notice["call"], spent=spent, **verdict_of(failure))
