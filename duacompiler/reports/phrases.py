"""Numbers and findings in words, as the short summary, the verbose one and the page all give them."""

import math
from collections.abc import Iterable

from duacompiler.checking.bounds import fewest_draws
from duacompiler.ir_schemas.wording import amount, listed
from duacompiler.reports.report import Report

KINDS_SHOWN = 4
_LARGE = 20  # The growth from which a summary suggests smaller networks


def by_output(values: dict[str, float]) -> str:
    return ", ".join(f"{value:.4g} on {name!r}" for name, value in values.items())


def quoted(names: tuple[str, ...]) -> str:
    return ", ".join(map(repr, names))


def percent(share: float | None, digits: int = 3) -> str:
    return f"{100 * (share or 0):.{digits}g}%"


def at_least(share: float) -> str:
    return f"{math.floor(1e4 * share + 1e-9) / 100:g}%"


def factor(ratio: float) -> str:
    return amount(ratio) if ratio >= 100 else f"{ratio:.3g}"


def points(loss: float) -> str:
    return f"{loss:g} point{'s' * (loss != 1)}"


def loss_on_new_inputs(bound: float) -> str:
    return f"new inputs lose at most {points(max(0, math.ceil(100 * bound)) / 100)} on average"


def drop_rates(rates: Iterable[float]) -> str:
    shown = [f"{rate:g}" for rate in sorted(set(rates))]
    if len(shown) > 1:
        return f"drop rates of {listed(shown, KINDS_SHOWN)}, by layer"
    return "".join(f"a drop rate of {rate}" for rate in shown)


def draws_are(r: Report) -> str:
    return "chips" if r.crossbar or r.repaired else "draws"


def scope_of(r: Report) -> str:
    """The draws that a promise speaks of. A tested chip without noise has only one."""
    after = " after repair" * r.repaired
    if r.draws and r.failure_bound is None:
        return f"on this chip{after}" + f", for all but {percent(r.delta, 6)} of inputs and batches" * (
            not r.by_class
        )
    return f"in all but {percent(r.delta, 6)} of {draws_are(r)}{after}"


def at_corner(r: Report) -> str:
    """A failed check stops at the first corner that fails."""
    return f" at the weakest of {r.corners} corners{' tried' * (r.passed is False)}" * (r.corners > 1)


def growth(r: Report) -> str:
    if r.crossbar:
        each = f"{factor(r.growth)} pair{'s' * (factor(r.growth) != '1')} a weight"
        tiles = f", in {amount(r.tiles)} tile{'s' * (r.tiles > 1)}" if r.tiles else ""
        return f"{amount(r.edges)} pairs of cells, {each}{tiles}"
    text = f"{amount(r.edges)} edges"
    if not r.source_edges:
        return text
    return f"{text}, {factor(r.growth)} times the source's {r.source_edges:,}"


def would_pass(r: Report) -> str:
    return r.passing_option or "nothing: some outputs are NaN or infinite"


def class_would_do(r: Report) -> bool:
    """Whether a large network was built for an ε, though the rows could show that the class is kept."""
    kept = (r.agreement or 0) >= 0.99 and r.independent_rows >= fewest_draws(0.01, 1 - r.confidence)
    return bool(r.passed and not r.by_class and kept and r.growth > _LARGE)


def with_remedy(r: Report) -> str:
    """What a large network that is blind to its faults could be built with, if anything."""
    if not r.remedy or r.growth <= _LARGE:
        return ""
    condition = "chips are tested" if r.remedy == "--repair" else "a max can be reliable"
    estimate = r.estimated_repair_growth
    gain = "far smaller" if estimate is None else f"estimated growth {factor(estimate)}"
    return f"{r.remedy} if {condition} ({gain})"
