"""Filters from inputs: one element for each filter of the explicit network."""

import math

import numpy as np

from duacompiler.exporting.builder import Builder, Operand
from duacompiler.exporting.lowering import Dtype
from duacompiler.exporting.lowerings import lowering_for
from duacompiler.exporting.sources import Copy, FilterSource
from duacompiler.ir_schemas.base import Array
from duacompiler.ir_schemas.network import Edge, Ensemble, Model, Network
from duacompiler.ir_schemas.redundancy import Stream
from duacompiler.ir_schemas.sizes import size_of
from duacompiler.ir_schemas.traversal import Names
from duacompiler.runtime.manifest import FilterInput


def _layout(network: Network) -> dict[str, Stream]:
    """The random numbers of a network, by identity."""
    return {
        layer.edge.filter_blocks.identity + suffix: stream
        for layer in size_of(Model(network=network)).layers
        for suffix, stream in layer.streams.items()
        if stream.size
    }


def filter_inputs(model: Model, names: Names) -> list[FilterInput]:
    return [
        FilterInput.of(names(f"duac_filter_{position}"), identity, stream)
        for position, (identity, stream) in enumerate(_layout(model.network).items())
    ]


class ExplicitFilters(FilterSource):
    """`offsets` say where this instance's filters start in each input."""

    def __init__(
        self,
        builder: Builder,
        inputs: dict[str, FilterInput],
        copy: Copy | None = None,
        offsets: dict[str, str] | None = None,
    ) -> None:
        super().__init__(builder, copy)
        self._inputs, self._offsets = inputs, offsets or {}

    def counts(self, ensemble: Ensemble) -> Array:
        return ensemble.counts

    def inside(self, body: Builder, copy: Copy) -> FilterSource:
        counts, offsets = copy.ensemble.counts, {}
        for identity, stream in _layout(copy.ensemble.body).items():
            mask = copy.ensemble.masks.get(identity)
            lengths = np.full(len(counts), stream.size) if mask is None else mask.sum(axis=1)
            # A copy starts after the filters of all earlier terms, and of its own term's earlier copies.
            base = np.cumsum(counts * lengths) - np.cumsum(counts) * lengths
            step = body("Mul", copy.index, body("Gather", lengths, copy.term))
            offsets[identity] = body("Add", body("Gather", base, copy.term), step)
            if identity in self._offsets:
                offsets[identity] = body("Add", offsets[identity], self._offsets[identity])
        return ExplicitFilters(body, self._inputs, copy, offsets)

    def read(self, identity: str, length: int) -> str:
        """This instance's `length` filters of one input."""
        b, name = self.builder, self._inputs[identity].name
        if self.copy is None:
            return name
        start = b.reshape(self._offsets[identity], 1)
        if (mask := self.copy.ensemble.masks.get(identity)) is None:
            return b("Slice", name, start, b("Add", start, length))
        # Absent blocks read any filter, and the mask then clears it.
        kept = b.cast(b("Gather", mask, self.copy.term), np.int64)
        places = b("Add", start, b("CumSum", kept, np.array(0), exclusive=1))
        return b("Gather", name, b("Mul", places, kept))

    def normal(self, identity: str, shape: tuple[int, ...]) -> Operand:
        return self.builder.reshape(self.read(identity, math.prod(shape)), *shape)

    def draw(self, edge: Edge, dtype: Dtype) -> Operand:
        if edge.filter_blocks.identity not in self._inputs:
            return np.zeros(())
        return lowering_for(edge.filter_blocks).explicit(self, edge, dtype)
