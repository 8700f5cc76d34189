"""A report as a page, and as files."""

import math
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from duacompiler.files import Staging
from duacompiler.ir_schemas.wording import amount
from duacompiler.reports import charts
from duacompiler.reports.markup import fact_table, page, row
from duacompiler.reports.phrases import draws_are
from duacompiler.reports.report import LayerReport, Report
from duacompiler.reports.summary import facts, verdict


def _layers(report: Report) -> Iterator[str]:
    spans = [(layer.name, layer.min_copies, layer.mean_copies, layer.max_copies) for layer in report.layers]
    copies, rate, edges = ("Pairs", "Stuck", "Pairs") if report.crossbar else ("Copies", "Drop rate", "Edges")
    label = f"{copies.lower()} of a weight: least, mean and most"
    yield f"<h2>{copies} by layer</h2>" + charts.ranges(spans, label)
    columns: dict[str, Callable[[LayerReport], str]] = {
        "Layer": lambda x: x.name,
        "Operator": lambda x: x.operator,
        rate: lambda x: f"{x.drop_rate:g}",
        "Weights": lambda x: amount(x.weights),
        edges: lambda x: amount(x.edges),
        "Groups": lambda x: amount(x.groups) if x.groups and x.groups > 1 else "",
        "Rows": lambda x: amount(x.rows) if x.rows else "",
        "Columns": lambda x: amount(x.columns) if x.columns else "",
        "Tiles": lambda x: amount(x.tiles) if x.tiles else "",
        "Share of error": lambda x: "" if x.error_share is None else f"{x.error_share:.1%}",
    }
    shown = {title: cell for title, cell in columns.items() if any(map(cell, report.layers))}
    yield '<div class="numbers"><table>' + row(shown, "th")
    yield from (row(cell(layer) for cell in shown.values()) for layer in report.layers)
    yield "</table></div>"


def _sweep(report: Report) -> Iterator[str]:
    what, band = draws_are(report), report.sweep_interval
    rate = "share of stuck cells" if report.crossbar else "drop rate"
    text = f"Each network is as it was built, on hardware with another {rate}. "
    if report.repaired:
        text += "Each chip of the compiled network is repaired, and those of the other two are not. "
    if band:
        gains = "those two have" if report.repaired else "every network has"
        text += f"The shading shows the rates that were stated, and {gains} measured gains. "
        text += "Cells stick at zero and on in the proportion of the highest stated rates. " * report.crossbar
    else:
        text += "The assumed rate is in the middle, and every step away from it is ten times the last. "
    text += "Neither of the other two networks has centering offsets. " * any(
        x.centered for x in report.layers
    )
    if len({layer.drop_rate for layer in report.layers}) > 1:
        text += "The axis is for the layer with the highest rate, and the others move by as much. "
    fewest = min(point.draws for point in report.sweep)
    yield f"<h2>At other fault rates</h2><p>{text}Each point has {fewest} {what} or more.</p>"
    limit = "stay within the error reached" if report.passed is None and report.draws else "meet the contract"
    plots = [
        ("yield_", f"yield: {what} that {limit}, %", 100),
        ("accuracy", "accuracy, %", 100)
        if report.accuracy is not None
        else ("agreement", "top class kept, %", 100),
    ]
    if not report.by_class:
        plots.append(("error", f"error that {100 * report.delta:.4g}% of {what} exceed, in units of ε", 1))
    for field, label, factor in plots:
        series: dict[str, list[tuple[float, float]]] = {}
        for point in report.sweep:
            if (value := getattr(point, field)) is not None and math.isfinite(value):
                series.setdefault(point.network, []).append((point.drop_rate, factor * value))
        if series:
            yield charts.curves(series, f"true {rate}", label, field == "error", band)


def _score(report: Report) -> str:
    if report.required_accuracy_loss is not None:
        return "loss of accuracy, over that allowed"
    return "changed classes, over those allowed" if report.by_class else "error, in units of ε"


def to_html(report: Report) -> str:
    parts, what = [fact_table(facts(report))], draws_are(report)
    if report.draw_scores:
        parts += [
            f"<h2>The errors of {len(report.draw_scores):,} {what}</h2>",
            charts.histogram(report.draw_scores, f"a {what[:-1]}'s {_score(report)}", what),
        ]
    parts += _layers(report) if report.layers else ()
    parts += _sweep(report) if report.sweep else ()
    return page(verdict(report), report.passed, parts)


def is_page(path: Path) -> bool:
    return path.suffix.lower() == ".html"


def write_reports(report: Report, paths: Iterable[Path], staging: Staging) -> None:
    for path in paths:
        staging.write(path, (to_html(report) if is_page(path) else report.to_json()).encode())
