"""Pairwise reduction (Liu and Wang, section 8).

A new unit `y = a·b = relu(a + b − 1)` stands in for `a·b` in a term, until no term has more than two factors.
"""

from collections.abc import Iterable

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
            form = forms[node.name]
            return (_ByHalves if is_large_table(form) else _Lowering)(form, names, constants).nodes_for(node)
        return node

    return model.replace(network=rewrite(model.network, change), constants=constants)


def is_large_table(form: PairwiseForm) -> bool:
    """Whether the states of a batch share the work on each half of the variables."""
    return form.couplings.ndim == 2 and form.couplings.size > _SMALL_MATRIX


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
        self.add_log_weight()
        return [*self.nodes[:-1], self.nodes[-1].replace(outputs=polynomial.outputs)]

    def add_log_weight(self) -> None:
        self.add_gates(self.form.layers)
        linear = self.form.linear[np.argsort(self.column), None]
        total = self.edge("linear", self.value, linear, np.array([self.form.offset]))
        if self.form.couplings.size:
            total = self.layer("Add", total, self.quadratic())
        self.layer("Squeeze", total, np.array([1]))

    def add_gates(self, layers: Iterable[GateLayer]) -> None:
        for depth, gates in enumerate(layers, 1):
            added = self.layer("Relu", self.drive(f"gates{depth}", gates))
            self.value = self.layer("Concat", self.value, added, axis=1)
            self.column[gates.units] = self.width + np.arange(len(gates.units))
            self.width += len(gates.units)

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


class _ByHalves(_Lowering):
    """A table's couplings join the units of one half of the variables to those of the other.

    A half has few states, so its units and fields are computed once for each that occurs in the batch.
    """

    def add_log_weight(self) -> None:
        form, x = self.form, self.value
        high, rows, high_places = self.half(x, form.rows)
        low, columns, low_places = self.half(x, form.columns)
        fields = self.edge(
            "couplings", high, form.couplings[np.ix_(rows, columns)], form.linear[form.columns[columns]]
        )
        own = self.edge("linear", high, form.linear[form.rows[rows], None], np.array([form.offset]))
        totals = self.layer("Add", self.layer("MatMul", fields, self.layer("Transpose", low)), own)
        self.layer("GatherND", totals, self.layer("Concat", high_places, low_places, axis=1))

    def half(self, x: str, units: Array) -> tuple[str, Array, str]:
        """The units of each different state, their order, and for each row of `x` the place of its state."""
        variables = np.sort(units[units < self.form.variables])
        self.value = self.layer("Unique", self.layer("Gather", x, variables, axis=1), axis=0)
        places = self.names(f"{self.value}/places")
        self.nodes[-1] = self.nodes[-1].replace(outputs=(self.value, self.names("first_rows"), places))
        self.column[variables], self.width = np.arange(variables.size), variables.size
        own = ((gates, np.isin(gates.units, units)) for gates in self.form.layers)
        self.add_gates(GateLayer(*(part[..., kept] for part in gates)) for gates, kept in own if kept.any())
        return self.value, np.argsort(self.column[units]), self.layer("Unsqueeze", places, np.array([1]))
