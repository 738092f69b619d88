import json
import random
from dataclasses import dataclass, field
from datetime import date
from decimal import Decimal
from enum import Enum
from typing import Literal, TypedDict

import pydantic
import pytest

from federation._decoding import Misfit, decoder
from federation._values import to_json


class Kind(Enum):
    SCAN = "scan"


class Size(TypedDict):
    width: float


class Owner(pydantic.BaseModel):
    name: str = pydantic.Field(alias="Name")


@dataclass
class Node:
    kind: Kind
    day: date | None = None
    sizes: dict[int, Size] = field(default_factory=dict)
    pair: tuple[Decimal, Literal["a", 1]] = (Decimal(0), 1)
    tags: frozenset[str] = frozenset()
    owner: Owner | None = None
    children: list["Node"] = field(default_factory=list)


def any_node(draw, depth=0):
    return Node(
        Kind.SCAN,
        draw.choice([None, date.fromordinal(draw.randint(1, 800_000))]),
        {draw.randint(-9, 9): Size(width=draw.random()) for _ in range(draw.randint(0, 2))},
        (Decimal(draw.randint(0, 10**25)) / 1000, draw.choice(["a", 1])),
        frozenset(draw.sample("aé\n\0\u2028", 2)),
        draw.choice([None, Owner(Name="x")]),
        [any_node(draw, depth + 1) for _ in range(draw.randint(0, 2 - depth))],
    )


def test_a_value_comes_back_from_json_as_it_was():
    draw = random.Random(1)
    for node in (any_node(draw) for _ in range(200)):
        assert decoder(Node)(json.loads(to_json(node, "it"))) == node


@pytest.mark.parametrize(
    ("fields", "fault"),
    [
        ({"kind": "fax"}, "field kind: expected 'scan'"),
        ({"day": "31/01/2024"}, "field day: expected a date"),
        ({"sizes": {"1": {"width": True}}}, "field sizes.1.width: expected float, and found bool"),
        ({"pair": [1, True]}, "field pair.1: expected 'a' or 1"),
        ({"tags": "ab"}, "field tags: expected list, and found str"),
        ({"owner": {"Name": 1}}, "field owner.Name: Input should be a valid string"),
        ({"children": [{}]}, "field children.0.kind: it is missing"),
    ],
)
def test_a_misfit_names_its_field(fields, fault):
    with pytest.raises(Misfit) as misfit:
        decoder(Node)({"kind": "scan", "unknown": 1, **fields})
    assert str(misfit.value) == fault


@pytest.mark.parametrize("value", [b"a", float("nan"), "\ud800", {(1, 2): 3}, object()])
def test_what_json_cannot_hold_is_refused(value):
    with pytest.raises((TypeError, ValueError), match="the payload cannot be written as JSON"):
        to_json([value], "the payload")
