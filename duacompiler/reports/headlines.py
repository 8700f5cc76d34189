"""The lines that a person reads after a run: at most seven, in plain words.

Each line answers one question, and is made of clauses. A new feature adds a clause to the line whose
question it answers, so the summary does not grow. `summary.facts` has the full statements.
"""

import math
from collections.abc import Iterable, Iterator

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


def _promise(r: Report) -> Iterator[str]:
    start = scope_of(r)
    if r.exact:
        yield f"{start}, the values of {quoted(r.watched_outputs)} are the source's own, up to rounding"
    elif r.required_agreement is not None:
        share = percent(r.required_agreement, 6)
        yield f"{start}, {share} of the held-out rows keep their class in {quoted(r.watched_outputs)}"
        if r.agreement_bound is None and r.draws:
            yield "nothing is promised for new inputs"
    elif r.required_accuracy_loss is not None:
        yield f"{start}, accuracy on the held-out rows falls by at most {points(r.required_accuracy_loss)}"
    elif r.epsilon:
        scope = "a new input" if r.guarantee == "measured" else "every input below"
        yield f"{start}, the error on {scope} is at most {by_output(r.epsilon)}"
    if r.uncovered_outputs:
        yield f"no contract covers {quoted(r.uncovered_outputs)}"


def _inputs(r: Report) -> Iterator[str]:
    yield r.inputs
    if r.fixed_inputs:
        yield f"fixed at their defaults: {quoted(r.fixed_inputs)}"


def _bounds(r: Report) -> Iterator[str]:
    if r.yield_bound is not None and (r.crossbar or r.repaired or r.by_class):
        yield f"the yield is at least {at_least(r.yield_bound)}"
    if r.agreement_bound is not None:
        yield f"on average {at_least(r.agreement_bound)} or more of new inputs keep their class"
    elif r.accuracy_loss_bound is not None:
        yield loss_on_new_inputs(r.accuracy_loss_bound)
    elif not r.by_class:
        bound = max(r.failure_bound or 0, r.row_failure_bound or 0)
        where = " on a new input" * (r.crossbar or r.repaired)
        yield f"the chance that one fails{where} is at most {percent(bound)}"


def _evidence(r: Report) -> Iterator[str]:
    rows, sure = f"{r.rows_per_draw:,} rows", f"({percent(r.confidence, 6)} confidence)"
    failed = f"{r.failures:,} of {r.draws:,} draws{f' of {rows}' * (not r.by_class)} failed"
    if r.crossbar or r.repaired:
        kind = "tested" if r.failure_bound is None else "simulated"
        verb = "stay within that error" if r.passed is None else "work"
        failed = f"{r.draws - r.failures:,} of {r.draws:,} {kind} chips {verb}"
        failed += f" on {rows} each" * (not r.by_class)
    failed += at_corner(r)
    if r.proved_bound is not None:
        caveat = "" if r.exact else ", if sums are exact"
        yield f"a proof that at most {percent(r.proved_bound)} of {draws_are(r)} fail{caveat}"
        if r.draws:
            yield f"in a check, {failed}"
    elif r.draws:
        yield failed
        yield f"{'; '.join(_bounds(r))} {sure}"
    if r.cpu_fallback:
        yield f"{r.provider} left {', '.join(r.cpu_fallback)} to the CPU"


def _size(r: Report) -> Iterator[str]:
    yield growth(r)
    if r.accuracy is not None and r.source_accuracy is not None:
        yield f"accuracy {r.accuracy:.2%}, against the source's {r.source_accuracy:.2%}"
    elif r.crossbar and r.agreement is not None and r.required_agreement is None:
        yield f"{r.agreement:.2%} of rows keep their class"
    if r.keeps_mean_mode is False and not (r.exact or r.crossbar or r.repaired):
        yield "this method does not keep mean mode"


def _assumes(r: Report) -> Iterator[str]:
    if r.same_source is False:
        yield "the given source, which differs from the one that this model was compiled from"
    if faults := r.faults or drop_rates(layer.drop_rate for layer in r.layers):
        about = "" if r.exact or r.repaired else "about "
        spans = r.tolerated_drop_rates.values() if r.passed and len(r.tolerated_drop_rates) == 1 else ()
        yield faults + "".join(f" (tolerates {about}{a:.6g} to {b:.6g})" for a, b in spans)
    if r.reliable_numbers:
        kinds = "scales and offsets" if r.repaired else "scales, offsets and gains"
        yield f"{amount(r.reliable_numbers)} reliable {kinds}"
    if r.repaired:
        yield "a true fault map of each chip"
    elif r.exact:
        yield "a reliable max for each unit"
    yield "no other part fails" if faults else "only parts with filters fail"


def _next(r: Report) -> Iterator[str]:
    if r.passed is False:
        yield would_pass(r)
    elif r.estimated_check_seconds is not None and r.file_bytes:
        cost = f"{r.file_bytes / 1e6:.3g} MB, in a check of roughly {r.estimated_check_seconds:.0f} s"
        yield f"without --dry-run to build a file of about {cost}"
    elif r.passed is None:
        with_labels = ", --accuracy-loss" * (r.accuracy is not None)
        yield f"--epsilon{with_labels} or --agreement to ask for a contract"
    elif r.measured_edges and r.edges > r.measured_edges:
        yield f"without --prove for about {factor(r.edges / r.measured_edges)} times fewer edges"
    elif class_would_do(r):
        yield "--agreement 0.99 if only the class matters" + ", which is usually far smaller" * (
            not with_remedy(r)
        )
    elif not with_remedy(r):
        yield "--verbose for the details, or --report FILE.html for charts"
    if r.passed is not False and with_remedy(r):
        yield with_remedy(r)


def _written(r: Report) -> Iterator[str]:
    if r.output:
        yield f"{r.output} (--filters {r.filter_mode})"


def headlines(r: Report) -> list[tuple[str, str]]:
    lines = {
        "Promise" if r.passed else "Reached" if r.passed is None and r.draws else "Asked for": _promise,
        "Inputs": _inputs,
        "Evidence": _evidence,
        "Size": _size,
        "Assumes": _assumes,
        "Would pass" if r.passed is False else "Try": _next,
        "Wrote": _written,
    }
    return [(label, text) for label, clauses in lines.items() if (text := "; ".join(clauses(r)))]
