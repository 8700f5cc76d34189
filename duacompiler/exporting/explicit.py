"""Filters from inputs: one element for each filter of the explicit network."""

import numpy as np

from duacompiler.exporting.builder import Builder, Operand
from duacompiler.exporting.sources import Copy, Dtype, FilterSource
from duacompiler.ir_schemas.base import Array
from duacompiler.ir_schemas.filters import Independent
from duacompiler.ir_schemas.network import Edge, Ensemble, Model, Network
from duacompiler.ir_schemas.sizes import filters_per_pass, size_of
from duacompiler.ir_schemas.traversal import Names
from duacompiler.runtime.manifest import FilterInput

_ON_INPUTS = "/inputs"


def _layout(network: Network) -> dict[str, tuple[int, float | None]]:
    """The number of filters and their drop rate, by identity."""
    layout: dict[str, tuple[int, float | None]] = {}
    for layer in size_of(Model(network=network)).layers:
        filters = layer.edge.filter_blocks
        rate = filters.law.drop_rate if isinstance(filters.law, Independent) else None
        layout[filters.identity] = layer.filters, rate if isinstance(rate, float) else None
        layout[filters.identity + _ON_INPUTS] = layer.input_filters, filters.input_rate
    return {identity: entry for identity, entry in layout.items() if entry[0]}


def filter_inputs(model: Model, names: Names) -> list[FilterInput]:
    return [
        FilterInput(name=names(f"duac_filter_{position}"), identity=identity, size=size, drop_rate=rate)
        for position, (identity, (size, rate)) in enumerate(_layout(model.network).items())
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
        for identity, (size, _) in _layout(copy.ensemble.body).items():
            mask = copy.ensemble.masks.get(identity)
            lengths = np.full(len(counts), size) if mask is None else mask.sum(axis=1)
            # A copy starts after the filters of all earlier terms, and of its own term's earlier copies.
            base = np.cumsum(counts * lengths) - np.cumsum(counts) * lengths
            step = body("Mul", copy.index, body("Gather", lengths, copy.term))
            offsets[identity] = body("Add", body("Gather", base, copy.term), step)
            if identity in self._offsets:
                offsets[identity] = body("Add", offsets[identity], self._offsets[identity])
        return ExplicitFilters(body, self._inputs, copy, offsets)

    def _read(self, identity: str, length: int) -> str:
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

    def draw(self, edge: Edge, dtype: Dtype) -> Operand:
        filters, b = edge.filter_blocks, self.builder
        if filters.identity not in self._inputs:
            return np.zeros(())
        flat = self._read(filters.identity, filters_per_pass(edge))
        if filters.copies.rungs is not None:
            counts = filters.copies.dense(filters.shape)
            ends = np.cumsum(counts).reshape(filters.shape)
            sums = b("Pad", b("CumSum", b.cast(flat, np.float64), np.array(0)), [1, 0])
            totals = b("Sub", b("Gather", sums, ends), b("Gather", sums, ends - counts))
            divisor = np.maximum(counts, 1).astype(np.float64)
            merged = b("Min", totals, np.float64(1)) if filters.merge == "max" else b("Div", totals, divisor)
            return b.cast(merged, dtype)
        count = filters.copies.ladder[0]
        copies = b.reshape(flat, *filters.shape, count)
        if filters.input_rate is not None:
            shape = edge.input_filter_shape()
            on_inputs = self._read(filters.identity + _ON_INPUTS, int(np.prod(shape)) * count)
            copies = b("Mul", copies, b.reshape(on_inputs, *shape, count))
        exact = b.cast(copies, dtype if count <= 256 else np.float64)  # Long float32 sums drift.
        return b.cast(
            b("ReduceMax" if filters.merge == "max" else "ReduceMean", exact, [-1], keepdims=0), dtype
        )
