"""A report as one self-contained page, with no script and nothing to fetch."""

import math
from collections.abc import Iterable, Iterator
from html import escape

from duacompiler.exporting.limits import amount
from duacompiler.reports import charts
from duacompiler.reports.report import Report
from duacompiler.reports.summary import facts, verdict

_STYLE = """
:root { color-scheme: light dark; --ink: #1c2430; --soft: #d9dee6; --paper: #fff; }
@media (prefers-color-scheme: dark) { :root { --ink: #e4e8ee; --soft: #39424f; --paper: #151a21; } }
body { font: 15px/1.45 system-ui, sans-serif; color: var(--ink); background: var(--paper);
       max-width: 780px; margin: 2em auto; padding: 0 1em; }
h1 { font-size: 1.5em; border-left: 8px solid #888; padding-left: .5em; }
h1.True { border-color: #1a8a4a; } h1.False { border-color: #d1342b; }
h2 { font-size: 1.1em; margin-top: 2em; }
table { border-collapse: collapse; width: 100%; }
th, td { text-align: left; vertical-align: top; padding: .25em .8em .25em 0;
         border-bottom: 1px solid var(--soft); }
th { white-space: nowrap; } td:first-child, th + td { overflow-wrap: anywhere; }
.numbers { overflow-x: auto; } .numbers td + td, .numbers th + th { text-align: right; }
svg { width: 100%; } text { font-size: 13px; fill: var(--ink); }
.grid { stroke: var(--soft); } .limit { stroke: #d1342b; stroke-dasharray: 5 4; stroke-width: 1.5; }
.span { stroke: #2a74c9; stroke-width: 6; opacity: .35; stroke-linecap: round; }
.bad { fill: #d1342b; } .s0 { fill: #2a74c9; } .s1 { fill: #c77700; } .s2 { fill: #848c98; }
polyline { fill: none !important; stroke-width: 2; }
polyline.s0 { stroke: #2a74c9; } polyline.s1 { stroke: #c77700; } polyline.s2 { stroke: #848c98; }
"""


def _row(cells: Iterable[str], tag: str = "td") -> str:
    return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells) + "</tr>"


def _layers(report: Report) -> Iterator[str]:
    spans = [(layer.name, layer.min_copies, layer.mean_copies, layer.max_copies) for layer in report.layers]
    yield "<h2>Copies by layer</h2>" + charts.ranges(spans, "copies of a weight: least, mean and most")
    yield '<div class="numbers"><table>'
    yield _row(("Layer", "Operator", "Drop rate", "Weights", "Edges", "Share of error"), "th")
    for layer in report.layers:
        share = "" if layer.error_share is None else f"{layer.error_share:.1%}"
        yield _row(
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
    yield "<p>Each network keeps its copies, and is rescaled for the rate at which all its layers drop.</p>"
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
            yield charts.curves(series, "drop rate", label, log=field == "error")


def to_html(report: Report) -> str:
    title = escape(verdict(report))
    parts = [
        '<!doctype html>\n<html lang="en"><meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f'<title>duac: {title}</title><style>{_STYLE}</style><h1 class="{report.passed}">{title}</h1><table>',
        *(f"<tr><th>{escape(label)}</th><td>{escape(text)}</td></tr>" for label, text in facts(report)),
        "</table>",
    ]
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
    return "\n".join([*parts, "</html>\n"])
