"""Pairwise reduction (Liu and Wang, section 8).

A new unit `y = a·b = relu(a + b − 1)` stands in for `a·b` in a term, until no term has more than two factors.
"""

import numpy as np

from duacompiler.ir_schemas.base import Array
from duacompiler.ir_schemas.network import AnyNode, Edge, Layer, Model
from duacompiler.ir_schemas.polynomial import Polynomial
from duacompiler.ir_schemas.traversal import Names, rewrite, walk
from duacompiler.passes.base import Pass
from duacompiler.passes.pairwise.form import GateLayer, PairwiseForm
from duacompiler.passes.pairwise.unit_sharing import Method, pairwise_form

_SMALL_MATRIX = 2**16


class PairwiseReduction(Pass):
    """Replace higher-order edges by ReLU layers and a quadratic form.

    `method` is `halves`, `cover`, `auto` for the one of these with fewer units, or `terms` for the paper's
    form, which shares none. Precondition: the model holds a polynomial, whose input is float64.
    """

    name = "pairwise-reduction"
    needs_filters = False

    method: Method = "auto"

    def apply(self, model: Model) -> Model:
        polynomials = [node for node in walk(model.network) if isinstance(node, Polynomial)]
        if not polynomials:
            raise self.refuse("the model has no higher-order edges; `duac boltzmann --save-ir` writes some")
        return lowered(model, {node.name: pairwise_form(node, self.method) for node in polynomials})


def lowered(model: Model, forms: dict[str, PairwiseForm]) -> Model:
    """The model with the polynomials that `forms` names replaced by their layers."""
    names, constants = Names.of(model), dict(model.constants)

    def change(node: AnyNode) -> AnyNode | list[AnyNode]:
        if isinstance(node, Polynomial):
            return _Lowering(forms[node.name], names, constants).nodes_for(node)
        return node

    return model.replace(network=rewrite(model.network, change), constants=constants)


def _as_matrix(entries: int, connections: int) -> bool:
    """Whether connections are stored as a matrix. The others are gathered, so that they stay sparse."""
    return entries <= max(_SMALL_MATRIX, 8 * connections)


class _Lowering:
    """`value` holds the `width` units made so far, side by side, and `column` is each unit's place in it."""

    def __init__(self, form: PairwiseForm, names: Names, constants: dict[str, Array]) -> None:
        self.form, self.names, self.constants = form, names, constants
        self.nodes: list[AnyNode] = []
        self.value, self.width = "", form.variables
        self.column = np.arange(len(form.linear))

    def nodes_for(self, polynomial: Polynomial) -> list[AnyNode]:
        self.value = polynomial.inputs[0]
        if self.form.vartype == "SPIN":
            self.value = self.layer("Relu", self.value)
        for depth, gates in enumerate(self.form.layers, 1):
            added = self.layer("Relu", self.drive(f"gates{depth}", gates))
            self.value = self.layer("Concat", self.value, added, axis=1)
            self.column[gates.units] = self.width + np.arange(len(gates.units))
            self.width += len(gates.units)
        linear = self.form.linear[np.argsort(self.column), None]
        total = self.edge("linear", self.value, linear, np.array([self.form.offset]))
        if self.form.couplings.size:
            total = self.layer("Add", total, self.quadratic())
        self.layer("Squeeze", total, np.array([1]))
        return [*self.nodes[:-1], self.nodes[-1].replace(outputs=polynomial.outputs)]

    def drive(self, name: str, gates: GateLayer) -> str:
        read, places = np.unique(gates.sources, return_inverse=True)
        weights, bias = gates.weights.astype(np.float64), gates.bias.astype(np.float64)
        # Beside the couplings of a table its gates are few, and multiplying is quicker than gathering.
        if self.form.couplings.ndim == 2 or _as_matrix(read.size * bias.size, weights.size):
            matrix = np.zeros((read.size, bias.size))
            np.add.at(matrix, (places.reshape(weights.shape), np.arange(bias.size)), weights)
            return self.edge(name, self.gather(read), matrix, bias)
        total: str | Array = bias
        for sources, weight in zip(gates.sources, weights, strict=True):
            value = self.gather(sources)
            total = self.layer(
                "Add", value if np.all(weight == 1) else self.layer("Mul", value, weight), total
            )
        return str(total)

    def quadratic(self) -> str:
        rows, columns, couplings = self.form.rows, self.form.columns, self.form.couplings
        if couplings.ndim == 1:
            (left, i), (right, j) = (np.unique(side, return_inverse=True) for side in (rows, columns))
            if not _as_matrix(left.size * right.size, couplings.size):
                products = self.layer("Mul", self.gather(rows), self.gather(columns))
                return self.edge("couplings", products, couplings[:, None])
            rows, columns, couplings = left, right, np.zeros((left.size, right.size))
            np.add.at(couplings, (i, j), self.form.couplings)
        fields = self.edge("couplings", self.gather(rows), couplings)
        return self.layer("ReduceSum", self.layer("Mul", fields, self.gather(columns)), np.array([1]))

    def gather(self, units: Array) -> str:
        columns = self.column[units]
        if np.array_equal(columns, np.arange(self.width)):
            return self.value
        return self.layer("Gather", self.value, columns, axis=1)

    def layer(self, op: str, *operands: str | Array, **attributes: int) -> str:
        name = self.names(op.lower())
        inputs = [x if isinstance(x, str) else self.names(f"{name}/constant") for x in operands]
        self.constants |= {key: x for key, x in zip(inputs, operands, strict=True) if not isinstance(x, str)}
        self.nodes.append(
            Layer(name=name, op=op, inputs=tuple(inputs), outputs=(name,), attributes=dict(attributes))
        )
        return name

    def edge(self, stem: str, value: str, weight: Array, bias: Array | None = None) -> str:
        name = self.names(stem)
        self.nodes.append(
            Edge(
                name=name,
                op="Gemm",
                map="dense",
                inputs=(value,),
                outputs=(name,),
                weight=np.ascontiguousarray(weight),
                unit_axes=(0,),
                bias=bias,
            )
        )
        return name
