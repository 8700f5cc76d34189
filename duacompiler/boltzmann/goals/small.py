"""The fewest added units: shared gates, which penalties hold to their operands."""

import math

import numpy as np

from duacompiler.boltzmann.goals.base import Goal, Reduced
from duacompiler.boltzmann.goals.energy import Energy, EnergySum
from duacompiler.ir_schemas.base import Array
from duacompiler.ir_schemas.polynomial import Polynomial
from duacompiler.passes.pairwise.form import PairwiseForm
from duacompiler.passes.pairwise.unit_sharing import pairwise_form

# A penalty is a sum of `weight · u_i · u_j` over a gate's units; a unit paired with itself is linear.
# With (a, b, y), ab − 2ay − 2by + 3y. With (a, b, z, w), (a + b + z − 1 − 2w)² without its constant 1.
_PRODUCT = {(0, 1): 1, (0, 2): -2, (1, 2): -2, (2, 2): 3}
_PARITY = {
    **dict.fromkeys([(0, 0), (1, 1), (2, 2)], -1),
    **dict.fromkeys([(0, 1), (0, 2), (1, 2)], 2),
    **dict.fromkeys([(0, 3), (1, 3), (2, 3)], -4),
    (3, 3): 8,
}


class Small(Goal):
    name = "small"

    def reduce(self, polynomial: Polynomial, layered: PairwiseForm | None = None) -> Reduced:
        form = layered or pairwise_form(polynomial, self.reduction)
        penalties = _penalties(form, self.tolerance)
        law = f", and the law within {self.tolerance:g}" if self.tolerance else ""
        return Reduced(_energy(form, penalties), f"every energy{law}", form, penalties)


def _stakes(form: PairwiseForm) -> Array:
    """The most that breaking each gate can gain, through its own terms and those of the gates that read it.

    A unit that is wrongly on gains from the couplings of one sign only, and one that is wrongly off from
    those of the other. A product gate hands on the direction of an error, and a parity gate hands on either.
    """
    n, size, (rows, columns, couplings) = form.variables, len(form.linear), form.pairs()
    stakes = np.stack([form.linear, -form.linear])
    for stake, gains in zip(stakes, (np.maximum(couplings, 0), np.maximum(-couplings, 0)), strict=True):
        stake += np.bincount(rows, gains, size) + np.bincount(columns, gains, size)
    stakes, negated = np.maximum(stakes, 0), form.negated
    for layer in reversed(form.layers):
        gates, handed = layer.units - n, stakes[:, layer.units]
        handed = np.where(form.helpers[gates] >= 0, handed.max(axis=0), handed)
        for operands, swapped in zip(form.operands[gates].T, negated[gates].T, strict=True):
            for stake, gains in zip(stakes, np.where(swapped, handed[::-1], handed), strict=True):
                np.add.at(stake, operands, gains)
    return np.asarray(stakes[:, n:].max(axis=0))


def _penalties(form: PairwiseForm, tolerance: float | None) -> Array:
    """The stakes, and for a `tolerance` a margin that leaves all broken states that much of the weight."""
    penalties, parity = _stakes(form), form.helpers >= 0
    if tolerance:
        gates = max(form.added_units - int(parity.sum()), 1)
        # A product gate can be broken in one way, and a parity gate in three.
        margin = np.log(np.where(parity, 3, 1) * gates) - math.log(math.log1p(tolerance))
        # Whole numbers cancel exactly. The factor keeps a margin beside stakes too large to add one to.
        penalties = np.ceil(penalties * (1 + 2.0**-40) + margin)
    penalties[form.helpers[parity] - form.variables] = 0
    return penalties


def _energy(form: PairwiseForm, penalties: Array) -> Energy:
    """`−H` with the penalties, in bits."""
    total, parity = EnergySum("BINARY", len(form.linear)), form.helpers >= 0
    rows, columns, couplings = form.pairs()
    total.offset = float(penalties[parity].sum() - form.offset)
    total.add_linear(np.arange(total.units), -form.linear)
    total.add_pairs(rows, columns, -couplings)
    units = np.vstack([form.operands.T, form.variables + np.arange(form.added_units), form.helpers])
    for chosen, shape in ((~parity & (penalties > 0), _PRODUCT), (parity, _PARITY)):
        ends, strength = units[:, chosen], penalties[chosen]
        negated = [*form.negated[chosen].T, None, None]
        for (i, j), weight in shape.items():
            if i == j:
                total.add_linear(ends[i], weight * strength, negated[i])
            else:
                total.add_pairs(ends[i], ends[j], weight * strength, negated[i], negated[j])
    return total.total()
