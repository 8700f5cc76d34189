"""Matches the columns of a table by name to those that a model was compiled with."""

from collections import Counter
from collections.abc import Sequence

from duacompiler.ir_schemas.errors import DuacError


def positions(names: Sequence[str], wanted: Sequence[str]) -> list[int]:
    """Where each wanted column stands among `names`. Without names on both sides, every column stays."""
    unnamed = (_numbered(names) or _numbered(wanted)) and set(names).isdisjoint(wanted)
    if unnamed or list(names) == list(wanted):
        return list(range(len(names)))
    folded = {name.casefold(): name for name in wanted}
    if not set(names).issuperset(wanted) and len(folded) == len(set(wanted)):
        names = [folded.get(name.casefold(), name) for name in names]
    counts, uses = Counter(names), Counter(wanted)
    if missing := [name for name in wanted if name not in counts]:
        more = f" and {len(missing) - 5} more" * (len(missing) > 5)
        raise DuacError(
            f"the data lack the column {', '.join(map(repr, missing[:5]))}{more}, which the model was "
            "compiled with; use the same names, or give the columns in order and without names"
        )
    if repeated := [name for name in wanted if counts[name] > 1 or uses[name] > 1]:
        raise DuacError(f"several columns are named {repeated[0]!r}, so they cannot be matched by name")
    place = {name: index for index, name in enumerate(names)}
    return [place[name] for name in wanted]


def _numbered(names: Sequence[str]) -> bool:
    """Whether these are no names at all, or the 0, 1, 2, … that pandas gives to unnamed columns."""
    return all(name == str(index) for index, name in enumerate(names))
