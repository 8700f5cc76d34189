"""First-layer precomposition (Manita et al., equations 38 and 39, Theorem 17): the inputs drop too.

    Ξ(x) = σ₁((1/N) Σ_{i=1..2N} (−1)^i (V ⊙ F_i) σ₀((−1)^i α (g_i ⊙ x)) + b),  V = W / (α (σ₋+σ₊) q_F q_g)

Since σ₀(0) = 0, the filters `g_i` pass through σ₀. So each sign is one edge, with filters on its inputs.
"""

import math
from dataclasses import dataclass, field

import numpy as np
from pydantic import PositiveFloat, PositiveInt

from duacompiler.ir_schemas.base import Array
from duacompiler.ir_schemas.errors import DuacError
from duacompiler.ir_schemas.network import AnyNode, Attribute, Edge, Layer, Model
from duacompiler.ir_schemas.redundancy import Copies, Gated, Mean
from duacompiler.ir_schemas.traversal import Names, map_edges
from duacompiler.passes.base import Pass
from duacompiler.passes.chains import first_edges


@dataclass(frozen=True)
class Zeroth:
    """`slopes` is σ₋ + σ₊. Where σ₀ is `curved`, the mean is right only as α goes to 0."""

    op: str
    slopes: float
    curved: bool = False
    attributes: dict[str, Attribute] = field(default_factory=dict)


_ZEROTH = {
    "relu": Zeroth("Relu", 1),
    "identity": Zeroth("Identity", 2),
    "leaky-relu": Zeroth("LeakyRelu", 1.125, attributes={"alpha": 0.125}),
    "tanh": Zeroth("Tanh", 2, curved=True),
}
_UNFIT = {
    **dict.fromkeys(
        ("sigmoid", "softplus"), "it is not 0 at 0, so a dropped input would still send a signal"
    ),
    "abs": "its slopes to the left and right of 0 sum to 0, so the two signs cancel",
}


def zeroth_activation(name: str) -> Zeroth:
    if name not in _ZEROTH:
        reason = _UNFIT.get(name, "it is unknown")
        raise DuacError(
            f"{name!r} cannot be the zeroth activation: {reason}. Choose from {', '.join(_ZEROTH)}"
        )
    return _ZEROTH[name]


def tanh_alpha(relative_error: float, radius: float) -> float:
    """The α at which `tanh(αx)/α` is within `relative_error` of `x`, for all `|x| ≤ radius`."""
    return math.sqrt(3 * relative_error) / radius


class FirstLayerPrecomposition(Pass):
    """Give each of the 2N copies of the first layer its own filtered copy of the input.

    N is `copies`, or the count that the layer has. Inputs drop at `input_rate`, or at the layer's rate.
    Without `alpha`, tanh distorts inputs up to `radius` by at most the share `epsilon`. Precondition: the
    first layer is dense or an ungrouped convolution, with one count and one rate, and is not centered.
    """

    name = "first-layer-precomposition"

    activation: str = "relu"
    alpha: PositiveFloat | None = None
    epsilon: PositiveFloat = 1e-4
    radius: PositiveFloat = 1.0
    copies: PositiveInt | None = None
    input_rate: float | None = None

    def apply(self, model: Model) -> Model:
        zeroth = zeroth_activation(self.activation)
        alpha = self.alpha or (tanh_alpha(self.epsilon, self.radius) if zeroth.curved else 1.0)
        self.filtered_edges(model)
        first = [edge for edge in first_edges(model) if edge.droppable]
        if not first:
            raise self.refuse("the first layer has no filters")
        names, constants = Names.of(model), dict(model.constants)
        changed = {edge.name: self._precomposed(edge, zeroth, alpha, names, constants) for edge in first}
        return map_edges(model, lambda edge: changed.get(edge.name, edge)).replace(constants=constants)

    def _precomposed(
        self, edge: Edge, zeroth: Zeroth, alpha: float, names: Names, constants: dict[str, Array]
    ) -> list[AnyNode]:
        filters = edge.filter_blocks
        if not (edge.is_matrix or edge.is_conv) or edge.groups > 1:
            raise self.refuse(f"{edge.name!r} is neither dense nor an ungrouped convolution")
        even = filters.index is None and filters.copies.rungs is None and filters.law.uniform
        if not (even and type(filters.redundancy) is Mean and filters.law.only_drops and edge.center is None):
            raise self.refuse(
                f"{edge.name!r} must have one count and one drop rate, a mean merge, and no centering"
            )
        keep, input_rate = float(filters.law.mean), self.input_rate or filters.law.rate
        nodes: list[AnyNode] = []
        for sign, label in ((1, "plus"), (-1, "minus")):
            name, factor, scaled, activated = (
                names(f"{edge.name}/{label}{part}") for part in ("", "/alpha", "/scaled", "/zeroth")
            )
            constants[factor] = np.array(sign * alpha, edge.weight.dtype)
            if not 0 < abs(constants[factor]) < np.inf:
                raise self.refuse(f"alpha = {alpha:g} is out of range for {edge.weight.dtype}")
            signed = Gated(
                copies=Copies.of(self.copies) if self.copies else filters.copies,
                scale=1 / (float(constants[factor]) * zeroth.slopes * keep * (1 - input_rate)),
                input_rate=input_rate,
            )
            nodes += [
                Layer(name=scaled, op="Mul", inputs=(edge.inputs[0], factor), outputs=(scaled,)),
                Layer(
                    name=activated,
                    op=zeroth.op,
                    inputs=(scaled,),
                    outputs=(activated,),
                    attributes=zeroth.attributes,
                ),
                edge.replace(
                    name=name,
                    inputs=(activated,),
                    outputs=(name,),
                    filters=filters.replace(identity=name, redundancy=signed),
                    bias=edge.bias if sign > 0 else None,
                ),
            ]
        halves = nodes[2].outputs + nodes[5].outputs
        return [*nodes, Layer(name=edge.name, op="Add", inputs=halves, outputs=edge.outputs)]
