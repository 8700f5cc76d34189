"""Where an export's filters come from. Nothing else differs between the four kinds of export."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from duacompiler.exporting.builder import Builder, Operand
from duacompiler.exporting.lowering import Dtype
from duacompiler.exporting.lowerings import lowering_for
from duacompiler.ir_schemas.base import Array
from duacompiler.ir_schemas.network import Edge, Ensemble


@dataclass(frozen=True)
class Copy:
    """The copy of an ensemble that a loop is at: its place among all `total`, and its term."""

    ensemble: Ensemble
    index: str
    term: str
    total: int


class FilterSource:
    """Supplies the filters of one instance of a network. This base gives every filter its mean.

    Its nodes go to `builder`, outside any If or Loop of the source, so that a draw stays one network.
    """

    def __init__(self, builder: Builder, copy: Copy | None = None) -> None:
        self.builder, self.copy = builder, copy
        self._first: dict[str, tuple[Operand, Dtype]] = {}

    def merged(self, edge: Edge, dtype: Dtype) -> Operand:
        """Each block's merged filters: a value of the blocks' shape, or a constant that broadcasts to it."""
        filters, b = edge.filter_blocks, self.builder
        if filters.identity not in self._first:
            value = FilterSource.draw(self, edge, dtype) if filters.reliable else self.draw(edge, dtype)
            if self.copy and (mask := self.copy.ensemble.masks.get(filters.identity)) is not None:
                kept = b.cast(b.reshape(b("Gather", mask, self.copy.term), *filters.shape), dtype)
                value = b("Mul", kept, value if isinstance(value, str) else np.asarray(value, dtype))
            self._first[filters.identity] = value, dtype
        value, drawn_as = self._first[filters.identity]
        return b.cast(value, dtype) if isinstance(value, str) and drawn_as != dtype else value

    def draw(self, edge: Edge, dtype: Dtype) -> Operand:
        return lowering_for(edge.filter_blocks).mean(edge)

    def normal(self, identity: str, shape: tuple[int, ...]) -> Operand:
        """Standard normal numbers in float32."""
        return np.zeros((), np.float32)

    def rows(self, b: Builder, edge: Edge, ids: str, dtype: Dtype) -> str | None:
        """The merged filters of an embedding's rows `ids` alone, if they can be drawn without the rest."""
        return None

    def in_blocks(self, edge: Edge, weight: Callable[[], Operand], dtype: Dtype) -> str | None:
        """`weight()` times its merged filters, if the edge is large and can be drawn a block at a time."""
        return None

    def counts(self, ensemble: Ensemble) -> Array:
        """How many copies of each term must run."""
        return np.ones_like(ensemble.counts)

    def inside(self, body: Builder, copy: Copy) -> "FilterSource":
        """The source for one copy of an ensemble."""
        return FilterSource(body, copy)
