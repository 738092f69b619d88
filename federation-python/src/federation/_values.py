"""Writes values as JSON, and times as milliseconds."""

import dataclasses
import json
import math
from collections.abc import Mapping
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from pathlib import PurePath
from typing import Any, Literal
from uuid import UUID

Seconds = float | timedelta
Priority = Literal["normal", "high"]

_MAX_TEXT_LENGTH = 60_000
_MASK = "*" * 10
_LONGEST_MS = 2**53


class Json(str):
    """Text that is JSON already."""


def _plain(value: Any) -> object:
    if hasattr(value, "model_dump") and not isinstance(value, type):
        dumped = value.model_dump(mode="json", by_alias=True)
        if _MASK in str(dumped) and f"'{_MASK}')" in repr(value):
            raise TypeError("it has a secret, which pydantic would write as stars")
        return dumped
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, UUID | Decimal | PurePath):
        return str(value)
    if isinstance(value, set | frozenset):
        # A set's own order differs between processes, and would give a step another input.
        return sorted(value, key=_ENCODER.encode)
    if isinstance(value, Mapping):
        return dict(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"it has a value of type {type(value).__name__}")


_ENCODER = json.JSONEncoder(
    default=_plain, ensure_ascii=False, allow_nan=False, separators=(",", ":")
)


def to_json(value: object, what: str) -> Json:
    """Raises TypeError or ValueError, with `what` as the subject of its message."""
    try:
        text = _ENCODER.encode(value)
        if not text.isascii():
            text.encode()
    except TypeError as error:
        raise TypeError(f"{what} cannot be written as JSON: {error}") from None
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{what} cannot be written as JSON: {error}") from None
    return Json(text)


def json_object(**fields: object) -> Json:
    """An object without the fields that are None. Those that are `Json` go in as they are."""
    plain = {name: it for name, it in fields.items() if it is not None and type(it) is not Json}
    members = [f'"{name}":{it}' for name, it in fields.items() if type(it) is Json]
    if plain:
        members.append(to_json(plain, "an argument")[1:-1])
    return Json("{" + ",".join(members) + "}")


def sendable(text: str) -> str:
    """Shortens the text, and replaces any half of a surrogate pair, as in a file's name."""
    if len(text) > _MAX_TEXT_LENGTH:
        half = _MAX_TEXT_LENGTH // 2
        text = f"{text[:half]} … {text[-half:]}"
    return text.encode(errors="replace").decode()


def milliseconds(length: Seconds | None) -> int | None:
    if length is None:
        return None
    seconds = length.total_seconds() if isinstance(length, timedelta) else float(length)
    return math.ceil(min(max(seconds * 1000, 0), _LONGEST_MS))
