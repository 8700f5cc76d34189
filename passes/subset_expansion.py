"""Subset expansion (Manita et al., Theorem 6, Lemma 19, Proposition 9): `E[Σ_V a_V Ψ_V] = Ψ` exactly.

`Ψ_V` is the network with only the blocks of `V`, under fresh filters, and with weights as they are.
"""

import math
from collections.abc import Callable

import numpy as np
from pydantic import NonNegativeInt

from duacompiler.ir_schemas.base import Array
from duacompiler.ir_schemas.errors import DuacError, TooLargeError
from duacompiler.ir_schemas.filters import FilterBlocks, Law
from duacompiler.ir_schemas.interpreter import interpret
from duacompiler.ir_schemas.network import Edge, Ensemble, Model, Network
from duacompiler.ir_schemas.subsets import subset_bits
from duacompiler.ir_schemas.traversal import map_edges, map_filters, without_drops
from duacompiler.passes.base import Pass
from duacompiler.passes.subsets import coefficients as algebra
from duacompiler.passes.subsets.parts import MAX_FLAGS, Blocks
from duacompiler.passes.wrapping import RandomPart

MAX_TERMS = 2**18
MAX_LAW_BLOCKS = 10
# Terms as rows of flags over all blocks, with their coefficients.
Terms = tuple[Array, Array]


class SubsetExpansion(Pass):
    """Expand into a sum of masked copies whose expectation is the source. Mean mode is not kept.

    `literal` gives the paper's 2^r terms, without the exact savings. `order` keeps products of at most that
    many drop odds. `laws` gives each subset, a frozenset of block numbers, its own law over all blocks, and
    implies `literal`. Precondition: plain filters.
    """

    name = "subset-expansion"

    literal: bool = False
    order: NonNegativeInt | None = None
    laws: Callable[[frozenset[int]], Law] | None = None

    def apply(self, model: Model) -> Model:
        for edge in self.plain_edges(model):
            if np.any(edge.filter_blocks.scale != 1):
                raise self.refuse(f"the weights of {edge.name!r} are already rescaled")
            if not edge.filter_blocks.law.only_drops:
                raise self.refuse(f"{edge.name!r} has faults other than drops; use edge-replication")
            if self.order is not None and (self.laws or not edge.filter_blocks.law.independent):
                raise self.refuse("an order needs independent blocks with one law for all subsets")
        part = RandomPart.of(model)
        blocks = Blocks(part.body, model.constants)
        if self.laws:
            return part.replaced_by(self._with_own_laws(part, blocks, self.laws))
        affine = [] if self.literal else blocks.affine_edges
        fixed = blocks.flags(*map(blocks.numbers, affine)) | (blocks.keep == 1)
        random, constant = self._terms(blocks, fixed)
        rescaled = {edge.filter_blocks.identity for edge in affine}
        body = map_filters(part.body, lambda f: f.averaged(f.copies) if f.identity in rescaled else f)
        if not len(random[0]):
            raise self.refuse("no weight changes the outputs, so there is nothing to expand")
        ensembles = [part.ensemble("subsets", body, random[1], blocks.masks(random[0]))]
        if not len(constant[0]):
            return part.replaced_by(ensembles)
        rest = part.ensemble("constant", without_drops(part.body), constant[1], blocks.masks(constant[0]))
        if (offsets := _folded(rest, blocks)) is None:
            return part.replaced_by([*ensembles, rest])
        return part.replaced_by(ensembles, offsets if any(offset.any() for offset in offsets) else ())

    def _terms(self, blocks: Blocks, fixed: Array) -> tuple[Terms, Terms]:
        """The random terms, and those without filters. The `fixed` blocks of a part are in all its terms."""
        present = np.ones(blocks.total, bool) if self.literal else blocks.nonzero()
        choices = [[present]]
        if not self.literal and (split := blocks.parts()):
            choices.append([part & present for part in split])
        sizes = [
            sum(algebra.term_count(int((p & ~fixed).sum()), self.order) for p in parts) for parts in choices
        ]
        parts = choices[-1] if sizes[-1] == min(sizes) else choices[0]
        if min(sizes) > MAX_TERMS or min(sizes) * blocks.total > MAX_FLAGS:
            raise TooLargeError(
                f"the expansion has 2^{math.log2(min(sizes)):,.1f} terms over {blocks.total:,} blocks, "
                f"past the limit of {min(MAX_TERMS, MAX_FLAGS // blocks.total):,} terms; "
                "use --method replicate, --scheme node-dropout, or at low drop rates a low --order"
            )
        random, constant = zip(
            *(self._expand(blocks, part & fixed, part & ~fixed) for part in parts), strict=True
        )
        # Each part stands for Ψ_part − Ψ_∅, and Ψ_∅ itself counts once.
        empty = np.zeros((1, blocks.total), bool), np.array([1.0 - len(parts)])
        return _merged(list(random)), _merged([*constant, empty])

    def _expand(self, blocks: Blocks, fixed: Array, free: Array) -> tuple[Terms, Terms]:
        count = int(free.sum())
        exact = self.order is None or self.order >= count
        if self.order is None or exact:
            chances = algebra.all_on(blocks.laws(free))
            subsets, coefficients = subset_bits(count), algebra.exact_coefficients(chances)
        else:
            subsets, coefficients = algebra.truncated_terms(1 / blocks.keep[free] - 1, self.order)
        terms = np.tile(fixed, (len(subsets), 1))
        terms[:, free] = subsets
        constant = np.zeros(len(terms), bool) if self.literal else blocks.is_constant(terms)
        if exact:
            mix = algebra.expected_mix(coefficients * constant, chances)
            mix[np.abs(mix) < 1e-15 * np.abs(coefficients).sum()] = 0
        else:
            constant &= ~subsets.any(axis=1)
            mix = coefficients * constant
        return (terms[~constant], coefficients[~constant]), (terms[mix != 0], mix[mix != 0])

    def _with_own_laws(
        self, part: RandomPart, blocks: Blocks, law_of: Callable[[frozenset[int]], Law]
    ) -> list[Ensemble]:
        if blocks.total > MAX_LAW_BLOCKS:
            raise TooLargeError(
                f"a law per subset takes at most {MAX_LAW_BLOCKS} blocks, not {blocks.total:,}"
            )
        subsets = subset_bits(blocks.total)
        laws = [law_of(frozenset(np.flatnonzero(subset).tolist())) for subset in subsets]
        bodies = [_under_law(blocks, law) for law in laws]
        chances = [algebra.all_on([(law, np.arange(blocks.total))]) for law in laws]
        terms = zip(bodies, algebra.triangular_coefficients(chances)[:, None], subsets[:, None], strict=True)
        return [part.ensemble("subset", body, a, {"blocks": subset}) for body, a, subset in terms][::-1]


