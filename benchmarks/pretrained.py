"""Compiles of ResNet-18 and MiniLM on real inputs, and with the defaults, beside the final check alone."""

import json
from collections.abc import Iterator

from benchmarks.common import CROSSBAR, DUAC, process, scratch, table
from benchmarks.models import minilm, resnet

EASIER = ("--drop-rate", "0.1", "--epsilon", "5%")
ON_CROSSBAR = (
    *(word for name, value in CROSSBAR.items() for word in ("--" + name.replace("_", "-"), str(value))),
    *("--agreement", "0.95"),
)


def rows() -> Iterator[list[object]]:
    output, report = scratch("pretrained.onnx"), scratch("pretrained.json")
    for make, options in ((minilm, EASIER), (resnet, ()), (resnet, EASIER), (resnet, ON_CROSSBAR)):
        subject = make()
        whole, peak = process(
            *DUAC, "compile", subject.path, "--data", subject.data, *options, "-o", output, "--report", report
        )
        found = json.loads(report.read_text())
        again = (*DUAC, "verify", subject.path, output, "--data", subject.data, "--draws", found["draws"])
        ratio = "" if options else f"{whole / process(*again)[0]:.1f}×"
        label = f"{subject.name}, " + (f"`{' '.join(options)}`" if options else "defaults")
        checked = f"{found['failures']} of {found['draws']}"
        yield [
            label,
            f"{found['growth']:,.1f}",
            checked,
            found["attempts"],
            f"{whole:.0f} s",
            ratio,
            f"{peak:.1f} GB",
        ]


def run() -> None:
    table(["Model", "Growth", "Failed draws", "Attempts", "Compile", "Over its check", "Peak memory"], rows())
