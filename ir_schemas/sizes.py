"""The size of the explicit network, computed from counts alone."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from duacompiler.ir_schemas.base import Array, prints
from duacompiler.ir_schemas.network import Edge, Ensemble, Model, Network
from duacompiler.ir_schemas.redundancy import Stream
from duacompiler.ir_schemas.traversal import nested


@prints("edges", "filters", "least", "most")
@dataclass(frozen=True)
class EdgeSize:
    """One edge of the IR, as the explicit network has it. `least` and `most` are copies of one weight."""

    edge: Edge
    edges: int
    filters: int
    instances: int
    least: int
    most: int

    @property
    def streams(self) -> dict[str, Stream]:
        """All random numbers of the edge, by the suffix of their identity."""
        filters = self.edge.filter_blocks
        others = filters.redundancy.streams(self.edge).items()
        return {"": Stream(self.filters, filters.law)} | {
            k: replace(s, size=s.size * self.instances) for k, s in others
        }

    @property
    def mean(self) -> float:
        return self.edges / self.edge.weight.size


@prints("edges", "filters")
@dataclass(frozen=True)
class Size:
    """Droppable edges and independent filters, in all and by edge of the IR."""

    layers: tuple[EdgeSize, ...]

    @property
    def edges(self) -> int:
        return sum(layer.edges for layer in self.layers)

    @property
    def filters(self) -> int:
        by_identity = {layer.edge.filter_blocks.identity: layer for layer in self.layers}
        streams = (stream for layer in by_identity.values() for stream in layer.streams.values())
        return sum(stream.size for stream in streams if stream.law)

    @property
    def tiles(self) -> int | None:
        """Of the crossbars that are cut into tiles."""
        return sum(layer.edge.filter_blocks.redundancy.tiles or 0 for layer in self.layers) or None


def size_of(model: Model) -> Size:
    return Size(tuple(_sizes(model.network, 1, {})))


def filters_per_pass(edge: Edge) -> int:
    """The filters on the weights of one unmasked instance of the edge."""
    return edge.filter_blocks.redundancy.filter_count(edge)


def block_sizes(edge: Edge) -> Array:
    """How many weights each block has, as a flat array."""
    filters = edge.filter_blocks
    if filters.index is None:
        return np.broadcast_to(math.prod(edge.grid) // filters.blocks, filters.blocks)
    repeats = math.prod(edge.grid) // filters.index.size
    return np.bincount(filters.index.ravel(), minlength=filters.blocks) * repeats


def _sizes(network: Network, instances: int, kept: dict[str, Array]) -> Iterator[EdgeSize]:
    for node in network.nodes:
        if isinstance(node, Edge) and node.filters and node.droppable:
            present = kept.get(node.filters.identity)
            yield _whole(node, instances) if present is None else _masked(node, present)
        elif isinstance(node, Ensemble):
            counts = node.counts.astype(object) * instances
            present_in = {
                identity: (node.counts.astype(np.float64) @ mask).astype(np.int64).astype(object) * instances
                for identity, mask in node.masks.items()
            }
            yield from _sizes(node.body, int(counts.sum()), present_in)
        else:
            for inner in nested(node):
                yield from _sizes(inner, instances, kept)


def _masked(edge: Edge, present: Array) -> EdgeSize:
    sizes = block_sizes(edge)
    used = present[sizes > 0]
    return EdgeSize(edge, int(present @ sizes.astype(object)), int(present.sum()), 0, used.min(), used.max())


def _whole(edge: Edge, instances: int) -> EdgeSize:
    filters = edge.filter_blocks
    histogram = filters.redundancy.histogram(edge)
    edges = sum(count * weights for count, weights in histogram.items())
    vertices = math.prod(edge.grid) // edge.weight.size
    streams = filters.redundancy.streams(edge).values()
    return EdgeSize(
        edge,
        (edges + sum(stream.edges for stream in streams)) * instances,
        filters_per_pass(edge) * instances,
        instances,
        min(histogram) * vertices * instances,
        max(histogram) * vertices * instances,
    )
