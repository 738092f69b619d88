"""Runs the statement that enqueues a job on the caller's own connection."""

import importlib
import inspect
from collections.abc import Mapping
from contextlib import nullcontext
from typing import Any


def _sqlalchemy_scalar(connection: Any, sql: str, argument: str) -> Any:
    text = importlib.import_module("sqlalchemy").text(sql.replace("$1::text", "CAST(:job AS text)"))
    return connection.scalar(text, {"job": argument})


def _cursor(connection: Any) -> Any:
    if hasattr(connection, "fetchone"):
        return nullcontext(connection)
    if hasattr(connection, "cursor"):
        return connection.cursor()
    raise TypeError(
        "connection is one of psycopg, SQLAlchemy or Django, or a session or a cursor, "
        f"and not {type(connection).__name__}"
    )


def _only_column(row: Any) -> str:
    return str(next(iter(row.values() if isinstance(row, Mapping) else row)))


def _expect(is_async: bool, connection: Any) -> None:
    """A statement on an async connection does nothing unless it is awaited."""
    methods = (getattr(connection, name, None) for name in ("scalar", "execute"))
    if any(map(inspect.iscoroutinefunction, methods)) != is_async:
        raise TypeError("Client takes a plain connection, and AsyncClient an async one")


def run_on(connection: Any, sql: str, argument: str) -> str:
    _expect(False, connection)
    if hasattr(connection, "scalar"):
        return str(_sqlalchemy_scalar(connection, sql, argument))
    with _cursor(connection) as cursor:
        cursor.execute(sql.replace("$1", "%s"), [argument])
        return _only_column(cursor.fetchone())


async def run_on_async(connection: Any, sql: str, argument: str) -> str:
    _expect(True, connection)
    if hasattr(connection, "scalar"):
        return str(await _sqlalchemy_scalar(connection, sql, argument))
    async with _cursor(connection) as cursor:
        await cursor.execute(sql.replace("$1", "%s"), [argument])
        return _only_column(await cursor.fetchone())
