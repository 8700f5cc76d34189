"""The lines that a person reads after a run: at most seven, in plain words.

Each line answers one question, and is made of clauses. A new feature adds a clause to the line whose
question it answers, so the summary does not grow. `summary.facts` has the full statements.
"""

from collections.abc import Iterator

from duacompiler.ir_schemas.wording import amount
from duacompiler.reports.phrases import (
    at_corner,
    at_least,
    by_output,
    class_would_do,
    draws_are,
    drop_rates,
    factor,
    growth,
    loss_on_new_inputs,
    percent,
    points,
    quoted,
    scope_of,
    with_remedy,
    would_pass,
)
from duacompiler.reports.report import Report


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
