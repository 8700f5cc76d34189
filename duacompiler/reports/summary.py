"""A report as plain text: its verdict, then its headlines or all of its facts."""

from collections.abc import Iterator

from duacompiler.ir_schemas.wording import amount, printable
from duacompiler.reports.headlines import headlines
from duacompiler.reports.phrases import (
    at_corner,
    at_least,
    by_output,
    class_would_do,
    draws_are,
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

Fact = tuple[str, str]


def verdict(report: Report) -> str:
    if report.passed is None:
        return "No contract was asked for" if report.draws else "Dry run: nothing was checked"
    return f"The contract holds ({report.guarantee})" if report.passed else "The contract was NOT met"


def _promise(r: Report) -> Iterator[Fact]:
    label = "Reached" if r.passed is None and r.draws else "Contract"
    start = scope_of(r)
    if r.required_agreement is not None:
        share = percent(r.required_agreement, 6)
        text = f"{start}, the class in {quoted(r.watched_outputs)} is the source's"
        text += f" on {share} of the held-out rows"
        if r.agreement_bound is not None:
            text += f", and the checked draws keep it on {share} of new inputs, on average"
        elif r.draws and not r.exact:
            text += "; nothing is promised for new inputs unless you verify with --agreement"
        yield label, text
    elif r.required_accuracy_loss is not None:
        text = f"{start}, accuracy on the held-out rows falls by at most {points(r.required_accuracy_loss)}"
        yield label, f"{text}, and the checked {draws_are(r)} lose at most as much on new inputs, on average"
    elif r.epsilon:
        measured = f"on a new input, and on {min(r.batch, r.held_out_rows or r.batch)} held-out rows at once"
        scope = measured if r.guarantee == "measured" else "on all inputs at once"
        yield label, f"{start}, the error is at most ε = {by_output(r.epsilon)}, {scope}"
    if r.uncovered_outputs:
        yield "Not covered", f"no contract covers {quoted(r.uncovered_outputs)}"
    if r.same_source is False:
        yield "Source", "differs from the one that this model was compiled from"
    yield "Inputs", r.inputs
    if r.faults:
        yield "Faults", r.faults
    if r.fixed_inputs:
        yield "Fixed", f"the optional inputs {quoted(r.fixed_inputs)} keep their defaults, and cannot be fed"
    if r.proved_bound is not None:
        claim = "the output is the source's own" if r.exact else "the bound holds if sums are exact"
        claim += ", up to rounding" * (r.exact and r.repaired)
        yield "Proof", f"{claim}, but for a probability of at most {r.proved_bound:.3g}"
    if r.repaired:
        yield "Price", "each chip must be tested, and programmed by `duac draw`; there is no mean mode"
    elif r.exact:
        yield "Price", "every unit needs a reliable max over its copies, and there is no mean mode"


def _check(r: Report) -> Iterator[Fact]:
    text = f"{r.failures:,} of {r.draws:,} {draws_are(r)} failed{at_corner(r)}"
    if r.proved_bound is not None and r.passed:
        yield "Check", f"{text}, which is consistent with the proof"
    elif r.draws:
        if r.failure_bound is not None:  # One tested chip bounds no share of chips.
            text += f", so the failure rate is at most {percent(r.failure_bound)}"
        if r.row_draws:
            text += f"; on single rows {r.row_failures:,} of {r.row_draws:,}"
            text += f", at most {percent(r.row_failure_bound)}"
        if r.agreement_bound is not None:
            text += f"; new inputs agree at least {at_least(r.agreement_bound)} of the time"
        if r.accuracy_loss_bound is not None:
            text += f"; {loss_on_new_inputs(r.accuracy_loss_bound)}"
        yield "Check", f"{text} (confidence {r.confidence:g}{f', attempt {r.attempts}' * (r.attempts > 1)})"
    if r.yield_ is not None and r.yield_bound is not None:
        text = f"{at_least(r.yield_)} of {draws_are(r)} work, each on {r.rows_per_draw:,} held-out rows"
        yield "Yield", f"{text}; the lower bound is {at_least(r.yield_bound)}"
    if r.passed is False:
        yield "Would pass", would_pass(r)


def _size(r: Report) -> Iterator[Fact]:
    parts = f"{amount(r.filters)} {'cells' if r.crossbar else 'filters'}"
    yield "Size", f"{growth(r)}; {parts}" + (f", in {r.terms:,} terms" if r.terms else "")
    if r.scale_range and r.reliable_numbers:
        numbers, (low, high) = amount(r.reliable_numbers), r.scale_range
        others = "offsets" if r.repaired else "offsets and gains"
        yield "Scales", f"from {low:.3g} to {high:.3g}; with {others}, {numbers} reliable numbers"
    if r.repaired and (absent := sum(layer.weights_without_copies or 0 for layer in r.layers)):
        yield "Left out", f"{absent:,} of the source's weights have no copy"
    if r.construction:
        yield "Built as", r.construction
    if r.uniform_copies and r.first_order_minimum_edges:
        uniform = f"one count for all would need about {amount(r.uniform_copies)} copies"
        yield "Compare", f"{uniform}; the first-order minimum is {amount(r.first_order_minimum_edges)} edges"
    if with_remedy(r):
        yield "Smaller", with_remedy(r)
    if r.measured_edges:
        yield (
            "Compare",
            f"the proof costs {factor(r.edges / r.measured_edges)} times a measured contract's edges",
        )


def _quality(r: Report) -> Iterator[Fact]:
    if r.unprotected_error:
        single = "one pair a weight" if r.crossbar else "plain dropout"
        yield (
            "Unprotected",
            f"{single}{' without repair' * r.repaired} errs by {by_output(r.unprotected_error)}",
        )
    if r.lq_error:
        yield "L2 error", by_output({name: norms["2"] for name, norms in r.lq_error.items()})
    if r.mean_mode_error:
        cause = (
            "a crossbar clips and rounds its weights" if r.crossbar else "this method does not keep mean mode"
        )
        caveat = f"; {cause}" * (r.keeps_mean_mode is False)
        yield "Mean mode", by_output(r.mean_mode_error) + caveat
    if r.agreement is not None:
        hint = "; if only the class matters, --agreement 0.99 is usually far smaller" * class_would_do(r)
        yield "Top class", f"agrees with the source on {r.agreement:.2%} of inputs{hint}"
    if r.accuracy is not None and r.source_accuracy is not None:
        yield "Accuracy", f"{r.accuracy:.2%}, and {r.source_accuracy:.2%} for the source on the same rows"


def _conditions(r: Report) -> Iterator[Fact]:
    if rates := r.tolerated_drop_rates:
        ranges = (f"{low:.6g} to {high:.6g} where {rate} was assumed" for rate, (low, high) in rates.items())
        basis = "" if r.exact else " (an estimate" + ", for an ε 10% larger" * (r.passed is None) + ")"
        basis = " (higher rates were not tried)" if r.repaired and not r.exact else basis
        yield "Tolerates", f"true drop rates of {', '.join(ranges)}{basis}"
    if r.assumed_reliable:
        yield "Reliable", f"assumed for {', '.join(r.assumed_reliable)}"
    if r.cpu_fallback:
        yield "On the CPU", f"{r.provider} leaves these operators to the CPU: {', '.join(r.cpu_fallback)}"
    if r.estimated_check_seconds is not None and r.file_bytes:
        check = f"a check of roughly {r.estimated_check_seconds:.0f} s"
        yield "Cost", f"a file of {r.file_bytes / 1e6:.3g} MB with fused filters, and {check}"
    if r.output:
        yield "Wrote", f"{r.output} (--filters {r.filter_mode})"


def facts(report: Report) -> list[Fact]:
    """Labelled statements, for the verbose summary and for the page."""
    return [fact for part in (_promise, _check, _size, _quality, _conditions) for fact in part(report)]


def summarize(report: Report, verbose: bool = False) -> str:
    shown = facts(report) if verbose else headlines(report)
    lines = [verdict(report), *(f"  {label:<12}{text}" for label, text in shown)]
    return "\n".join(map(printable, lines))
