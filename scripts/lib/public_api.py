"""Fails if the public API lacks something that a release had.

Usage: public_api.py RELEASED CURRENT, two folders of rustdoc's JSON from one toolchain.

An API is read as a set of facts, such as a function's signature or a type's `Send`. Where an
addition breaks users, as with an exhaustive enum, the list of members is a fact too.
"""

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

CRATES = ["federation_core", "federation_sdk"]
# The compiler derives these, and no stable program can name them.
UNSTABLE_TRAITS = {"Freeze", "UnsafeUnpin", "StructuralPartialEq"}

Item = dict[str, Any]


def shape(value: Any) -> Any:
    """A signature without what callers cannot see: ids, module paths and parameter names."""
    if isinstance(value, list):
        return [shape(member) for member in value]
    if not isinstance(value, dict):
        return value
    kept = {key: shape(member) for key, member in value.items() if key != "id"}
    if "path" in kept:
        kept["path"] = kept["path"].split("::")[-1]
    if isinstance(kept.get("kind"), dict) and kept["kind"].get("type", {}).get("is_synthetic"):
        # The parameter that stands for `impl Trait` is named after its spelling.
        del kept["name"]
    if "is_c_variadic" in kept:
        kept["inputs"] = [kind for _, kind in kept["inputs"]]
    return kept


class Crate:
    def __init__(self, file: Path) -> None:
        document = json.loads(file.read_text())
        self.index: dict[str, Item] = document["index"]
        self.root = self.index[str(document["root"])]

    def items(self, ids: list[int | None]) -> list[Item]:
        return [self.index[str(number)] for number in ids if str(number) in self.index]

    def facts(self, path: str, item: Item) -> Iterator[tuple[str, str]]:
        """Each fact as its subject, which an error names, and its details."""
        ((kind, inner),) = item["inner"].items()
        if kind == "use":
            path = f"{path}::{inner['name']}"
            # Another crate's item is checked in that crate.
            yield path, ""
            for target in self.items([inner["id"]]):
                yield from self.described(path, target)
        elif kind == "impl":
            yield from self.implemented(path, inner)
        else:
            yield from self.described(f"{path}::{item['name']}".lstrip(":"), item)

    def implemented(self, path: str, block: Item) -> Iterator[tuple[str, str]]:
        trait, bounds = block["trait"], json.dumps(shape([block["for"], block["generics"]]))
        if trait is None:
            for member in self.items(block["items"]):
                yield from ((name, bounds + rest) for name, rest in self.facts(path, member))
        elif not (block["is_negative"] or block["blanket_impl"]):
            trait = shape(trait)
            if trait["path"] not in UNSTABLE_TRAITS:
                yield f"{path}: {trait['path']}", bounds + json.dumps(trait)

    def described(self, path: str, item: Item) -> Iterator[tuple[str, str]]:
        ((kind, inner),) = item["inner"].items()
        yield path, ""
        members: list[Item] = []
        if kind in ("module", "trait"):
            members = self.items(inner["items"])
        if kind == "trait":
            required = sorted(it["name"] for it in members if is_required(it))
            demands = shape([inner["generics"], inner["bounds"], inner["is_dyn_compatible"]])
            yield f"what {path} requires", json.dumps([required, demands])
        elif kind in ("struct", "enum", "variant"):
            ids, is_whole = member_ids(inner)
            members = self.items(ids)
            yield path, json.dumps([kind, shape(inner.get("generics"))])
            if is_whole and "non_exhaustive" not in item["attrs"]:
                yield f"the members of {path}", json.dumps([it["name"] for it in members])
            members += self.items(inner.get("impls", []))
        elif kind == "function":
            yield path, json.dumps(shape([inner["sig"], inner["generics"], inner["header"]]))
        elif kind != "module":
            yield path, json.dumps(shape(inner))
        for member in members:
            yield from self.facts(path, member)


def is_required(member: Item) -> bool:
    ((kind, inner),) = member["inner"].items()
    return not inner[{"function": "has_body", "assoc_const": "value", "assoc_type": "type"}[kind]]


def member_ids(inner: Item) -> tuple[list[int | None], bool]:
    """The fields or variants, and whether all of them are public."""
    if "variants" in inner:
        return inner["variants"], not inner["has_stripped_variants"]
    if isinstance(inner["kind"], str):
        return [], True
    ((form, members),) = inner["kind"].items()
    if form == "tuple":
        return members, None not in members
    return members["fields"], not members["has_stripped_fields"]


def api(folder: str) -> set[tuple[str, str]]:
    crates = [Crate(Path(folder, f"{name}.json")) for name in CRATES]
    return {fact for crate in crates for fact in crate.facts("", crate.root)}


def main() -> None:
    released, current = (api(folder) for folder in sys.argv[1:])
    if broken := sorted({subject for subject, _ in released - current}):
        sys.exit("Changed or gone since the release:\n  " + "\n  ".join(broken))
    print(f"All {len(released)} facts of the released API hold.")


if __name__ == "__main__":
    main()
