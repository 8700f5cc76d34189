"""Puts filters on a model's weights: plain dropout, which every construction starts from."""

from fnmatch import fnmatchcase
from typing import Literal

from pydantic import Field, InstanceOf

from duacompiler.ir_schemas.base import Array, Record
from duacompiler.ir_schemas.errors import DuacError
from duacompiler.ir_schemas.faults import FaultModel, Independent
from duacompiler.ir_schemas.filters import FilterBlocks, as_law
from duacompiler.ir_schemas.network import Edge, Layer, Model
from duacompiler.ir_schemas.operators import RANDOM_OPERATORS
from duacompiler.ir_schemas.traversal import edges, map_edges, walk
from duacompiler.ir_schemas.wording import listed
from duacompiler.passes.base import Pass

Scheme = Literal["dropconnect", "node-dropout"]


class CustomFilters(Record):
    """Any partition under any law. `blocks[layer]` numbers the block of each weight, and broadcasts.

    The layers named share one numbering, so a block, or a joint law, may span several of them.
    """

    blocks: dict[str, Array]
    law: FaultModel

    def on(self, edge: Edge) -> FilterBlocks:
        index = self.blocks[edge.name]
        return FilterBlocks(
            identity=next(iter(self.blocks)),
            shape=(1 + max(int(numbers.max()) for numbers in self.blocks.values()),),
            index=index.reshape((1,) * (edge.weight.ndim - index.ndim) + index.shape),
            law=as_law(self.law),
        )


def scheme_filters(edge: Edge, scheme: Scheme, faults: FaultModel) -> FilterBlocks:
    """One block per weight for dropconnect, and one per input unit for node dropout."""
    law = as_law(faults)
    if scheme == "dropconnect":
        return FilterBlocks(identity=edge.name, shape=edge.weight.shape, law=law)
    units = edge.input_units()
    if edge.map == "conv" and edge.groups > 1:
        return FilterBlocks(identity=edge.name, shape=(edge.units_in,), index=units, by_unit=True, law=law)
    return FilterBlocks(identity=edge.name, shape=units.shape, by_unit=True, law=law)


class AttachFilters(Pass):
    """Give every weight a filter, without rescaling. A rate of 0 marks a layer as reliable.

    `rates` maps layer names or globs to rates or fault models; the last match wins. A fault model `law`
    takes the place of `drop_rate`. Precondition: the source is not random, and each layer with weights that
    cannot be filtered is marked reliable.
    """

    name = "attach-filters"
    needs_filters = False

    scheme: Scheme = "dropconnect"
    drop_rate: float = 0.5
    rates: dict[str, float | InstanceOf[FaultModel]] = Field(default_factory=dict)
    law: FaultModel | None = None
    custom: tuple[CustomFilters, ...] = ()

    def apply(self, model: Model) -> Model:
        if any(edge.filters for edge in edges(model.network)):
            raise self.refuse("the model already has filters")
        if any(node.kind == "polynomial" for node in walk(model.network)):
            raise self.refuse("the model has higher-order edges; run pairwise-reduction first")
        layers = [node for node in walk(model.network) if isinstance(node, Layer)]
        opaque = [layer for layer in layers if layer.holds_weights]
        laws = self.laws([node.name for node in (*edges(model.network), *opaque)])
        _require_filterable(layers, [layer for layer in opaque if not laws[layer.name].reliable])
        custom = {name: group for group in self.custom for name in group.blocks}
        if unknown := custom.keys() - {edge.name for edge in edges(model.network)}:
            raise self.refuse(f"no weighted layer is named {min(unknown)!r}")

        def attach(edge: Edge) -> Edge:
            if edge.name in custom:
                return edge.replace(filters=custom[edge.name].on(edge))
            law = laws[edge.name]
            return edge if law.reliable else edge.replace(filters=scheme_filters(edge, self.scheme, law))

        result = map_edges(model, attach)
        if not any(edge.droppable for edge in edges(result.network)):
            raise DuacError("no weight is left to filter: the model has none, or every drop rate is 0")
        return result

    def laws(self, names: list[str]) -> dict[str, FaultModel]:
        laws = dict.fromkeys(names, self.law or Independent(drop_rate=self.drop_rate))
        for pattern, rate in self.rates.items():
            matches = [pattern] if pattern in laws else [name for name in names if _matches(name, pattern)]
            if not matches:
                layers = listed([*map(repr, names)], 8)
                raise DuacError(
                    f"--drop-rate {pattern!r} matches no layer with weights. The layers: {layers}"
                )
            laws |= dict.fromkeys(
                matches, rate if isinstance(rate, FaultModel) else Independent(drop_rate=rate)
            )
        return laws


def _matches(name: str, pattern: str) -> bool:
    # A layer with several weights, such as an LSTM, has an edge "name:slot" for each.
    return any(part == pattern or fnmatchcase(part, pattern) for part in (name, name.rpartition(":")[0]))


def _require_filterable(layers: list[Layer], unmarked: list[Layer]) -> None:
    def named(nodes: list[Layer]) -> str:
        return ", ".join(f"{node.name!r} ({node.op})" for node in nodes)

    problems = []
    if random := [layer for layer in layers if layer.op in RANDOM_OPERATORS]:
        problems.append(
            f"the source is itself random at {named(random)}, so there is no output to stay close to; "
            "export it without its sampling"
        )
    if unmarked:
        problems.append(
            f"the weights of {named(unmarked)} cannot be filtered; export them as constant floats, "
            "or mark each such layer reliable with --drop-rate NAME=0"
        )
    if problems:
        raise DuacError(". Also, ".join(problems))
