"""Says how long a long request will take, and refuses one past the limit, before its work starts."""

import logging

from duacompiler.ir_schemas.errors import TooLargeError
from duacompiler.options.networks import DEFAULT_MAX_HOURS

_WORTH_SAYING = 60  # Seconds
_UNITS = ("days", 86400), ("hours", 3600), ("minutes", 60), ("seconds", 1)


def duration(seconds: float) -> str:
    unit, size = next((unit for unit in _UNITS if seconds >= 2 * unit[1]), _UNITS[-1])
    return f"{seconds / size:,.0f} {unit}" if seconds >= 2 else f"{seconds:.2g} {unit}"


def announce(work: str, seconds: float, remedy: str, max_hours: float | None, spread: bool = False) -> None:
    """Work that is `spread` over workers, whose number we do not know, has no limit unless one is given."""
    cost, hours = f"{work} would take about {duration(seconds)} on one machine", seconds / 3600
    limit = max_hours or (float("inf") if spread else DEFAULT_MAX_HOURS)
    if hours > limit:
        raise TooLargeError(
            f"{cost}, past the limit of {duration(3600 * limit)}; {remedy}, "
            f"or allow it with --max-hours {int(1.2 * hours) + 1}"
        )
    if seconds >= _WORTH_SAYING:
        logging.getLogger("duacompiler").warning("duac: %s", cost)
