"""The frame of a self-contained page, with no script and nothing to fetch."""

from collections.abc import Iterable
from html import escape

from duacompiler.ir_schemas.wording import printable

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
.band { fill: #1a8a4a; opacity: .15; }
.bad { fill: #d1342b; } .s0 { fill: #2a74c9; } .s1 { fill: #c77700; } .s2 { fill: #848c98; }
polyline { fill: none !important; stroke-width: 2; }
polyline.s0 { stroke: #2a74c9; } polyline.s1 { stroke: #c77700; } polyline.s2 { stroke: #848c98; }
"""


def text(content: str) -> str:
    """Any text, also from a user's file, as markup that shows it and does nothing else."""
    return escape(printable(content))


def row(cells: Iterable[str], tag: str = "td") -> str:
    return "<tr>" + "".join(f"<{tag}>{text(cell)}</{tag}>" for cell in cells) + "</tr>"


def fact_table(facts: Iterable[tuple[str, str]]) -> str:
    rows = "".join(f"<tr><th>{text(label)}</th><td>{text(fact)}</td></tr>\n" for label, fact in facts)
    return f"<table>\n{rows}</table>"


def page(title: str, passed: bool | None, sections: Iterable[str]) -> str:
    head = [
        '<!doctype html>\n<html lang="en"><meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f'<title>{text(title)}</title><style>{_STYLE}</style><h1 class="{passed}">{text(title)}</h1>',
    ]
    return "\n".join([*head, *sections, "</html>\n"])
