"""Feeds dieharder the top bits of the generator's words, as onnxruntime computes them. Needs `dieharder`."""

import re
import subprocess
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import count

import numpy as np

from benchmarks.common import scratch, table
from duacompiler.exporting.builder import Builder
from duacompiler.exporting.generator import Generator, seed_port
from duacompiler.ir_schemas.network import Port
from duacompiler.ir_schemas.traversal import Names
from duacompiler.runtime.onnx_file import OnnxFile
from duacompiler.runtime.protos import make_model, to_tensor
from duacompiler.runtime.session import Session

LAYERS, WORDS, SEEDS = 8, 2**18, 8
# Every test, on a quarter of the usual samples. A weak result gets more samples until it is settled.
COMMAND = ("dieharder", "-g", "200", "-a", "-m", "0.25", "-k", "2", "-Y", "1")
# How the words [seed, layer, weight] are laid end to end: the last axis runs fastest.
ORDERS = {"weight by weight": (0, 1, 2), "across layers": (0, 2, 1), "across consecutive seeds": (1, 2, 0)}


def generator() -> Session:
    b = Builder(Names())
    prelude, source = b.child(), Generator(b)
    joined = b("Concat", *(source.words(b, WORDS) for _ in range(LAYERS)), axis=0)
    source.finish(prelude, "seed")
    b.nodes[:0] = prelude.nodes
    graph = b.graph("words", [seed_port("seed")], [Port(name=joined, dtype="int32")])
    graph.initializer.extend(to_tensor(value, name) for name, value in b.constants.items())
    return Session(OnnxFile(make_model(graph, {"": 18})))


def stream(order: tuple[int, ...]) -> Iterator[bytes]:
    session = generator()
    for first in count(0, SEEDS):
        words = [session.run({"seed": np.array([first + k, 0], np.int32)}).popitem()[1] for k in range(SEEDS)]
        top = np.array(words).view(np.uint16)[:, 1::2]
        yield top.reshape(SEEDS, LAYERS, WORDS).transpose(order).tobytes()


def verdicts(order: tuple[int, ...]) -> Counter[str]:
    log = scratch(f"dieharder{''.join(map(str, order))}.txt")
    with (
        log.open("w") as output,
        subprocess.Popen(COMMAND, stdin=subprocess.PIPE, stdout=output, bufsize=0) as child,
        suppress(BrokenPipeError),
    ):
        for block in stream(order):
            child.stdin.write(block)
    results = re.findall(r"(?m)^ *(\w+\| *\d+)\| *\d+\| *(\d+)\|[\d.]+\| *(\w+)", log.read_text())
    last = {test: samples for test, samples, _ in results}
    return Counter(verdict for test, samples, verdict in results if samples == last[test])


def run() -> None:
    counts = zip(ORDERS, map(verdicts, ORDERS.values()), strict=True)
    rows = ([name, found["PASSED"], found["WEAK"], found["FAILED"]] for name, found in counts)
    table(["Top 16 bits of each word", "Passed", "Weak", "Failed"], rows)
