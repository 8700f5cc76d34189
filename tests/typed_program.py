"""A user's program for mypy to read, in `make lint`. It is never run.

Each `type: ignore` marks a mistake that mypy must reject, since an ignore that is not needed is an error.
"""

from pathlib import Path
from typing import assert_type

import numpy as np

import duacompiler as duac

rows = np.zeros((500, 64), np.float32)
compiled = duac.compile("m.onnx", data=rows, drop_rate=[0.1, {"fc": 0}], epsilon="1%", output=Path("o.onnx"))
assert_type(compiled.summary(verbose=True), str)
assert_type(compiled.report.growth, float)
assert_type(duac.size_of(compiled.ir).edges, int)
assert_type(duac.verify("m.onnx", compiled.model, data={"x": rows}, range=(0, 1)), duac.Report)
duac.compile(
    duac.load("m.onnx"), faults=duac.Independent(drop_rate=np.array(0.1)), passes=["keep-first-layer"]
)
duac.opt("m.onnx", passes=[duac.EdgeReplication(copies=3)], counts="counts.npz")
assert_type(duac.compile_boltzmann([1, 2, 3, 4], reduction="terms").qubo, duac.Qubo)

duac.compile("m.onnx", epsilom="1%")  # type: ignore[call-arg]
duac.compile("m.onnx", delta="small")  # type: ignore[arg-type]
duac.compile("m.onnx", scheme="dropout")  # type: ignore[arg-type]
duac.compile("m.onnx", faults=0.1)  # type: ignore[arg-type]
duac.compile("m.onnx", construction="tree")  # type: ignore[arg-type]
duac.verify("m.onnx", "o.onnx", copies=3)  # type: ignore[call-arg]
duac.run("o.onnx", draws=1.5)  # type: ignore[arg-type]
duac.opt("m.onnx", epsilon=0.1)  # type: ignore[call-arg]
duac.compile_boltzmann("table.csv", data=rows)  # type: ignore[call-arg]
duac.compyle("m.onnx")  # type: ignore[attr-defined]
