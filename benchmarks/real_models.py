"""Compiles every real model under both schemes, through the command line and with the defaults."""

import json
import subprocess
import time
from collections.abc import Iterator

import numpy as np

from benchmarks.common import DUAC, manifest, real_model, scratch, table
from tests.networks import sound


def outcome(name: str, scheme: str) -> str:
    (path, data), report, start = real_model(name), scratch("real.json"), time.perf_counter()
    if name == "vad_lstm_if":  # Its sampling rate is an integer, so it needs data.
        np.savez(data := scratch("sound.npz"), **sound(600))
    options = [
        "--scheme",
        scheme,
        "-o",
        scratch("real.onnx"),
        "--report",
        report,
        *["--data", data] * bool(data),
    ]
    if code := subprocess.run([*DUAC, "compile", path, *options], capture_output=True).returncode:
        return f"exit {code}"
    found = json.loads(report.read_text())
    elapsed = time.perf_counter() - start
    return f"passed on attempt {found['attempts']}, growth {found['growth']:.3g}, {elapsed:.0f} s"


def rows() -> Iterator[list[str]]:
    for name in manifest():
        yield [name, outcome(name, "dropconnect"), outcome(name, "node-dropout")]


def run() -> None:
    table(["Model", "Dropconnect", "Node dropout"], rows())
