"""Runs plain functions for the event loop, in threads."""

import asyncio
import contextvars
import functools
import inspect
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

from ._errors import JobError, own_line

T = TypeVar("T")
# Gives work to a thread.
Submit = Callable[[Callable[[], None]], object]

# The slots and the limits bound the work, so the pool does not.
_POOL = ThreadPoolExecutor(100_000, thread_name_prefix="federation")


class ContextPool(ThreadPoolExecutor):
    """Lets the work of `run_in_executor` know its job and its step, as that of `to_thread` does."""

    def submit(self, function: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        return super().submit(contextvars.copy_context().run, lambda: function(*args, **kwargs))


def unwrapped(function: Callable[..., object]) -> Callable[..., object]:
    return unwrapped(function.func) if isinstance(function, functools.partial) else function


def is_async(function: Callable[..., object]) -> bool:
    function = unwrapped(function)
    return any(map(inspect.iscoroutinefunction, (function, type(function).__call__)))


async def to_its_end(work: asyncio.Future[T]) -> T:
    """Waits for `work`, even if the caller is cancelled."""
    while not work.done():
        try:
            await asyncio.wait([work])
        except asyncio.CancelledError:
            continue
    return work.result()


async def in_thread(function: Callable[[], T], submit: Submit | None = None) -> T:
    """A thread cannot be cancelled, so this always waits for the function."""
    context, ended = contextvars.copy_context(), Future[T]()

    def work() -> None:
        try:
            ended.set_result(context.run(function))
        except (StopIteration, SystemExit, KeyboardInterrupt) as error:
            # A future cannot hold the first, and the others would end the event loop.
            failure = JobError(own_line(error))
            failure.__cause__ = error
            ended.set_exception(failure)
        except BaseException as error:
            ended.set_exception(error)

    (submit or _POOL.submit)(work)
    return await to_its_end(asyncio.wrap_future(ended))


async def call(function: Callable[..., Any], *args: Any, submit: Submit | None = None) -> Any:
    """Calls a plain or an async function, without blocking the event loop."""
    try:
        if is_async(function):
            return await function(*args)
        value = await in_thread(lambda: function(*args), submit)
        return await value if inspect.isawaitable(value) else value
    except SystemExit as error:
        raise JobError(own_line(error)) from error
