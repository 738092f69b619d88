"""Steps: calls whose values are stored, so that a job pays for each once."""

import asyncio
import dataclasses
import functools
import json
import math
import threading
import typing
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, TypedDict

from . import _threads
from ._decoding import Decoder, Misfit, decoder
from ._errors import DeadLetter, Throttled, deciding, own_line
from ._link import Link, Message
from ._run import Ask, Operation, Run, current_run, enclosing_key
from ._values import Json, Seconds, milliseconds, to_json


class Step:
    """One call of a step. `current_step()` gives it inside the step's function."""

    def __init__(self, key: str, tell: Callable[..., None]) -> None:
        self.idempotency_key = key
        """The same in every attempt, so that a provider can recognise a repeated call."""
        self._tell = tell

    def add_cost(self, amount: float) -> None:
        """Adds to the call's cost, which is stored with its value or its failure."""
        self._tell("add_cost", step=self.idempotency_key, amount=float(amount))

    def add_usage(self, name: str, amount: int | None) -> None:
        """Adds to a count of what the call has used, such as `input_tokens`."""
        self._tell("add_usage", step=self.idempotency_key, name=name, amount=math.ceil(amount or 0))

    def set_units(self, units: int) -> None:
        """Corrects the units that the call took of its limit."""
        self._tell("set_units", step=self.idempotency_key, units=math.ceil(units))


enclosing_step: ContextVar[Step | None] = ContextVar("enclosing_step", default=None)


def current_step() -> Step:
    """The step or the micro-batch whose function is running.

    Elsewhere in a job, its cost is the job's. Outside a job it keeps nothing, so that a function
    can be tested by itself.
    """
    if step := enclosing_step.get():
        return step
    if run := current_run.get():
        return Step("", run.tell)
    if Link.is_in_use and threading.current_thread() is not threading.main_thread():
        raise DeadLetter(
            "this thread does not know its step, so its cost would be lost: "
            "call current_step() first, and pass that to the thread"
        )
    return Step("", lambda *_, **__: None)


class StepOptions(TypedDict):
    limit: str | None
    limit_key: str | None
    units: int | None
    estimate: float | None
    cache_for: Seconds | None


def _is_json(value: object) -> bool:
    try:
        return bool(to_json(value, "it"))
    except (TypeError, ValueError):
        return False


def _input(
    name: str, function: Callable[..., object], args: tuple[object, ...], kwargs: dict[str, object]
) -> Json | None:
    """One argument is the input itself, as in the other languages, unless that is ambiguous."""
    what = f"the input of step {name!r}"
    # What a partial has bound counts too, unless it is no data, such as a client.
    if isinstance(function, functools.partial):
        args = (*filter(_is_json, function.args), *args)
        kwargs = {key: it for key, it in function.keywords.items() if _is_json(it)} | kwargs
    if kwargs:
        return to_json({"args": args, "kwargs": kwargs}, what)
    if len(args) == 1 and not (alone := to_json(args[0], what)).startswith(("[", "null")):
        return alone
    return to_json(args, what) if args else None


def _value_decoder(function: Callable[..., object]) -> Decoder:
    """Every run gets its value from JSON, so the annotation must bring back its type."""
    function = _threads.unwrapped(function)
    try:
        annotation = getattr(function, "value_type", None)
        return decoder(annotation or typing.get_type_hints(function).get("return", Any))
    except (TypeError, NameError):
        return decoder(Any)


class StepCall:
    def __init__(
        self,
        run: Run,
        name: str,
        function: Callable[..., object],
        args: tuple[object, ...],
        kwargs: dict[str, object],
        options: StepOptions,
        submit: _threads.Submit | None = None,
    ) -> None:
        if not callable(function):
            raise TypeError(f"step {name!r} takes a function and its arguments, and not a call")
        self._run, self._name, self._options, self._submit = run, name, options, submit
        if not isinstance(options["limit"], str | None):
            raise TypeError("limit names a limit: bind the function's own with functools.partial")
        options["units"] = math.ceil(options["units"] or 0)
        self._read_input = functools.partial(_input, name, function, args, kwargs)
        self._input, self._decode = self._read_input(), _value_decoder(function)
        self._function = functools.partial(function, *args, **kwargs)
        self.operation = Operation(f"step {name!r}", self._perform)

    async def _perform(self) -> Any:
        names = self._run.steps_without_input
        if self._input is None:
            if self._name in names:
                raise DeadLetter(
                    f"step {self._name!r} has no arguments, so it would give its first value "
                    "again: pass what differs as arguments"
                )
            names.add(self._name)
        try:
            value = await self._obtain()
        except BaseException:
            names.discard(self._name)
            raise
        try:
            return self._decode(value)
        except Misfit as misfit:
            raise DeadLetter(
                f"the stored value of step {self._name!r} does not fit its function's annotation "
                f"({misfit}): to call it again, give the step another name"
            ) from None

    async def _obtain(self) -> Any:
        options: dict[str, Any] = dict(self._options)
        options["cache_ms"] = milliseconds(options.pop("cache_for"))
        with self._run.channel() as ask:
            reply = await ask("step", name=self._name, input=self._input, **options)
            while "value" not in reply:
                reply = await self._try(ask, reply["idempotency_key"])
        return reply["value"]

    async def _try(self, ask: Ask, key: str) -> Message:
        self.operation.is_paying = True
        try:
            value = await self._call(key)
            return await _threads.to_its_end(asyncio.ensure_future(ask("finish_step", value=value)))
        except _CallFailed as failed:
            error = failed.error
        finally:
            self.operation.is_paying = False
        decider = deciding(error)
        if isinstance(decider, Throttled):
            self._run.tell("retry_after", step=key, wait_ms=decider.wait_ms or 0)
            return await ask("finish_step", throttled=True, error=own_line(decider))
        await ask("finish_step", error=own_line(decider))
        raise error

    async def _call(self, key: str) -> Json:
        keyed, stepped = enclosing_key.set(key), enclosing_step.set(Step(key, self._run.tell))
        try:
            if self._read_input() != self._input:
                fault = f"the arguments of step {self._name!r} changed before its call: pass a copy"
                raise DeadLetter(fault)
            return self._storable(await _threads.call(self._function, submit=self._submit))
        except BaseException as error:
            raise _CallFailed(error) from None
        finally:
            enclosing_key.reset(keyed)
            enclosing_step.reset(stepped)

    def _storable(self, value: object) -> Json:
        """A fault parks the job, since a retry would only pay again."""
        what = f"the value of step {self._name!r}"
        try:
            text = to_json(value, what)
            if dataclasses.is_dataclass(value) or hasattr(value, "model_dump"):
                plain = json.loads(text)
                if json.loads(to_json(self._decode(plain), what)) != plain:
                    raise Misfit("its annotation would read it back as another value")
        except Misfit as misfit:
            raise DeadLetter(f"{what} cannot be stored: {misfit}") from None
        except (TypeError, ValueError) as error:
            raise DeadLetter(error) from None
        return text


class _CallFailed(Exception):
    """Tells a failure of the function from one of the worker's."""

    def __init__(self, error: BaseException) -> None:
        self.error = error
