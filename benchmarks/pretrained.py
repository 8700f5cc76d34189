"""Compiles of ResNet-18 and MiniLM on real inputs, and with the defaults, beside the final check alone."""

import json

from benchmarks.common import CROSSBAR, DUAC, process, scratch, table
from benchmarks.models import minilm, resnet, small_resnet

EASIER = ("--drop-rate", "0.1", "--epsilon", "5%")
ON_CROSSBAR = (
    *(word for name, value in CROSSBAR.items() for word in ("--" + name.replace("_", "-"), str(value))),
    *("--agreement", "0.95", "--draws", "135"),
)
LINES = {
    "minilm": (minilm, EASIER),
    "minilm repaired": (minilm, ("--repair", *EASIER)),
    "resnet": (resnet, ()),
    "resnet easier": (resnet, EASIER),
    "resnet repaired": (resnet, ("--repair", *EASIER)),
    "resnet crossbar": (small_resnet, ON_CROSSBAR),
}


def row(name: str) -> list[object]:
    make, options = LINES[name]
    subject, output, report = make(), scratch(f"{name}.compiled.onnx"), scratch(f"{name}.json")
    whole, peak, _ = process(
        *DUAC, "compile", subject.path, "--data", subject.data, *options, "-o", output, "--report", report
    )
    found = json.loads(report.read_text())
    again = (*DUAC, "verify", subject.path, output, "--data", subject.data, "--draws", found["draws"])
    return [
        f"{subject.name}, " + (f"`{' '.join(options)}`" if options else "defaults"),
        f"{found['growth']:,.1f}",
        f"{found['failures']} of {found['draws']}",
        found["attempts"],
        f"{whole:.0f} s",
        "" if options else f"{whole / process(*again).seconds:.1f}×",
        f"{peak:.1f} GB",
    ]


def run(*names: str) -> None:
    """Prints the lines of these names, or all."""
    header = ["Model", "Growth", "Failed draws", "Attempts", "Compile", "Over its check", "Peak memory"]
    table(header, map(row, names or LINES))
