"""Filters from the generator. The parallel copies of a block are drawn as one Binomial count."""

import math
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import DTypeLike

from duacompiler.exporting.builder import Builder, Operand
from duacompiler.exporting.lowering import Dtype, gained
from duacompiler.exporting.lowerings import lowering_for
from duacompiler.exporting.sampling.generator import outer
from duacompiler.exporting.sampling.large_layers import filtered_in_blocks, is_large
from duacompiler.exporting.sampling.laws import (
    EXACT_TRIALS,
    ROOT_STEPS,
    Discrete,
    classes,
    count_law,
    nearest_trial_laws,
    normal_law,
    trial_laws,
)
from duacompiler.exporting.sampling.sampler import keys_of
from duacompiler.exporting.sampling.sweeps import Randomness
from duacompiler.exporting.sources import Copy, FilterSource
from duacompiler.ir_schemas.base import Array
from duacompiler.ir_schemas.network import Edge, Ensemble


class FusedFilters(FilterSource):
    """Inside an ensemble each instance is a row of one matrix of words: row `instance` of `instances`."""

    def __init__(
        self,
        builder: Builder,
        shared: Randomness,
        copy: Copy | None = None,
        instance: str | None = None,
        instances: int = 1,
    ) -> None:
        super().__init__(builder, copy)
        self._shared = shared
        self._instance, self._instances = instance, instances
        self._row: list[str] = []

    def counts(self, ensemble: Ensemble) -> Array:
        return ensemble.counts

    def inside(self, body: Builder, copy: Copy) -> FilterSource:
        index = copy.index
        if self._instance is not None:
            index = body("Add", body("Mul", self._instance, copy.total), index)
        return FusedFilters(body, self._shared, copy, index, self._instances * copy.total)

    def sample(
        self, laws: Sequence[Discrete], which: Array | None, shape: tuple[int, ...], dtype: DTypeLike
    ) -> str:
        """Independent outcomes of `shape`, from the laws that `which`, broadcast to it, selects."""
        if self._instance is None:
            return self._shared.sweeps.request(laws, which, shape, dtype)
        b, size = self.builder, math.prod(shape)
        draw = self._shared.sampler.exact(laws, dtype)
        chosen = which if which is None or which.size == size else b("Expand", which, shape)
        return b.reshape(draw(b, self._words(size), keys_of(b, draw, chosen), size), *shape)

    def _words(self, size: int) -> str:
        b, generator = self.builder, self._shared.generator
        if self._instance is None:
            return generator.words(b, size)
        if not self._row:
            self._row = [b("Gather", row, self._instance) for row in generator.rows(b.root, self._instances)]
        return outer(b, self._row, generator.columns(size))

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

    def binomial(self, trials: Operand, most: int, chance: float, shape: tuple[int, ...]) -> Operand:
        """Successes among `trials`, a float32 value of `shape` that is at most `most`. See `trial_laws`."""
        b, size = self.builder, math.prod(shape)
        if chance in (0, 1):
            return trials if chance else np.zeros((), np.float32)
        draw = self._shared.sampler.exact(trial_laws(most, chance), np.float32)

        def drawn(place: str, laws: Array | slice) -> str:
            place = b.cast(b.reshape(place, 1, size), np.int32)
            keys = [b("GatherElements", key[None, laws], place, axis=1) for key in draw.keys]
            return b.reshape(draw(b, self._words(size), keys, size), *shape)

        if most <= EXACT_TRIALS:
            return drawn(b.name(trials), slice(None))
        root, nearest = b("Sqrt", b("Relu", trials)), nearest_trial_laws(most, chance)
        place = b("Min", b("Mul", root, np.float32(ROOT_STEPS)), np.float32(len(nearest) - 1))
        return b("Add", b("Mul", trials, np.float32(chance)), b("Mul", drawn(place, nearest), root))

    def normal(self, identity: str, shape: tuple[int, ...]) -> Operand:
        return self.sample([normal_law()], None, shape, np.float32)

    def draw(self, edge: Edge, dtype: Dtype) -> Operand:
        return lowering_for(edge.filter_blocks).fused(self, edge, dtype)

    def _per_weight(self, edge: Edge) -> tuple[list[Discrete], Array | None] | None:
        """The laws of an edge that has an independent block for each weight, and stands in no ensemble."""
        filters = edge.filters
        if self.copy or filters is None or filters.reliable or filters.shape != edge.weight.shape:
            return None
        if filters.index is not None or (found := lowering_for(filters).laws(filters)) is None:
            return None
        laws, which = found
        return laws, None if which is None else np.broadcast_to(which, filters.shape)

    def rows(self, b: Builder, edge: Edge, ids: str, dtype: Dtype) -> str | None:
        if (found := self._per_weight(edge)) is None:
            return None
        if (gain := lowering_for(edge.filter_blocks).steady_gain(edge)) is None:
            return None
        (laws, which), (rows, columns), generator = found, edge.weight.shape, self._shared.generator
        words = outer(
            b, [b("Gather", row, ids) for row in generator.rows(b, rows)], generator.columns(columns)
        )
        draw = self._shared.sampler.exact(laws, dtype)
        keys = [b("Gather", key, ids) for key in keys_of(self.builder, draw, which)]
        drawn = b("Reshape", draw(b, words, keys, columns), b("Shape", words))
        return drawn if gain == 1 else b("Mul", drawn, dtype(gain))

    def in_blocks(self, edge: Edge, weight: Callable[[], Operand], dtype: Dtype) -> str | None:
        if not is_large(edge.weight.size) or (found := self._per_weight(edge)) is None:
            return None
        b, shape = self.builder, edge.weight.shape
        shares = lowering_for(edge.filter_blocks).shares(b, edge, dtype)
        filtered, share = filtered_in_blocks(b, self._shared, weight(), shape, *found, shares, dtype)
        return gained(b, filtered, share, dtype) if share else filtered
