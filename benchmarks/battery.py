"""Feeds dieharder the top bits of the generator's words, as onnxruntime computes them. Needs `dieharder`."""

import re
import subprocess
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import count

import numpy as np

from benchmarks.common import table
from duacompiler.exporting.builder import Builder
from duacompiler.exporting.sampling.generator import Generator, seed_port
from duacompiler.ir_schemas.network import Port
from duacompiler.ir_schemas.traversal import Names
from duacompiler.runtime.onnx_file import OnnxFile
from duacompiler.runtime.protos import make_model, to_tensor
from duacompiler.runtime.session import Session

LAYERS, WORDS, SEEDS = 8, 2**18, 8
# Every test of `dieharder -a`, with its own sizes of tuples. The lags of 203, by far the slowest, stop at 7.
TUPLES = {200: range(1, 13), 201: range(2, 6), 202: range(2, 6), 203: range(8)}
TESTS = [(test, n) for test in (*range(18), 100, 101, 102, *range(200, 210)) for n in TUPLES.get(test, [0])]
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


def stream(order: tuple[int, ...], start: int) -> Iterator[bytes]:
    session = generator()
    for first in count(0, SEEDS):
        words = [
            session.run({"seed": np.array([first + k, start], np.int32)}).popitem()[1] for k in range(SEEDS)
        ]
        top = np.array(words).view(np.uint16)[:, 1::2]
        yield top.reshape(SEEDS, LAYERS, WORDS).transpose(order).tobytes()


def verdicts(order: tuple[int, ...], test: int, size: int) -> list[str]:
    """A weak result gets more samples until it is settled, and the last one counts."""
    command = ["dieharder", "-g", "200", "-d", str(test), "-n", str(size), "-k", "2", "-Y", "1"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as child:
        with suppress(BrokenPipeError):
            for block in stream(order, 100 * test + size):
                child.stdin.write(block)
        results = re.findall(r"\| *(\d+)\|[\d.]+\| *([A-Z]+)", child.stdout.read().decode())
    if not results:
        raise SystemExit(f"{' '.join(command)} gave no result")
    return [verdict for samples, verdict in results if samples == results[-1][0]]


def run() -> None:
    counts = (
        (name, Counter(v for test in TESTS for v in verdicts(order, *test))) for name, order in ORDERS.items()
    )
    rows = ([name, found["PASSED"], found["WEAK"], found["FAILED"]] for name, found in counts)
    table(["Top 16 bits of each word", "Passed", "Weak", "Failed"], rows)
