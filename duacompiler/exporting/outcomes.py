"""Fuses the copies of an ensemble whose terms have few filters.

A term with r filters has only 2^r outcomes. Its copies are dealt out among them by one multinomial draw,
and each outcome that any term has runs once. The law stays the same, and the cost ignores the counts.
"""

from dataclasses import dataclass

import numpy as np

from duacompiler.exporting.fused import FusedFilters
from duacompiler.exporting.lowering import MAX_TRIALS
from duacompiler.ir_schemas.base import Array
from duacompiler.ir_schemas.network import Ensemble
from duacompiler.ir_schemas.subsets import subset_bits
from duacompiler.ir_schemas.traversal import edges, walk, without_drops

_FEW_OUTCOMES = 2**8
_MAX_SLOTS = 2**18
_MAX_FLAGS = 2**27


@dataclass(frozen=True)
class Outcomes:
    """`ensemble` has a reliable term per outcome. Term t's filter s drops at `rates[t, s]`, and when its
    filters are in state k, a copy is the outcome `slots[t, k]`."""

    ensemble: Ensemble
    rates: Array
    slots: Array


def outcomes_of(ensemble: Ensemble) -> Outcomes | None:
    """The ensemble's outcomes, if fusing is possible and they are few, or fewer than the copies."""
    blocks = {edge.filters.identity: edge.filters for edge in edges(ensemble.body) if edge.filters}
    terms, total = len(ensemble.counts), sum(filters.blocks for filters in blocks.values())
    nests = any(isinstance(node, Ensemble) for node in walk(ensemble.body))
    if nests or not all(f.single and f.law.independent and f.law.only_drops for f in blocks.values()):
        return None
    if not 0 < terms * total <= _MAX_FLAGS or ensemble.counts.max() > MAX_TRIALS:
        return None
    kept = np.hstack([ensemble.masks.get(i, np.ones((terms, f.blocks), bool)) for i, f in blocks.items()])
    drop_rates = np.concatenate([np.broadcast_to(1 - f.law.mean, f.shape).ravel() for f in blocks.values()])
    random = kept & (drop_rates > 0)
    stages = int(random.sum(axis=1).max())
    slots = terms * 2**stages
    if not stages or slots > _MAX_SLOTS or slots * total > _MAX_FLAGS:
        return None
    # Terms with fewer filters are padded with ones that never drop, and that switch no block.
    chosen = np.argsort(~random, axis=1, kind="stable")[:, :stages]
    real = np.take_along_axis(random, chosen, axis=1)
    states = np.repeat(kept[:, None], 2**stages, axis=1)
    flags = (subset_bits(stages) | ~real[:, None]) & np.take_along_axis(kept, chosen, axis=1)[:, None]
    np.put_along_axis(states, chosen[:, None], flags, axis=2)
    packed, which = np.unique(np.packbits(states.reshape(slots, total), axis=1), axis=0, return_inverse=True)
    if len(packed) > max(_FEW_OUTCOMES, ensemble.counts.sum()):
        return None
    masks = np.unpackbits(packed, axis=1, count=total).astype(bool)
    parts = np.split(masks, np.cumsum([filters.blocks for filters in blocks.values()])[:-1], axis=1)
    reliable = ensemble.replace(
        body=without_drops(ensemble.body),
        coefficients=np.ones(len(masks)),
        counts=np.ones(len(masks), np.int64),
        masks=dict(zip(blocks, parts, strict=True)),
    )
    return Outcomes(reliable, drop_rates[chosen] * real, which.reshape(terms, -1))


def draw_coefficients(source: FusedFilters, ensemble: Ensemble, outcomes: Outcomes) -> str:
    """The weight of each outcome in one draw of the ensemble."""
    b, (terms, stages) = source.builder, outcomes.rates.shape
    copies = b.name(ensemble.counts.astype(np.int32)[:, None])
    for stage in range(stages):
        on = source.thin(copies, int(ensemble.counts.max()), outcomes.rates[:, [stage]], (terms, 2**stage))
        copies = b("Concat", b("Sub", copies, on), on, axis=1)
    shares = b("Mul", b.cast(copies, np.float64), (ensemble.coefficients / ensemble.counts)[:, None])
    zeros = np.zeros(len(outcomes.ensemble.counts))
    return b("ScatterElements", zeros, outcomes.slots.ravel(), b.reshape(shares, -1), reduction="add")
