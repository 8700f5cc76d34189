"""What an export would cost, and the sizes that it refuses, all known before anything is built."""

import math
from dataclasses import dataclass

from duacompiler.exporting.lowerings import lowering_for
from duacompiler.exporting.outcomes import outcomes_of
from duacompiler.ir_schemas.errors import DuacError, ExportLimitError
from duacompiler.ir_schemas.network import Edge, Ensemble, Layer, Model, Network
from duacompiler.ir_schemas.redundancy import wide_grid
from duacompiler.ir_schemas.sizes import size_of
from duacompiler.ir_schemas.traversal import nested
from duacompiler.ir_schemas.wording import amount
from duacompiler.runtime.manifest import FilterMode

MAX_FILTER_INPUTS = 2**28
MAX_WIRED_WEIGHTS = 2**27
MAX_BODY_RUNS = 2**20


@dataclass
class Work:
    """One draw: the elements sampled, the weights applied to an example, and the ensemble bodies run."""

    samples: int = 0
    weights: int = 0
    bodies: int = 0
    wired: int = 0


def work_of(model: Model, filters: FilterMode) -> Work:
    work = Work()
    _add(work, model.network, filters, 1)
    return work


def _add(work: Work, network: Network, mode: FilterMode, runs: int) -> None:
    for node in network.nodes:
        if isinstance(node, Edge):
            _add_edge(work, node, mode, runs)
        elif isinstance(node, Ensemble):
            outcomes = outcomes_of(node) if mode in ("random", "seeded") else None
            if outcomes:
                work.samples += runs * outcomes.slots.size * int(node.counts.max()).bit_length()
                node = outcomes.ensemble
            bodies = runs * (len(node.counts) if mode == "mean" else sum(node.counts.tolist()))
            work.bodies += bodies
            _add(work, node.body, mode, bodies)
        elif not isinstance(node, Layer):
            raise DuacError(f"{node.name!r} has higher-order edges; run pairwise-reduction before exporting")
        else:
            for inner in nested(node):
                _add(work, inner, mode, runs)


def _add_edge(work: Work, edge: Edge, mode: FilterMode, runs: int) -> None:
    weights, filters = math.prod(edge.grid), edge.filters
    if edge.wiring and filters and filters.shape[0] == 1 and not edge.wiring.tree and mode != "mean":
        weights = weights // edge.wiring.vertices + edge.wiring.vertices * edge.units_out
    samples = lowering_for(filters).samples(edge) if filters and edge.droppable and mode != "mean" else 0
    if mode == "mean" and (grid := wide_grid(edge)):
        weights = sum(grid.rows.tolist()) * sum(grid.columns.tolist())
        work.wired += weights
    elif edge.wiring or (samples > weights):
        work.wired += max(weights, samples)
    work.samples += runs * (samples + (lowering_for(filters).effort(edge) if filters and samples else 0))
    work.weights += runs * weights


def check_limits(model: Model, filters: FilterMode) -> Work:
    work, size = work_of(model, filters), size_of(model)
    has = f"the network has {amount(size.edges)} edges"
    if work.wired > MAX_WIRED_WEIGHTS:
        raise ExportLimitError(
            f"{has}, and a run would hold {amount(work.wired)} of them in memory, past the limit of "
            f"{MAX_WIRED_WEIGHTS:,}",
            "use the shared topology, or fewer copies",
            "use --topology shared, fewer --copies or a larger --epsilon",
        )
    if work.bodies > MAX_BODY_RUNS:
        raise ExportLimitError(
            f"{has}, in {amount(work.bodies)} copies that run one by one, past the limit of "
            f"{MAX_BODY_RUNS:,}",
            "use edge-replication, or fewer copies",
            "use --method replicate, or ask for fewer copies or a larger --epsilon",
        )
    if filters == "inputs" and size.filters > MAX_FILTER_INPUTS:
        raise ExportLimitError(
            f"{has} and {amount(size.filters)} filters, past the limit of {MAX_FILTER_INPUTS:,} for "
            "--filters inputs",
            "use --filters seeded, or fewer copies",
            "use --filters seeded, fewer --copies or a larger --epsilon",
        )
    return work
