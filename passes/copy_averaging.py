"""Copy averaging (Manita et al., equation 14): the mean of M independent copies has 1/M of the variance."""

import numpy as np
from pydantic import PositiveInt

from duacompiler.ir_schemas.errors import TooLargeError
from duacompiler.ir_schemas.network import Ensemble, Model
from duacompiler.ir_schemas.traversal import holds_filters
from duacompiler.passes.base import Pass
from duacompiler.passes.wrapping import RandomPart

MAX_COPIES = 2**52


def random_ensembles(model: Model) -> list[Ensemble]:
    """The ensembles that hold the model's filters, or none if some filters are outside them."""
    random = [node for node in model.network.nodes if holds_filters(node)]
    ensembles = [node for node in random if isinstance(node, Ensemble)]
    return ensembles if len(ensembles) == len(random) else []


class CopyAveraging(Pass):
    """Average independent copies of a random network: one number for all, or one for each of its terms.

    The mean stays as it is, so plain dropout keeps its bias. Precondition: the model has filters.
    """

    name = "copy-averaging"

    copies: PositiveInt | tuple[PositiveInt, ...] = 2

    def apply(self, model: Model) -> Model:
        self.filtered_edges(model)
        if not random_ensembles(model):
            part = RandomPart.of(model)
            model = part.replaced_by([part.ensemble("copies", part.body, np.ones(1), {})])
        ensembles = random_ensembles(model)
        sizes = [len(ensemble.counts) for ensemble in ensembles]
        copies = np.array(self.copies, object)
        if copies.ndim and len(copies) != sum(sizes):
            raise self.refuse(f"{len(copies)} counts were given for {sum(sizes)} terms")
        counts = np.concatenate([ensemble.counts for ensemble in ensembles]).astype(object) * copies
        if counts.sum() > MAX_COPIES:
            raise TooLargeError(
                f"{counts.sum():.2e} copies are past the limit of {MAX_COPIES:.1e}; ask for fewer"
            )
        parts = np.split(counts.astype(np.int64), np.cumsum(sizes)[:-1])
        changed = {e.name: e.replace(counts=part) for e, part in zip(ensembles, parts, strict=True)}
        return model.with_nodes([changed.get(node.name, node) for node in model.network.nodes])
