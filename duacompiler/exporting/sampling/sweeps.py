"""Draws the filters of many small layers in one go, since each node has a price of its own."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import DTypeLike

from duacompiler.exporting.builder import Builder
from duacompiler.exporting.sampling.generator import Generator, random_seed
from duacompiler.exporting.sampling.laws import Discrete
from duacompiler.exporting.sampling.patches import bulks_for, patches, uses_of
from duacompiler.exporting.sampling.sampler import Sampler, keys_of
from duacompiler.exporting.sampling.tables import Bulk
from duacompiler.ir_schemas.base import Array
from duacompiler.ir_schemas.network import Model
from duacompiler.ir_schemas.traversal import edges

_MOST = 2**19  # Elements of a sweep, so that the passes over them stay in the cache
_FEWEST_PATCHED = 2**17  # Fewer elements do not repay the nodes that patch them.
_ROUND = 256  # A sweep is padded to a multiple of this, so that its words fill whole rows.


@dataclass(frozen=True)
class _Request:
    name: str
    laws: Sequence[Discrete]
    which: Array | None
    shape: tuple[int, ...]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def among(self, b: Builder, numbers: dict[Discrete, int], kind: DTypeLike) -> str:
        """The number of each element's law."""
        own = np.array([numbers[law] for law in self.laws], kind)
        chosen = own[:1] if self.which is None else b("Gather", own, b.cast(self.which, np.int32))
        return b.reshape(b("Expand", chosen, self.shape), -1)


class Sweeps:
    """Hands out names for outcomes. `finish` adds the nodes that draw them."""

    def __init__(self, root: Builder, generator: Generator, sampler: Sampler) -> None:
        self._root, self.generator, self.sampler = root, generator, sampler
        self._requests: dict[tuple[DTypeLike, Discrete | None], list[_Request]] = defaultdict(list)

    def request(
        self, laws: Sequence[Discrete], which: Array | None, shape: tuple[int, ...], dtype: DTypeLike
    ) -> str:
        """Independent outcomes of `shape`, from the laws that `which`, broadcast to it, selects."""
        request = _Request(self._root.names("duac_drawn"), laws, which, shape)
        # A single law is quicker to draw than several, so it shares a sweep only with itself.
        self._requests[np.dtype(dtype), laws[0] if len(laws) == 1 else None].append(request)
        return request.name

    def finish(self, b: Builder, by_size: bool) -> None:
        """Unless `by_size`, the nodes are the same whatever the sizes of the requests."""
        for (dtype, _), requests in self._requests.items():
            for sweep in _in_sweeps(requests, _MOST if by_size else 0):
                self._draw(b, sweep, dtype, by_size)

    def _draw(self, b: Builder, requests: list[_Request], dtype: DTypeLike, by_size: bool) -> None:
        laws = list(dict.fromkeys(law for request in requests for law in request.laws))
        sizes = [request.size for request in requests]
        padding = [_ROUND - sum(sizes) % _ROUND] if len(requests) > 1 else []
        total, which = sum(sizes + padding), None
        bulks: list[Bulk] = []
        if by_size and total >= _FEWEST_PATCHED:
            bulks = bulks_for(laws, sum((uses_of(r.laws, r.which, r.size) for r in requests), Counter()))
        draw = self.sampler.bulk(bulks, dtype) if bulks else self.sampler.exact(laws, dtype)
        if len(laws) > 1:
            numbers = {law: number for number, law in enumerate(laws)}
            kind = np.uint8 if len(laws) <= 256 else np.int32
            parts = [request.among(b, numbers, kind) for request in requests]
            which = b("Concat", *parts, *(np.zeros(size, kind) for size in padding), axis=0)
        drawn = draw(b, self.generator.words(b, total), keys_of(b, draw, which), total)
        pieces = [self._patched(b, drawn, bulks, which, total, dtype) if bulks else drawn]
        if padding:
            whole, pieces = b.reshape(pieces[0], -1), [b.names("duac_piece") for _ in sizes + padding]
            b.add("Split", [whole, sizes + padding], pieces, {})
        for request, piece in zip(requests, pieces, strict=False):
            b.add("Reshape", [piece, request.shape], [request.name], {})

    def _patched(
        self, b: Builder, drawn: str, bulks: list[Bulk], which: str | None, size: int, dtype: DTypeLike
    ) -> str:
        inner, later = Sweeps(self._root, self.generator, self.sampler), b.child()
        found = patches(later, inner, bulks, which, (1, size), dtype)
        inner.finish(b, by_size=True)
        b.nodes += later.nodes
        return b("ScatterElements", *(b.reshape(part, -1) for part in (drawn, *found)))


def _in_sweeps(requests: list[_Request], most: int) -> Iterator[list[_Request]]:
    sweep: list[_Request] = []
    size = 0
    for request in requests:
        if sweep and size + request.size > most:
            yield sweep
            sweep, size = [], 0
        sweep.append(request)
        size += request.size
    yield sweep


class Randomness:
    """What all draws of one graph share: the generator, the tables, and the sweeps."""

    def __init__(self, root: Builder) -> None:
        self._root, self.generator, self.sampler = root, Generator(root), Sampler()
        self.sweeps = Sweeps(root, self.generator, self.sampler)

    def finish(self, model: Model, seed: str | None) -> str | None:
        """Puts their nodes first in the graph. Without a `seed`, adds a random node, and gives its name."""
        pool, sweeps = self._root.child(), self._root.child()
        # The levels of a tree grow with its copies, and the form of a graph must not depend on those.
        self.sweeps.finish(sweeps, by_size=not any(edge.wiring for edge in edges(model.network)))
        if self.generator.used:
            seed, words = (seed, seed) if seed else random_seed(pool, model.opsets[""])
            self.generator.finish(pool, words)
        self._root.nodes[:0] = pool.nodes + sweeps.nodes
        self._root.constants |= self.sampler.constants()
        return seed
