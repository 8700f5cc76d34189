"""The pseudo-likelihood of a machine on bits, and a Newton step that raises it under an L1 penalty.

The pseudo-likelihood multiplies each variable's probability given all others. That probability is the sigmoid
of the variable's field: its bias, plus each of its terms without the variable itself.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import scipy

from duacompiler.boltzmann.law import softplus
from duacompiler.boltzmann.observations import Sample
from duacompiler.ir_schemas.base import Array

Term = tuple[int, ...]
_RIDGE = 1 / 16  # A normal prior of standard deviation 4 keeps a coefficient finite.
_HALVINGS = 12


@dataclass(frozen=True)
class Estimate:
    """`H(x) = bias · x + Σ theta[t] Π x[terms[t]]`, where each term has at least two variables."""

    bias: Array
    terms: list[Term]
    theta: Array

    def extended(self, terms: list[Term]) -> "Estimate":
        return Estimate(self.bias, self.terms + terms, np.append(self.theta, np.zeros(len(terms))))

    def pruned(self) -> "Estimate":
        kept = np.flatnonzero(self.theta)
        return Estimate(self.bias, [self.terms[t] for t in kept], self.theta[kept])

    def fields(self, bits: Array) -> Array:
        """The log odds [variables, rows] of each variable, given the others."""
        fields = np.repeat(self.bias[:, None], bits.shape[1], axis=1)
        for i, own, features in features_of(self.terms, bits):
            fields[i] += self.theta[own].astype(np.float32) @ features
        return fields

    def scores(self, bits: Array) -> Array:
        """The log pseudo-likelihood of each row."""
        fields = self.fields(bits)
        return np.asarray((bits * fields - softplus(fields)).sum(axis=0))


def independent(sample: Sample) -> Estimate:
    """Half an observation of each value keeps the bias of a constant column finite."""
    return Estimate(
        scipy.special.logit((sample.bits @ sample.weights + 0.5) / (sample.weights.sum() + 1)),
        [],
        np.zeros(0),
    )


def products(terms: Sequence[Term], bits: Array) -> Array:
    """The value [terms, rows] of each term."""
    width = max(map(len, terms), default=1)
    members = np.array([term + term[:1] * (width - len(term)) for term in terms], int).reshape(-1, width)
    values = bits[members[:, 0]]
    for column in members.T[1:]:
        values &= bits[column]
    return np.asarray(values, np.float32)


def rests_of(term: Term) -> list[Term]:
    """The term without each of its variables in turn."""
    return [term[:k] + term[k + 1 :] for k in range(len(term))]


def features_of(terms: list[Term], bits: Array) -> Iterator[tuple[int, Array, Array]]:
    """Each variable, the numbers of its terms, and their values [terms, rows] without it."""
    own: list[dict[int, Term]] = [{} for _ in bits]
    for number, term in enumerate(terms):
        for i, rest in zip(term, rests_of(term), strict=True):
            own[i][number] = rest
    for i, rests in enumerate(own):
        yield i, np.array(list(rests), int), products(list(rests.values()), bits)


def newton_step(estimate: Estimate, sample: Sample, penalties: Array) -> tuple[Estimate, float]:
    """An estimate with a lower `Σ penalties·|theta|` − log pseudo-likelihood, and by how much it is lower."""
    bits, weights, size = sample.bits, sample.weights, len(estimate.terms)
    prior = scipy.special.expit(estimate.bias)  # That of `independent`: one more observation, half on
    bias_slope, bias_curvature = prior - 0.5, prior * (1 - prior) + 1e-9
    fields, slope = np.empty(bits.shape), _RIDGE * estimate.theta
    blocks, centers = [(np.full(size, _RIDGE), np.arange(size), np.arange(size))], []
    for i, own, features in features_of(estimate.terms, bits):
        fields[i] = estimate.bias[i] + estimate.theta[own].astype(np.float32) @ features
        on = scipy.special.expit(fields[i])
        residual, curvature = weights * (on - bits[i]), weights * on * (1 - on)
        bias_slope[i] += residual.sum()
        bias_curvature[i] += curvature.sum()
        # A bias is in one field only, so centering the features there takes it out of the system.
        center = features @ curvature.astype(np.float32) / bias_curvature[i]
        slope[own] += features @ residual.astype(np.float32) - center * bias_slope[i]
        features -= center[:, None].astype(np.float32)
        features *= np.sqrt(curvature, dtype=np.float32)
        block = features @ features.T + np.outer(center, center) * prior[i] * (1 - prior[i])
        blocks.append((block.ravel(), own.repeat(len(own)), np.tile(own, len(own))))
        centers.append((own, center))
    values, rows, columns = map(np.concatenate, zip(*blocks, strict=True))
    hessian = scipy.sparse.csr_array((values, (rows, columns)), (size, size))
    step = _lasso(hessian, slope, estimate.theta, penalties) - estimate.theta
    bias_step = -bias_slope / bias_curvature - [center @ step[own] for own, center in centers]
    change = Estimate(bias_step, estimate.terms, step).fields(bits)

    def moved(share: float) -> tuple[Estimate, float]:
        bias, theta = estimate.bias + share * bias_step, estimate.theta + share * step
        new = fields + share * change
        loss = (softplus(new) - bits * new).sum(axis=0) @ weights + (softplus(bias) - bias / 2).sum()
        loss += penalties @ np.abs(theta) + _RIDGE / 2 * theta @ theta
        return Estimate(bias, estimate.terms, theta), float(loss)

    before = moved(0)[1]
    for halvings in range(_HALVINGS):
        better, after = moved(0.5**halvings)
        if after < before:
            return better, before - after
    return estimate, 0.0


def _lasso(hessian: "scipy.sparse.csr_array", slope: Array, start: Array, penalties: Array) -> Array:
    """Minimizes the penalized quadratic model around `start`, as a positive less a negative part."""
    if not (size := len(start)):
        return start
    unit = 1 / np.sqrt(hessian.diagonal())
    costs = np.tile(penalties * unit, 2)

    def model(parts: Array) -> tuple[float, Array]:
        step = (parts[:size] - parts[size:]) * unit - start
        bend = hessian @ step
        gradient = (slope + bend) * unit
        return step @ (slope + bend / 2) + costs @ parts, np.concatenate([gradient, -gradient]) + costs

    first = np.maximum(np.concatenate([start / unit, -start / unit]), 0)
    options = {"maxiter": 200, "maxcor": 5, "gtol": 0.02, "ftol": 0}
    bounds = scipy.optimize.Bounds(0, np.inf)
    parts = scipy.optimize.minimize(
        model, first, jac=True, method="L-BFGS-B", bounds=bounds, options=options
    ).x
    return np.asarray((parts[:size] - parts[size:]) * unit)
