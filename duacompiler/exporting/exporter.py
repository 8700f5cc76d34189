"""From the IR to an ONNX model."""

from collections import Counter

import numpy as np
from onnx import helper

from duacompiler.exporting.builder import Builder, Operand
from duacompiler.exporting.edges import Taps, emit_edge
from duacompiler.exporting.explicit import ExplicitFilters, filter_inputs
from duacompiler.exporting.fused import FusedFilters
from duacompiler.exporting.limits import check_limits
from duacompiler.exporting.outcomes import draw_coefficients, outcomes_of
from duacompiler.exporting.sampling.generator import seed_port
from duacompiler.exporting.sampling.sweeps import Randomness
from duacompiler.exporting.sources import Copy, FilterSource
from duacompiler.ir_schemas.network import Edge, Ensemble, Layer, Model, Network, Port
from duacompiler.ir_schemas.printer import to_text
from duacompiler.ir_schemas.sizes import size_of
from duacompiler.ir_schemas.traversal import Names, edges
from duacompiler.runtime.manifest import MANIFEST_KEY, FilterMode, Manifest
from duacompiler.runtime.onnx_file import OnnxFile, all_nodes, is_large
from duacompiler.runtime.protos import make_model, onnx_type, to_tensor


def export_model(model: Model, filters: FilterMode = "random", taps: Taps | None = None) -> OnnxFile:
    """The model as an ONNX graph whose number of nodes does not depend on any number of copies.

    `taps` gets the values that hold each edge's parameters in a draw.
    """
    check_limits(model, filters)
    names = Names.of(model, nodes=False)
    b = Builder(names)
    b.constants.update(model.constants)
    randomness = Randomness(b)
    fed = filter_inputs(model, names) if filters == "inputs" else []
    inputs = [*model.network.inputs, *(Port(name=f.name, dtype="float32", shape=(f.size,)) for f in fed)]
    source = FilterSource(b)
    if filters == "inputs":
        source = ExplicitFilters(b, {entry.identity: entry for entry in fed})
    elif filters != "mean":
        source = FusedFilters(b, randomness)
    _Emitter(model, taps).network(b, model.network, source)

    seed = None
    if filters == "seeded":
        inputs.append(seed_port(seed := names("duac_seed")))
    seed = randomness.finish(model, seed)

    size = size_of(model)
    manifest = Manifest(
        filters=filters,
        seed=seed,
        filter_inputs=tuple(fed),
        edges=size.edges,
        filter_count=size.filters,
        row_bytes=max(
            (4 * e.wiring.vertices * e.units_out for e in edges(model.network) if e.wiring), default=0
        ),
        listing=tuple(to_text(model, size).splitlines()),
    )
    file = _assemble(model, b, inputs)
    helper.set_model_props(file.proto, {**model.metadata, MANIFEST_KEY: manifest.model_dump_json()})
    return file


def _assemble(model: Model, b: Builder, inputs: list[Port]) -> OnnxFile:
    graph = b.graph(model.network.name, inputs, model.network.outputs)
    read = {name for node in all_nodes(graph.node) for name in node.input}
    read.update(port.name for port in (*model.network.inputs, *model.network.outputs))
    used = {name: array for name, array in b.constants.items() if name in read}
    large = {name: array for name, array in used.items() if is_large(array.dtype, array.size)}
    graph.initializer.extend(to_tensor(array, name) for name, array in used.items() if name not in large)
    proto = make_model(graph, model.opsets)
    for key, value in model.header.items():
        setattr(proto, key, value)
    return OnnxFile(proto, large)


class _Emitter:
    def __init__(self, model: Model, taps: Taps | None) -> None:
        self.taps = taps
        self.readers = Counter(edge.filters.identity for edge in edges(model.network) if edge.filters)

    def network(self, b: Builder, network: Network, source: FilterSource) -> None:
        for node in network.nodes:
            if isinstance(node, Edge):
                alone = not node.filters or self.readers[node.filters.identity] == 1
                emit_edge(b, node, source, alone, self.taps)
            elif isinstance(node, Ensemble):
                self.ensemble(b, node, source)
            else:
                assert isinstance(node, Layer)
                graphs = {key: self.subgraph(b.child(), inner, source) for key, inner in node.graphs.items()}
                added = b.add(node.op, node.inputs, node.outputs, node.attributes | graphs, node.domain)
                added.name = node.name

    def subgraph(self, b: Builder, network: Network, source: FilterSource) -> object:
        self.network(b, network, source)
        # A subgraph may not return a value of the graph around it, such as a constant, as it is.
        own = {name for node in network.nodes for name in node.outputs}
        outputs = [p if p.name in own else p.replace(name=b("Identity", p.name)) for p in network.outputs]
        return b.graph(network.name, network.inputs, outputs)

    def ensemble(self, b: Builder, ensemble: Ensemble, source: FilterSource) -> None:
        """A Loop that runs the body once per copy, and sums in float64."""
        counts = source.counts(ensemble)
        shares: Operand = ensemble.coefficients / counts
        if isinstance(source, FusedFilters) and (outcomes := outcomes_of(ensemble)):
            shares = draw_coefficients(source, ensemble, outcomes)
            ensemble = outcomes.ensemble
            counts = ensemble.counts
        body, total = b.child(), int(counts.sum())
        step = Port(name=b.names("duac_copy"), dtype="int64", shape=())
        go = Port(name=b.names("duac_go"), dtype="bool", shape=())
        sums = [port.replace(name=b.names("duac_sum"), dtype="float64") for port in ensemble.body.outputs]
        finished = body.cast(body("LessOrEqual", np.cumsum(counts), step.name), np.int64)
        term = body("ReduceSum", finished, keepdims=0)
        self.network(body, ensemble.body, source.inside(body, Copy(ensemble, step.name, term, total)))
        share = body("Gather", shares, term)
        results = [go.replace(name=body("Identity", go.name))]
        for port, partial in zip(ensemble.body.outputs, sums, strict=True):
            added = body("Add", partial.name, body("Mul", body.cast(port.name, np.float64), share))
            results.append(partial.replace(name=added))
        totals = [b.names("duac_total") for _ in sums]
        zeros = [b("Identity", np.zeros((1,) * len(port.shape or ()))) for port in sums]
        start: list[Operand] = [total, np.array(True), *zeros]
        b.add("Loop", start, totals, {"body": body.graph(ensemble.name, [step, go, *sums], results)})
        for port, value, output in zip(ensemble.body.outputs, totals, ensemble.outputs, strict=True):
            b.add("Cast", [value], [output], {"to": onnx_type(str(port.dtype))})
