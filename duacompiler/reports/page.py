"""A report as a page, and as files."""

import math
from collections.abc import Iterable, Iterator
from pathlib import Path

from duacompiler.files import Staging
from duacompiler.ir_schemas.wording import amount
from duacompiler.reports import charts
from duacompiler.reports.markup import fact_table, page, row
from duacompiler.reports.report import Report
from duacompiler.reports.summary import facts, verdict


def _layers(report: Report) -> Iterator[str]:
    spans = [(layer.name, layer.min_copies, layer.mean_copies, layer.max_copies) for layer in report.layers]
    yield "<h2>Copies by layer</h2>" + charts.ranges(spans, "copies of a weight: least, mean and most")
    yield '<div class="numbers"><table>'
    yield row(("Layer", "Operator", "Drop rate", "Weights", "Edges", "Share of error"), "th")
    for layer in report.layers:
        share = "" if layer.error_share is None else f"{layer.error_share:.1%}"
        yield row(
            (
                layer.name,
                layer.operator,
                f"{layer.drop_rate:g}",
                amount(layer.weights),
                amount(layer.edges),
                share,
            )
        )
    yield "</table></div>"


def _sweep(report: Report) -> Iterator[str]:
    yield "<h2>At other drop rates</h2>"
    yield (
        "<p>Each network is as it was built, on hardware whose true drop rate differs from the assumed one "
        "in the middle. Every step away from the middle is ten times the last.</p>"
    )
    quality = (
        ("accuracy", "accuracy, %") if report.accuracy is not None else ("agreement", "top class kept, %")
    )
    error = f"error that {100 * report.delta:.4g}% of draws exceed, in units of ε"
    for field, label, factor in (("error", error, 1), (*quality, 100)):
        series: dict[str, list[tuple[float, float]]] = {}
        for point in report.sweep:
            if (value := getattr(point, field)) is not None and math.isfinite(value):
                series.setdefault(point.network, []).append((point.drop_rate, factor * value))
        if series:
            yield charts.curves(series, "true drop rate", label, log=field == "error")


def to_html(report: Report) -> str:
    parts = [fact_table(facts(report))]
    if report.draw_scores:
        what = (
            "error, in units of ε"
            if report.required_agreement is None
            else "changed classes, over those allowed"
        )
        parts += [
            f"<h2>The errors of {len(report.draw_scores):,} draws</h2>",
            charts.histogram(report.draw_scores, f"a draw's {what}"),
        ]
    parts += _layers(report) if report.layers else ()
    parts += _sweep(report) if report.sweep else ()
    return page(verdict(report), report.passed, parts)


def is_page(path: Path) -> bool:
    return path.suffix.lower() == ".html"


def write_reports(report: Report, paths: Iterable[Path], staging: Staging) -> None:
    for path in paths:
        staging.write(path, (to_html(report) if is_page(path) else report.to_json()).encode())
