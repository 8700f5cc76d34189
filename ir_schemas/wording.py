"""Values as messages, summaries and listings show them."""

from collections.abc import Sequence
from decimal import Decimal
from typing import Any


def printable(text: str) -> str:
    """Text from a user's file, with control characters escaped so that a terminal shows them."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def listed(items: Sequence[str], most: int) -> str:
    return ", ".join(items[:most]) + ", …" * (len(items) > most)


def spelled(shape: Sequence[int | str | None]) -> str:
    return "[" + ", ".join("?" if size is None else str(size) for size in shape) + "]"


def amount(number: int | float) -> str:
    """A count of any size, as people read it."""
    return f"{round(number):,}" if number < 10**12 else f"{Decimal(number):.2e}"


def span(values: Any) -> str:
    """The least and the largest of a number, a sequence or an array."""
    import numpy as np  # The command line loads this module before it needs NumPy.

    low, high = float(np.min(values)), float(np.max(values))
    return f"{low:.6g}" if low == high else f"{low:.6g}..{high:.6g}"
