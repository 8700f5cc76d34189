"""Filters from the generator. The parallel copies of a block are drawn as one Binomial count."""

import math
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import DTypeLike

from duacompiler.exporting.builder import Builder, Operand
from duacompiler.exporting.generator import Generator, nearest_divisor, outer, row_length
from duacompiler.exporting.sampler import Sampler, classes, count_law
from duacompiler.exporting.sources import Copy, Dtype, FilterSource
from duacompiler.exporting.tables import Discrete, merged_law
from duacompiler.ir_schemas.base import Array
from duacompiler.ir_schemas.filters import FilterBlocks, Joint
from duacompiler.ir_schemas.network import Edge, Ensemble, Port
from duacompiler.ir_schemas.subsets import subset_bits

_BLOCK = 2**18  # Weights sampled at a time, so that the passes over them stay in the cache


class FusedFilters(FilterSource):
    """Inside an ensemble each instance is a row of one matrix of words: row `instance` of `instances`."""

    def __init__(
        self,
        builder: Builder,
        generator: Generator,
        sampler: Sampler,
        copy: Copy | None = None,
        instance: str | None = None,
        instances: int = 1,
    ) -> None:
        super().__init__(builder, copy)
        self.generator, self.sampler = generator, sampler
        self._instance, self._instances = instance, instances
        self._root = builder.root
        self._row: list[str] = []

    def counts(self, ensemble: Ensemble) -> Array:
        return ensemble.counts

    def inside(self, body: Builder, copy: Copy) -> FilterSource:
        index = copy.index
        if self._instance is not None:
            index = body("Add", body("Mul", self._instance, copy.total), index)
        return FusedFilters(body, self.generator, self.sampler, copy, index, self._instances * copy.total)

    def sample(
        self, laws: Sequence[Discrete], which: Array | None, shape: tuple[int, ...], dtype: DTypeLike
    ) -> str:
        """Independent outcomes of `shape`, from the laws that `which`, broadcast to it, selects."""
        b, size = self.builder, math.prod(shape)
        if self._instance is None:
            words = self.generator.words(b, size)
        else:
            if not self._row:
                self._row = [
                    b("Gather", part, self._instance)
                    for part in self.generator.rows(self._root, self._instances)
                ]
            words = outer(b, self._row, self.generator.columns(size))
        chosen = which if which is None or which.size == size else b("Expand", which, shape)
        places = self.sampler.places(b, laws, chosen, dtype)
        return b.reshape(self.sampler.draw(b, words, laws, places, dtype, size), *shape)

    def thin(self, trials: str, most: int, drop_rate: Array, shape: tuple[int, ...]) -> str:
        """Binomial counts whose numbers of trials, at most `most`, are only known in the run.

        Each binary digit of a number of trials switches on a Binomial count of that many trials.
        """
        b, digits = self.builder, 2 ** np.arange(most.bit_length(), dtype=np.int32)
        rates, which = classes(np.asarray(drop_rate))
        laws = [count_law(int(digit), float(rate)) for rate in rates for digit in digits]
        first = np.zeros(1, np.int32) if which is None else which[..., None].astype(np.int32) * len(digits)
        parts = self.sample(
            laws, first + np.arange(len(digits), dtype=np.int32), (*shape, len(digits)), np.int32
        )
        on = b("Sign", b("BitwiseAnd", b("Unsqueeze", trials, [-1]), digits))
        return b("ReduceSum", b("Mul", parts, on), [-1], keepdims=0)

    def draw(self, edge: Edge, dtype: Dtype) -> Operand:
        filters, b = edge.filter_blocks, self.builder
        copies = filters.copies.ladder[0]
        if isinstance(filters.law, Joint):
            table = filters.law.table
            states = self.sample([Discrete.of(np.arange(table.size), table)], None, (copies,), np.int32)
            return b(
                "ReduceMean", b("Gather", subset_bits(filters.blocks).astype(dtype), states), [0], keepdims=0
            )
        if filters.input_rate is None:
            return self.sample(*_laws(filters), filters.shape, dtype)
        arrived = self.sample(
            [count_law(copies, filters.input_rate)], None, edge.input_filter_shape(), np.int32
        )
        passed = self.thin(arrived, copies, np.asarray(filters.law.drop_rate), filters.shape)
        return b("Div", b.cast(passed, dtype), dtype(copies))

    def _per_weight(self, edge: Edge) -> tuple[list[Discrete], Array | None] | None:
        """The laws of an edge that has an independent block for each weight, and stands in no ensemble."""
        filters = edge.filters
        if (
            self.copy
            or filters is None
            or filters.shape != edge.weight.shape
            or filters.input_rate is not None
        ):
            return None
        if filters.reliable or filters.index is not None:
            return None
        laws, which = _laws(filters)
        return laws, None if which is None else np.broadcast_to(which, filters.shape)

    def rows(self, b: Builder, edge: Edge, ids: str, dtype: Dtype) -> str | None:
        if (found := self._per_weight(edge)) is None:
            return None
        (laws, which), (rows, columns) = found, edge.weight.shape
        words = outer(
            b,
            [b("Gather", part, ids) for part in self.generator.rows(b, rows)],
            self.generator.columns(columns),
        )
        places = self.sampler.places(self.builder, laws, which, dtype)
        drawn = self.sampler.draw(b, words, laws, places and b("Gather", places, ids), dtype, columns)
        return b("Reshape", drawn, b("Shape", words))

    def in_blocks(self, edge: Edge, weight: Callable[[], Operand], dtype: Dtype) -> str | None:
        total = edge.weight.size
        blocks = nearest_divisor(total, total // _BLOCK) if total >= 2 * _BLOCK else None
        if blocks is None or (size := total // blocks) % (columns := row_length(size)):
            return None
        if (found := self._per_weight(edge)) is None:
            return None
        b, body, (laws, which) = self.builder, self.builder.child(), found
        places = self.sampler.places(b, laws, which, dtype)
        rows = size // columns
        scanned: list[str] = []
        ports: list[Port] = []

        def scan(values: Operand, kind: DTypeLike, *shape: int) -> str:
            scanned.append(b.reshape(values, blocks, *shape))
            ports.append(Port(name=b.names("duac_block"), dtype=np.dtype(kind).name, shape=shape))
            return ports[-1].name

        words = outer(
            body,
            [scan(part, np.int32, rows, 1) for part in self.generator.rows(b, blocks * rows)],
            [scan(part, np.int32, columns) for part in self.generator.columns(blocks * columns)],
        )
        drawn = self.sampler.draw(body, words, laws, places and scan(places, np.int32, size), dtype, size)
        product = body("Mul", scan(weight(), dtype, size), body.reshape(drawn, size))
        graph = body.graph("block", ports, [ports[-1].replace(name=product)])
        return b.reshape(b("Scan", *scanned, body=graph, num_scan_inputs=len(scanned)), *edge.weight.shape)


def _laws(filters: FilterBlocks) -> tuple[list[Discrete], Array | None]:
    """The distinct laws of the blocks' merged filters, and which one each block has."""
    assert not isinstance(filters.law, Joint)
    rates, which_rate = classes(np.asarray(filters.law.drop_rate))
    ladder, rungs = filters.copies.ladder, filters.copies.rungs
    if which_rate is None:
        return [merged_law(count, float(rates[0]), filters.merge) for count in ladder], rungs
    pairs, which = classes(which_rate.astype(np.int64) * len(ladder) + (0 if rungs is None else rungs))
    laws = [merged_law(ladder[k % len(ladder)], float(rates[k // len(ladder)]), filters.merge) for k in pairs]
    return laws, which
