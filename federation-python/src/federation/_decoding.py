"""Checks a JSON value against an annotation, and builds the annotated type from it."""

import dataclasses
import json
import types
import typing
from collections import abc
from collections.abc import Callable
from datetime import date, datetime, time
from decimal import Decimal
from enum import Enum
from pathlib import Path
from typing import Annotated, Any, Literal, Union, get_args, get_origin, get_type_hints
from uuid import UUID

Decoder = Callable[[Any], Any]

_FROM_TEXT: dict[object, Decoder] = {
    datetime: datetime.fromisoformat,
    date: date.fromisoformat,
    time: time.fromisoformat,
    UUID: UUID,
    Path: Path,
}
_COLLECTIONS: dict[object, Decoder] = {
    list: list,
    abc.Sequence: list,
    set: set,
    frozenset: frozenset,
    tuple: tuple,
}


class Misfit(Exception):
    """A value does not fit its annotation."""

    def __init__(self, fault: str, path: tuple[str | int, ...] = ()) -> None:
        super().__init__(fault)
        self.fault, self.path = fault, path

    def __str__(self) -> str:
        return f"field {'.'.join(map(str, self.path))}: {self.fault}" if self.path else self.fault


def decoder(annotation: Any, begun: dict[type, Decoder] | None = None) -> Decoder:
    """Raises TypeError for an annotation that JSON cannot fill."""
    begun = {} if begun is None else begun
    origin, arguments = get_origin(annotation) or annotation, get_args(annotation)
    if origin in (Any, object) or isinstance(origin, typing.TypeVar):
        return lambda value: value
    if origin is Annotated:
        return decoder(arguments[0], begun)
    if inner := getattr(origin, "__supertype__", getattr(origin, "__value__", None)):
        return decoder(inner, begun)
    if origin in (None, type(None)):
        return _one_of([None])
    if origin in (bool, int, str):
        return lambda value: _expect(value, origin)
    if origin is float:
        return _converting(lambda value: float(_expect(value, float, int)), "a number")
    if origin is Decimal:
        return _converting(lambda it: Decimal(str(_expect(it, str, int, float))), "a number")
    if origin in _FROM_TEXT:
        return _converting(lambda it: _FROM_TEXT[origin](_expect(it, str)), f"a {origin.__name__}")
    if origin is Literal:
        return _one_of(list(arguments))
    if origin in (Union, types.UnionType):
        return _union([decoder(it, begun) for it in arguments if it is not type(None)], arguments)
    if isinstance(origin, type) and issubclass(origin, tuple) and hasattr(origin, "_fields"):
        hints = get_type_hints(origin)
        items = _tuple([decoder(hints.get(name, Any), begun) for name in origin._fields])
        return lambda value: origin(*items(value))
    if origin is tuple and arguments and arguments[-1] is not ...:
        return _tuple([decoder(it, begun) for it in arguments])
    if origin in _COLLECTIONS:
        item, collect = decoder(arguments[0] if arguments else Any, begun), _COLLECTIONS[origin]
        return lambda it: collect(_at(n, item, one) for n, one in enumerate(_expect(it, list)))
    if origin in (dict, abc.Mapping):
        return _mapping(*(arguments or (Any, Any)), begun=begun)
    if isinstance(origin, type) and issubclass(origin, Enum):
        known = _one_of([member.value for member in origin])
        return lambda value: origin(known(value))
    if hasattr(origin, "model_validate_json"):
        return lambda value: _model(origin, value)
    if isinstance(origin, type) and (
        dataclasses.is_dataclass(origin) or typing.is_typeddict(origin)
    ):
        return begun.get(origin) or _record(origin, begun)
    raise TypeError(f"JSON cannot be read as {annotation!r}")


def _expect(value: Any, *kinds: type) -> Any:
    if type(value) in kinds:
        return value
    found = "null" if value is None else type(value).__name__
    raise Misfit(f"expected {kinds[0].__name__}, and found {found}")


def _at(place: str | int, decode: Decoder, value: Any) -> Any:
    try:
        return decode(value)
    except Misfit as misfit:
        raise Misfit(misfit.fault, (place, *misfit.path)) from None


def _converting(convert: Decoder, expected: str) -> Decoder:
    def decode(value: Any) -> Any:
        try:
            return convert(value)
        except (ValueError, ArithmeticError):
            raise Misfit(f"expected {expected}") from None

    return decode


def _one_of(allowed: list[Any]) -> Decoder:
    def decode(value: Any) -> Any:
        if any(type(it) is type(value) and it == value for it in allowed):
            return value
        raise Misfit(f"expected {' or '.join(map(repr, allowed))}")

    return decode


def _union(choices: list[Decoder], annotations: tuple[Any, ...]) -> Decoder:
    def decode(value: Any) -> Any:
        if type(value) in annotations:
            return value
        fits, misfits = [], []
        for choice in choices:
            try:
                fits.append(choice(value))
            except Misfit as misfit:
                misfits.append(misfit)
        if fits:
            # Of several records, the one that leaves out the fewest fields was meant.
            names = value if isinstance(value, dict) else ()
            return max(fits, key=lambda it: sum(hasattr(it, name) for name in names))
        # The choice that got furthest is the one that was probably meant.
        raise max(misfits, key=lambda it: len(it.path))

    return decode


def _tuple(items: list[Decoder]) -> Decoder:
    def decode(value: Any) -> Any:
        if len(_expect(value, list)) != len(items):
            raise Misfit(f"expected {len(items)} items, and found {len(value)}")
        return tuple(_at(n, item, value[n]) for n, item in enumerate(items))

    return decode


def _mapping(keys: Any, values: Any, *, begun: dict[type, Decoder]) -> Decoder:
    own, whole = decoder(keys, begun), _converting(int, "a whole number")
    is_whole = isinstance(keys, type) and issubclass(keys, int)
    key: Decoder = (lambda text: own(whole(text))) if is_whole else own
    item = decoder(values, begun)
    return lambda it: {_at(k, key, k): _at(k, item, v) for k, v in _expect(it, dict).items()}


def _model(model: Any, value: Any) -> Any:
    try:
        return model.model_validate_json(json.dumps(value))
    except ValueError as error:
        if not hasattr(error, "errors"):
            raise
        first = error.errors()[0]
        raise Misfit(first["msg"], first["loc"]) from None


def _record(kind: Any, begun: dict[type, Decoder]) -> Decoder:
    """A field that the type does not have is left out, so that a producer can add one first."""
    fields: dict[str, Decoder] = {}
    hints, late = get_type_hints(kind), set[str]()
    if dataclasses.is_dataclass(kind):
        given = [it for it in dataclasses.fields(kind) if it.init]
        hints = {it.name: hints[it.name] for it in dataclasses.fields(kind)}
        late = hints.keys() - {it.name for it in given}
        absent = dataclasses.MISSING
        required = [it.name for it in given if it.default is it.default_factory is absent]
    else:
        required = sorted(kind.__required_keys__)
    build: Callable[..., Any] = kind

    def decode(value: Any) -> Any:
        _expect(value, dict)
        for name in required:
            if name not in value:
                raise Misfit("it is missing", (name,))
        known = {name: _at(name, fields[name], it) for name, it in value.items() if name in fields}
        try:
            built = build(**{name: it for name, it in known.items() if name not in late})
        except (ValueError, TypeError, AssertionError) as error:
            raise Misfit(str(error)) from None
        for name in late & known.keys():
            object.__setattr__(built, name, known[name])
        return built

    # A type may contain itself.
    begun[kind] = decode
    fields.update({name: decoder(hint, begun) for name, hint in hints.items()})
    return decode
