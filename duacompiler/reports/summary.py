"""A report in a few lines of plain text."""

from duacompiler.exporting.limits import amount
from duacompiler.ir_schemas.errors import printable
from duacompiler.reports.report import Report


def by_output(values: dict[str, float]) -> str:
    return ", ".join(f"{value:.4g} on {name!r}" for name, value in values.items())


def verdict(report: Report) -> str:
    if report.passed is None:
        return "Dry run: nothing was checked" if not report.draws else "No contract was asked for"
    return f"The contract holds ({report.guarantee})" if report.passed else "The contract was NOT met"


def _promise(report: Report) -> str:
    but = f"in all but {100 * report.delta:.4g}% of draws"
    if report.required_agreement is not None:
        return f"{but}, the top class is the source's on {100 * report.required_agreement:.4g}% of the held-out inputs"
    if not report.epsilon:
        return "none"
    scope = (
        "on one new input, and on a batch of"
        if report.guarantee == "measured"
        else "on all inputs at once, checked in batches of"
    )
    return f"{but}, the error is at most ε = {by_output(report.epsilon)}, {scope} {report.batch}"


def _check(report: Report) -> str:
    text = f"{report.failures:,} of {report.draws:,} draws failed, so the failure rate is at most "
    text += f"{100 * (report.failure_bound or 0):.3g}%"
    if report.exact and report.failure_bound == report.proved_bound:
        return f"{report.failures:,} of {report.draws:,} draws failed, which is consistent with the proof"
    if report.row_draws:
        text += f"; on single rows {report.row_failures:,} of {report.row_draws:,}, at most {100 * (report.row_failure_bound or 0):.3g}%"
    return (
        f"{text} (confidence {report.confidence:g}"
        + f", attempt {report.attempts}" * (report.attempts > 1)
        + ")"
    )


def facts(report: Report) -> list[tuple[str, str]]:
    """Labelled statements, for the summary and for the page."""
    r = report
    lines = [("Reached" if r.passed is None and r.draws else "Contract", _promise(r)), ("Inputs", r.inputs)]

    def add(label: str, condition: object, text: str) -> None:
        if condition:
            lines.append((label, text))

    if r.proved_bound is not None:
        claim = "the output is the source's own" if r.exact else "the bound holds in exact arithmetic"
        add("Proof", True, f"{claim}, but for a probability of at most {r.proved_bound:.3g}")
    add("Price", r.exact, "every unit needs a reliable max over its copies, and there is no mean mode")
    if r.draws:
        add("Check", True, _check(r))
    if r.passed is False:
        add("Would pass", True, r.passing_option or "nothing: some outputs are NaN or infinite")
    if r.edges:
        growth = f", {amount(r.growth) if r.growth >= 1000 else f'{r.growth:.3g}'} times the source's {r.source_edges:,}"
        terms = f", in {r.terms:,} terms" if r.terms else ""
        add(
            "Size",
            True,
            f"{amount(r.edges)} edges{growth * bool(r.source_edges)}; {amount(r.filters)} filters{terms}",
        )
    add("Built as", r.construction, r.construction)
    if r.uniform_copies and r.first_order_minimum_edges:
        least = r.first_order_minimum_edges / r.source_edges
        add(
            "Compare",
            True,
            f"one count for all would need about {amount(r.uniform_copies)} copies; the first-order minimum is a growth of {least:,.1f}",
        )
    if r.measured_edges:
        add(
            "Compare",
            True,
            f"the proof costs {r.edges / r.measured_edges:,.3g} times the edges of a measured contract",
        )
    add("Unprotected", r.unprotected_error, f"plain dropout errs by {by_output(r.unprotected_error or {})}")
    add("L2 error", r.lq_error, by_output({name: norms["2"] for name, norms in r.lq_error.items()}))
    if r.mean_mode_error:
        add(
            "Mean mode",
            True,
            by_output(r.mean_mode_error)
            + "; this method does not keep mean mode" * (r.keeps_mean_mode is False),
        )
    if r.agreement is not None:
        wasteful = (
            r.passed
            and r.required_agreement is None
            and r.agreement >= 0.99
            and r.growth > 20
            and r.guarantee == "measured"
        )
        hint = "; if only the class matters, --agreement 0.99 gives a far smaller network"
        add(
            "Top class",
            True,
            f"agrees with the source on {100 * r.agreement:.2f}% of inputs" + hint * bool(wasteful),
        )
    if r.accuracy is not None and r.source_accuracy is not None:
        add(
            "Accuracy",
            True,
            f"{100 * r.accuracy:.2f}%, and {100 * r.source_accuracy:.2f}% for the source on the same rows",
        )
    ranges = [
        f"{low:.6g} to {high:.6g} where {rate} was assumed"
        for rate, (low, high) in r.tolerated_drop_rates.items()
    ]
    basis = "" if r.exact else " (an estimate" + ", for an ε 10% larger" * (r.passed is None) + ")"
    add("Tolerates", ranges, f"true drop rates of {', '.join(ranges)}{basis}")
    add("Reliable", r.assumed_reliable, f"assumed for {', '.join(r.assumed_reliable)}")
    add(
        "On the CPU",
        r.cpu_fallback,
        f"{r.provider} leaves these operators to the CPU: {', '.join(r.cpu_fallback)}",
    )
    if r.estimated_check_seconds is not None and r.file_bytes:
        add(
            "Cost",
            True,
            f"a file of {r.file_bytes / 1e6:.3g} MB, and a check of roughly {r.estimated_check_seconds:.0f} s",
        )
    add("Wrote", r.output, f"{r.output} (--filters {r.filter_mode})")
    return lines


def summarize(report: Report) -> str:
    lines = [verdict(report), *(f"  {label:<12}{text}" for label, text in facts(report))]
    return "\n".join(map(printable, lines))
