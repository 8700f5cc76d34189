"""Finds a machine's terms: they grow as the penalty falls, and held-out rows say where to stop."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import combinations

import numpy as np
import scipy

from duacompiler.boltzmann.observations import Sample, Split
from duacompiler.boltzmann.pseudolikelihood import (
    Estimate,
    Term,
    features_of,
    independent,
    newton_step,
    products,
    rests_of,
)
from duacompiler.ir_schemas.base import Array
from duacompiler.progress import progress

MAX_TERMS = 10_000
_FALL = 0.7
_LEAST_PENALTY = 0.1
_PATIENCE = 2
_ROUNDS = 3
_STEPS = 6
_SETTLED = 0.02  # Nats for each term: a step that gains less is the last.
_KNEE = 0.7  # The evidence, in strengths, at which a logarithmic penalty pulls half as hard
_SLACK = 0.5  # Standard errors of the score that a sparser machine may lose
_SEARCH_WORK = 2**34
_SEARCH_TERMS = 2**22
_BATCH_ELEMENTS = 2**22


@dataclass(frozen=True)
class Penalty:
    """Admits a term whose slope is about `strength` times what chance gives.

    An L1 penalty shrinks all terms, which suits many weak ones. A `logarithmic` one hardly shrinks a term
    that is beyond doubt, so that no false terms have to make up for it.
    """

    strength: float
    logarithmic: bool


@dataclass(frozen=True)
class _Trial:
    estimate: Estimate
    penalty: Penalty | None
    scores: Array


def grown(split: Split, orders: Iterable[int]) -> dict[int, tuple[Estimate, Penalty | None]]:
    """Up to each order, the sparsest machine that scores about as well as the best, and its penalty."""
    choosing, start = split.choosing, independent(split.training)
    trials = [_Trial(start, None, start.scores(choosing.bits))]
    chosen = {}
    for order in sorted(orders):
        with progress(f"Fitting order {order}", 2) as advance:
            for logarithmic in (True, False):
                trials += _path(trials[0], split, order, logarithmic)
                advance(1)
        best = max(trials, key=lambda trial: choosing.mean(trial.scores))
        for trial in sorted(trials, key=lambda trial: len(trial.estimate.terms)):
            gap = best.scores - trial.scores
            if choosing.mean(gap) <= _SLACK * choosing.standard_error(gap):
                break
        penalty = trial.penalty
        final = _optimized(trial.estimate, split.known, penalty) if penalty else independent(split.known)
        chosen[order] = final, penalty
    return chosen


def _path(start: _Trial, split: Split, order: int, logarithmic: bool) -> Iterator[_Trial]:
    """Lowers the penalty until more terms no longer score better."""
    best, estimate, waited = start, start.estimate, 0
    strength = max(_candidates(estimate, split.training, order).values(), default=0.0)
    while (strength := strength * _FALL) > _LEAST_PENALTY and waited < _PATIENCE:
        penalty = Penalty(strength, logarithmic)
        estimate = _settled(estimate, split.training, order, penalty)
        yield (trial := _Trial(estimate, penalty, estimate.scores(split.choosing.bits)))
        if split.choosing.mean(trial.scores - best.scores) > 0:
            best, waited = trial, 0
        elif len(estimate.terms) > len(best.estimate.terms):
            waited += 1


def _settled(estimate: Estimate, sample: Sample, order: int, penalty: Penalty) -> Estimate:
    for _ in range(_ROUNDS):
        found = [term for term, z in _candidates(estimate, sample, order).items() if z > penalty.strength]
        before = set(estimate.terms)
        estimate = _optimized(estimate.extended(found[: MAX_TERMS - len(before)]), sample, penalty)
        if len(set(estimate.terms) - before) <= len(before) // 4:
            break
    return estimate


def _spread(means: Array, total: float) -> Array:
    """A bit's standard deviation. A rare bit counts as seen twice more, so that it does not come cheap."""
    return np.asarray(np.sqrt(np.maximum(means * (1 - means), 0) + 2 / total))


def _optimized(estimate: Estimate, sample: Sample, penalty: Penalty) -> Estimate:
    total = sample.weights.sum()
    shares = (sample.weights / total).astype(np.float32)
    spreads, chance = _spread(sample.bits @ shares, total), np.zeros(len(estimate.terms))
    for i, own, features in features_of(estimate.terms, sample.bits):
        chance[own] += math.sqrt(total) * spreads[i] * _spread(features @ shares, total)
    orders = np.array([len(term) for term in estimate.terms])
    for _ in range(_STEPS):
        evidence = np.abs(estimate.theta) * chance / orders / penalty.strength
        pull = penalty.strength * chance / (1 + penalty.logarithmic * evidence / _KNEE)
        estimate, gain = newton_step(estimate, sample, pull)
        if gain < _SETTLED * (len(estimate.terms) + 1):
            break
    return estimate.pruned()


def _stems(estimate: Estimate, varying: list[int], order: int, rows: int) -> list[Term]:
    """What a candidate adds one variable to: the terms, their parts, and all small sets if they are few."""
    stems = {stem for term in estimate.terms for stem in (term, *rests_of(term)) if len(stem) < order}
    n = len(varying)
    for size in range(1, order):
        count = math.comb(n, size)
        if size > 1 and (count * rows * (n + 64) > _SEARCH_WORK or count * n > _SEARCH_TERMS):
            break
        stems.update(combinations(varying, size))
    return sorted(stems)


def _candidates(estimate: Estimate, sample: Sample, order: int) -> dict[Term, float]:
    """The most promising new terms, best first, with their slopes in units of what chance gives."""
    bits, total = sample.bits, sample.weights.sum()
    varying = bits.any(axis=1) & ~bits.all(axis=1)
    shares = (sample.weights / total).astype(np.float32)
    residuals = bits - scipy.special.expit(estimate.fields(bits))
    residuals -= (residuals @ shares)[:, None]
    residuals *= shares * (math.sqrt(total) * varying / _spread(bits @ shares, total))[:, None]
    residuals = residuals.astype(np.float32)
    stems = _stems(estimate, np.flatnonzero(varying).tolist(), order, len(shares))
    slopes = np.empty((len(stems), len(bits)), np.float32)
    size = max(16, _BATCH_ELEMENTS // len(shares))
    for start in range(0, len(stems), size):
        values = products(stems[start : start + size], bits)
        slopes[start : start + size] = np.abs(values @ residuals.T) / _spread(values @ shares, total)[:, None]
    slopes[np.repeat(np.arange(len(stems)), [*map(len, stems)]), [i for stem in stems for i in stem]] = 0
    present, wanted = set(estimate.terms), max(2 * len(bits), len(estimate.terms))
    flat = slopes.ravel()
    if not (count := min(flat.size, order * (wanted + len(present)))):
        return {}
    top = np.argpartition(-flat, count - 1)[:count]
    found: dict[Term, float] = {}
    for place in top[np.lexsort((top, -flat[top]))].tolist():
        stem, variable = divmod(place, len(bits))
        if not flat[place] or len(found) == wanted:
            break
        if (term := tuple(sorted((*stems[stem], variable)))) not in present:
            found.setdefault(term, float(flat[place]))
    return found
