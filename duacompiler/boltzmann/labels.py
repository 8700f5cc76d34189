"""The labels of variables, which may be anything that dimod can serialize."""

import re
from collections.abc import Collection, Hashable, Iterable, Set
from numbers import Integral, Real
from typing import Any

from duacompiler.ir_schemas.errors import DuacError


def plain(label: object) -> Any:
    """The label as dimod reads it back from JSON: numbers are Python's own, and collections are tuples."""
    if isinstance(label, str):
        return str(label)
    if isinstance(label, Real):
        return int(label) if isinstance(label, Integral) else float(label)
    if isinstance(label, Collection):
        return tuple(map(plain, sorted(label, key=natural) if isinstance(label, Set) else label))
    return label


def natural(label: object) -> tuple[Any, ...]:
    """A sort key that puts integers first, and x2 before x10."""
    if isinstance(label, Integral):
        return 0, label
    text = str(plain(label))
    return 1, re.sub(r"[0-9]+", lambda digits: digits[0].zfill(20), text), text, type(label).__name__


def names_of(labels: Iterable[Hashable]) -> tuple[str, ...]:
    """The labels as text. Where 1 and "1" are both labels, strings keep their quotes."""
    labels = list(labels)
    names = tuple(str(plain(label)) for label in labels)
    return names if len(set(names)) == len(names) else tuple(map(repr, labels))


def is_storable(label: object) -> bool:
    value = plain(label)
    return all(map(is_storable, value)) if isinstance(value, tuple) else isinstance(value, str | Real | None)


def storable(labels: Iterable[Hashable]) -> list[Any]:
    """The labels for a JSON file, in which they must stay distinct."""
    seen: dict[Any, Hashable] = {}
    for label in labels:
        if not is_storable(label):
            raise DuacError(f"the label {label!r} cannot be stored; use text, numbers, or tuples of these")
        if (value := plain(label)) in seen:
            raise DuacError(f"the labels {seen[value]!r} and {label!r} are the same in JSON; rename one")
        seen[value] = label
    return list(seen)
