"""µ-input-copy (Manita et al., Definition 12): grow a dropout tree by one leaf at a time.

The leaves under a vertex all hold the same value, from the source's unfiltered layers, so together they are
one edge with parallel copies, named `layer@vertex`. A child that has grown has an edge `layer@vertex>child`.
"""

from pydantic import Field, PositiveInt

from duacompiler.ir_schemas.base import Array
from duacompiler.ir_schemas.faults import FaultModel, Independent
from duacompiler.ir_schemas.network import AnyNode, Edge, Layer, Model
from duacompiler.ir_schemas.redundancy import Copies, Mean
from duacompiler.ir_schemas.traversal import Names, droppable_edges, pruned
from duacompiler.passes.attach_filters import CustomFilters, Scheme, scheme_filters
from duacompiler.passes.base import Pass
from duacompiler.passes.chains import is_activation


class InputCopy(Pass):
    """Attach `size` children to `leaf`, each through its own filters. "root/2/0" is child 0 of child 2.

    The law µ is `scheme` at `drop_rate`, or `law` over the partition `blocks` of the layer's weights.
    Precondition: the root is grown first, in a model without filters; layers feed through activations.
    """

    name = "input-copy"
    needs_filters = False

    leaf: str = Field(default="root", pattern=r"^root(/(0|[1-9]\d*))*$")
    size: PositiveInt = 2
    scheme: Scheme = "dropconnect"
    drop_rate: float = Field(default=0.5, gt=0)
    law: FaultModel | None = None
    blocks: Array | None = None

    def apply(self, model: Model) -> Model:
        top = [node for node in model.network.nodes if isinstance(node, Edge)]
        if self.leaf != "root":
            old, new = self._grow(model, top)
        elif droppable_edges(model) or not top:
            raise self.refuse("the root is a leaf only in a model with weights and without filters")
        else:
            old, new = top[-1], [self._leaves(top[-1])]
        return pruned(
            model.with_nodes([n for node in model.network.nodes for n in (new if node is old else [node])])
        )

    def _leaves(self, layer: Edge) -> Edge:
        edge = layer.replace(name=f"{layer.name}@{self.leaf}")
        law = self.law or Independent(drop_rate=self.drop_rate)
        if self.blocks is None:
            filters = scheme_filters(edge, self.scheme, law)
        else:
            filters = CustomFilters(blocks={edge.name: self.blocks}, law=law).on(edge)
        return edge.replace(filters=filters.averaged(Copies.of(self.size)))

    def _grow(self, model: Model, top: list[Edge]) -> tuple[Edge, list[AnyNode]]:
        """The edge from the leaves of the parent, and the nodes that replace it."""
        parent, _, child = self.leaf.rpartition("/")
        leaves = next((edge for edge in top if edge.name.endswith(f"@{parent}") and edge.filters), None)
        grown = [edge.name.rpartition(">")[2] for edge in top if f"@{parent}>" in edge.name]
        if leaves is None or leaves.filters is None or child in grown:
            raise self.refuse(f"{self.leaf!r} is no leaf: grow its parent first, and each leaf once")
        count = leaves.filters.copies.ladder[0]
        if int(child) >= count + len(grown):
            raise self.refuse(f"{parent!r} has only {count + len(grown)} children, numbered from 0")
        names = Names.of(model)
        nodes = self._vertex(model, leaves, names)

        def share(name: str, copies: int, source: str) -> Edge:
            scale = leaves.filter_blocks.scale * copies / count
            filters = leaves.filter_blocks.replace(
                identity=name, redundancy=Mean(copies=Copies.of(copies), scale=scale)
            )
            return leaves.replace(name=name, inputs=(source,), filters=filters)

        link = share(f"{leaves.name}>{child}", 1, nodes[-1].outputs[0])
        if count == 1:
            return leaves, [*nodes, link]
        rest = share(leaves.name, count - 1, leaves.inputs[0]).replace(
            outputs=(names(f"{leaves.name}/leaves"),)
        )
        link = link.replace(bias=None, outputs=(names(link.name),))
        total = Layer(
            name=names(f"{link.name}/sum"),
            op="Add",
            inputs=rest.outputs + link.outputs,
            outputs=leaves.outputs,
        )
        return leaves, [*nodes, rest, link, total]

    def _vertex(self, model: Model, leaves: Edge, names: Names) -> list[AnyNode]:
        """A copy of the source's layer that feeds the leaf, with its activations, on leaves of its own."""
        producers = {name: node for node in model.network.nodes for name in node.outputs}
        path = [producers.get("".join(leaves.inputs))]
        while path[0] is not None and is_activation(path[0], model):
            path.insert(0, producers.get(path[0].inputs[0]))
        if not isinstance(path[0], Edge):
            raise self.refuse(
                f"{self.leaf!r} is an input of the model, or no weighted layer feeds it directly"
            )
        nodes: list[AnyNode] = [self._leaves(path[0])]
        nodes[0] = nodes[0].replace(outputs=(names(nodes[0].name),))
        for activation in filter(None, path[1:]):
            name = names(f"{activation.name}@{self.leaf}")
            nodes.append(
                activation.replace(
                    name=name, inputs=nodes[-1].outputs + activation.inputs[1:], outputs=(name,)
                )
            )
        return nodes
