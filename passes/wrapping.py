"""Cuts out the random part of a model, so that ensembles of it can take its place."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from duacompiler.ir_schemas.base import Array
from duacompiler.ir_schemas.network import AnyNode, Edge, Ensemble, Layer, Model, Network, Port
from duacompiler.ir_schemas.traversal import (
    Names,
    droppable_edges,
    holds_filters,
    pruned,
    reads,
    renamed,
    rewrite,
)


@dataclass(frozen=True)
class RandomPart:
    """`before` needs no filter, and is shared by all copies. `after` turns scores into labels, if needed."""

    model: Model
    before: list[AnyNode]
    body: Network
    after: list[AnyNode]

    @classmethod
    def of(cls, model: Model) -> "RandomPart":
        before: list[AnyNode] = []
        inside: list[AnyNode] = []
        noisy: set[str] = set()
        for node in model.network.nodes:
            random = holds_filters(node) or not noisy.isdisjoint(reads(node))
            (inside if random else before).append(node)
            noisy.update(node.outputs if random else ())
        outputs = [port for port in model.network.outputs if port.name in noisy]
        after: list[AnyNode] = []
        if not all(port.is_float for port in outputs):
            # Labels have no mean, so the copies end at the last weights.
            needed: set[str] = set()
            for node in reversed(inside):
                if holds_filters(node) or not needed.isdisjoint(node.outputs):
                    needed.update(reads(node))
                else:
                    after.insert(0, node)
            inside = [node for node in inside if not any(node is other for other in after)]
            wanted = {name for node in after for name in reads(node)} | {port.name for port in outputs}
            dtype = droppable_edges(model)[-1].weight.dtype.name
            outputs = [
                Port(name=name, dtype=dtype) for node in inside for name in node.outputs if name in wanted
            ]
        # Only the rank is kept, since a sum over copies starts from a zero that broadcasts.
        ports = tuple(port.replace(shape=port.shape and (None,) * len(port.shape)) for port in outputs)
        return cls(model, before, Network(name="copy", outputs=ports, nodes=tuple(inside)), after)

    def replaced_by(self, ensembles: Sequence[Ensemble], offsets: Sequence[Array] = ()) -> Model:
        """The model with the sum of `ensembles`, and an offset for each output, in the body's place."""
        names, constants = Names.of(self.model), dict(self.model.constants)
        targets = [port.name for port in self.body.outputs]
        single = len(ensembles) == 1 and not offsets
        nodes: list[AnyNode] = []
        for position, ensemble in enumerate(ensembles):
            outputs = targets if single else [names(f"{target}/part") for target in targets]
            apart = _apart(ensemble, names, keep_layers=position == 0)
            nodes.append(apart.replace(name=names(ensemble.name), outputs=tuple(outputs)))
        sums: list[AnyNode] = []
        for position, target in enumerate(() if single else targets):
            terms = [node.outputs[position] for node in nodes]
            if offsets:
                terms.append(names(f"{target}/bias"))
                constants[terms[-1]] = offsets[position]
            sums.append(Layer(name=names(f"{target}/sum"), op="Sum", inputs=tuple(terms), outputs=(target,)))
        model = self.model.with_nodes([*self.before, *nodes, *sums, *self.after])
        return pruned(model.replace(constants=constants))

    def ensemble(self, name: str, body: Network, coefficients: Array, masks: dict[str, Array]) -> Ensemble:
        """An ensemble with one copy of each term."""
        outputs = tuple(port.name for port in body.outputs)
        counts = np.ones(len(coefficients), np.int64)
        return Ensemble(
            name=name, outputs=outputs, body=body, coefficients=coefficients, counts=counts, masks=masks
        )


def _apart(ensemble: Ensemble, names: Names, keep_layers: bool) -> Ensemble:
    """The ensemble with values of its own, and unless `keep_layers`, node names and filters of its own."""
    fresh = cache(lambda name: names(f"{name}/{ensemble.name}"))
    ensemble = ensemble.replace(body=renamed(ensemble.body, fresh))
    if keep_layers:
        return ensemble
    label = cache(lambda name: names(f"{name}/{ensemble.name}"))

    def relabel(node: AnyNode) -> AnyNode:
        if isinstance(node, Edge) and node.filters:
            node = node.replace(filters=node.filters.replace(identity=label(node.filters.identity)))
        return node.replace(name=label(node.name))

    masks = {label(identity): mask for identity, mask in ensemble.masks.items()}
    return ensemble.replace(body=rewrite(ensemble.body, relabel), masks=masks)