def _under_law(blocks: Blocks, law: Law) -> Network:
    def change(edge: Edge) -> Edge:
        if not edge.droppable:
            return edge
        filters = FilterBlocks(identity="blocks", shape=(blocks.total,), index=blocks.numbers(edge), law=law)
        return edge.replace(filters=filters)

    return map_edges(blocks.model, change).network


def _merged(groups: list[Terms]) -> Terms:
    """Equal terms as one, without those whose coefficients cancel."""
    terms, coefficients = (np.concatenate(column) for column in zip(*groups, strict=True))
    _, first, which = np.unique(np.packbits(terms, axis=1), axis=0, return_index=True, return_inverse=True)
    sums, sizes = (
        np.bincount(which.ravel(), weights, len(first)) for weights in (coefficients, np.abs(coefficients))
    )
    kept = np.abs(sums) > 1e-14 * sizes
    return terms[first[kept]], sums[kept]


def _folded(constant: Ensemble, blocks: Blocks) -> list[Array] | None:
    """The value of the constant terms, where dense layers and common activations make it one bias vector."""
    if not blocks.is_constant(np.hstack(list(constant.masks.values()))).all():
        return None
    zeros = {edge.inputs[0]: np.zeros(edge.units_in) for edge in blocks.top if edge.is_matrix}
    if blocks.inputs - zeros.keys() or not all(edge.is_matrix for edge in blocks.edges):
        return None
    network = Network(outputs=constant.body.outputs, nodes=(constant,))
    try:
        values = interpret(
            blocks.model.replace(network=network), {name: zeros[name] for name in blocks.inputs}
        )
    except DuacError:  # An operator that only a runtime can compute
        return None
    return [values[port.name].astype(str(port.dtype)) for port in network.outputs]
