"""The report of `duac boltzmann`, as JSON or as a page that needs no other file."""

import json
from html import escape

from duacompiler.boltzmann.result import BoltzmannResult
from duacompiler.ir_schemas.errors import printable

_STYLE = (
    "body{font:16px/1.5 system-ui,sans-serif;max-width:52rem;margin:2rem auto;padding:0 1rem}"
    "th,td{text-align:left;vertical-align:top;padding:.3rem 1rem .3rem 0;overflow-wrap:anywhere}"
    "th{white-space:nowrap}"
)


def render(result: BoltzmannResult, suffix: str) -> str:
    if suffix == ".json":
        return json.dumps(result.report, indent=2) + "\n"
    title = _text(f"Pairwise network for {result.path.name if result.path else 'a Boltzmann machine'}")
    layers = {f"Layer {depth}": f"{units:,}" for depth, units in enumerate(result.report["layers"], 1)}
    sections = {
        "Result": result.facts() | {"Columns": ", ".join(result.polynomial.variables)},
        "Units": {"Variables": f"{len(result.variables):,}", **layers},
    }
    body = "\n".join(f"<h2>{heading}</h2>\n{_table(rows)}" for heading, rows in sections.items())
    return (
        '<!doctype html>\n<html lang="en">\n<meta charset="utf-8">\n'
        '<meta name="viewport" content="width=device-width,initial-scale=1">\n'
        f"<title>{title}</title>\n<style>{_STYLE}</style>\n<h1>{title}</h1>\n{body}\n</html>\n"
    )


def _text(text: str) -> str:
    return escape(printable(text))


def _table(rows: dict[str, str]) -> str:
    cells = "".join(f"<tr><th>{key}</th><td>{_text(value)}</td></tr>\n" for key, value in rows.items())
    return f"<table>\n{cells}</table>"
