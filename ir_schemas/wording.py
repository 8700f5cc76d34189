"""Values as messages, summaries and listings show them."""

from collections.abc import Sequence
from decimal import Decimal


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
