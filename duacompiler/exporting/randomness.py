"""What all draws of one graph share: the generator, the tables, and the sweeps."""

from duacompiler.exporting.builder import Builder
from duacompiler.exporting.generator import Generator, random_seed
from duacompiler.exporting.sampler import Sampler
from duacompiler.exporting.sweep import Sweeps
from duacompiler.ir_schemas.network import Model
from duacompiler.ir_schemas.traversal import edges


class Randomness:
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
