"""The report of `duac boltzmann`, as JSON or as a page that needs no other file."""

import json

from duacompiler.boltzmann.result import BoltzmannResult
from duacompiler.reports.markup import fact_table, page


def render(result: BoltzmannResult, suffix: str) -> str:
    if suffix == ".json":
        return json.dumps(result.report, indent=2) + "\n"
    title = f"Pairwise network for {result.path.name if result.path else 'a Boltzmann machine'}"
    layers = {f"Layer {depth}": f"{units:,}" for depth, units in enumerate(result.report["layers"], 1)}
    sections = {
        "Result": result.facts() | {"Columns": ", ".join(result.polynomial.variables)},
        "Units": {"Variables": f"{len(result.variables):,}", **layers},
    }
    body = (f"<h2>{heading}</h2>{fact_table(rows.items())}" for heading, rows in sections.items())
    return page(title, result.passed, body)
