"""Observed states of binary variables: reading them, and setting some aside."""

import math
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from duacompiler.boltzmann.theta import as_weights
from duacompiler.data.spreadsheet import read_table
from duacompiler.ir_schemas.base import Array
from duacompiler.ir_schemas.errors import DuacError
from duacompiler.ir_schemas.subsets import bits_of

MIN_OBSERVATIONS = 10
DRAWS_FROM_A_LAW = 10**6
_WEIGHT_COLUMNS = ("weight", "count", "probability")
_MAX_COUNTED = 10**9  # NumPy draws without replacement from fewer than this.
_HELD_OUT = 0.15


@dataclass(frozen=True)
class Sample:
    """`bits` is bool [variables, rows]. The rows stand for `size` observations, and `weights` sum to their
    effective number, which is smaller where observations weigh differently."""

    bits: Array
    weights: Array
    size: int

    def mean(self, values: Array) -> float:
        return float(np.average(values, weights=self.weights))

    def standard_error(self, values: Array) -> float:
        return math.sqrt(self.mean((values - self.mean(values)) ** 2) / max(self.weights.sum() - 1, 1))


@dataclass(frozen=True)
class Split:
    """`known` is `training` and `choosing` together. `scoring` has no part in any choice."""

    training: Sample
    choosing: Sample
    known: Sample
    scoring: Sample


@dataclass(frozen=True)
class Observations:
    """`states` is bool [rows, variables]. `probabilities` says that the file calls its weights so."""

    names: list[str]
    states: Array
    weights: Array
    probabilities: bool = False

    @property
    def _counted(self) -> bool:
        return not self.probabilities and bool(np.all(self.weights == np.round(self.weights)))

    @property
    def is_law(self) -> bool:
        """Whether the weights are a distribution, which does not say how many observations it came from."""
        if self._counted:
            return bool(self.weights.max() >= _MAX_COUNTED or self.weights.sum() >= _MAX_COUNTED)
        rows = len(self.states)
        return self.probabilities or rows == 2 ** len(self.names) == len(_distinct(self.states)[0])

    def split(self) -> Split:
        """The same observations give the same parts, in any order, and whether listed or counted."""
        random = np.random.default_rng(0)
        states, weights = self.states[self.weights > 0], self.weights[self.weights > 0]
        states, places = _distinct(states)
        if self.is_law:
            law = np.bincount(places, weights / weights.max())
            counts, each = random.multinomial(DRAWS_FROM_A_LAW, law / law.sum()), np.ones(len(states))
        elif self._counted:
            counts, each = np.bincount(places, weights).astype(np.int64), np.ones(len(states))
        else:
            order = np.lexsort((weights, places))
            states, counts, each = states[places[order]], np.ones(len(order), np.int64), weights[order]
        if (total := int(counts.sum())) < MIN_OBSERVATIONS:
            raise DuacError(
                f"--fit needs at least {MIN_OBSERVATIONS} observations, to hold some out, and there are "
                f"{total}; give more, or leave out --fit to take them as a table"
            )
        held = math.ceil(_HELD_OUT * total)
        scoring = random.multivariate_hypergeometric(counts, held)
        choosing = random.multivariate_hypergeometric(counts - scoring, held)
        parts = (counts - scoring - choosing, choosing, counts - scoring, scoring)
        return Split(*(_sample(states[part > 0], part[part > 0], each[part > 0]) for part in parts))


def _distinct(states: Array) -> tuple[Array, Array]:
    """The distinct rows, sorted, and each row's place among them."""
    packed = np.ascontiguousarray(np.packbits(states, axis=1))
    _, first, places = np.unique(packed.view(f"V{packed.shape[1]}").ravel(), True, True)
    return states[first], places


def _sample(states: Array, counts: Array, each: Array) -> Sample:
    each = each / each.max()
    effective = (counts @ each) / (counts @ each**2)
    return Sample(np.ascontiguousarray(states.T), counts * each * effective, int(counts.sum()))


def read_observations(path: Path) -> Observations:
    table = read_table(path)
    names = table.header or [f"x{i + 1}" for i in range(table.values.shape[1])]
    weighted = np.array([name.lower() in _WEIGHT_COLUMNS for name in names])
    variables = [name for name, flag in zip(names, weighted, strict=True) if not flag]
    if weighted.sum() > 1 or not variables:
        raise DuacError(f"{path} needs a 0/1 column for each variable, and at most one column of weights")
    if bad := [name for name, count in Counter(variables).items() if count > 1 or not name]:
        raise DuacError(f"{path}: give each column a name of its own; {bad[0]!r} is empty or used twice")
    values = table.values
    fine = np.where(weighted, np.isfinite(values) & (values >= 0), (values == 0) | (values == 1))
    if not fine.all():
        row, column = np.argwhere(~fine)[0]
        rule = (
            "a weight must be a finite number, and cannot be negative or NaN"
            if weighted[column]
            else f"a variable is 0 or 1, and a column of weights is named {' or '.join(_WEIGHT_COLUMNS)}"
        )
        raise DuacError(
            f"{path}, line {table.lines[row]}: {names[column]!r} is {values[row, column]:g}; {rule}"
        )
    weights = values[:, weighted][:, 0] if weighted.any() else np.ones(len(values))
    if not weights.any():
        raise DuacError(f"every weight in {path} is zero; at least one state must be possible")
    return Observations(variables, values[:, ~weighted] == 1, weights, "probability" in map(str.lower, names))


def as_observations(rows: object, what: str = "the array") -> Observations:
    """From an array [observations, variables] of 0 and 1, or from a table of 2^n weights."""
    try:
        values = np.asarray(rows, np.float64)
    except (TypeError, ValueError) as error:
        raise DuacError(f"{what} is not an array of numbers: {error}") from error
    if values.ndim == 1:
        table = as_weights(values, what)
        seen = np.flatnonzero(table)
        states, weights = bits_of(seen, table.size.bit_length() - 1), table[seen]
    elif values.ndim != 2 or not values.size:
        raise DuacError(
            f"{what} has the shape {values.shape}; --fit needs a row for each observation, and a column for "
            "each variable"
        )
    elif not (fine := (values == 0) | (values == 1)).all():
        row, column = np.argwhere(~fine)[0]
        raise DuacError(f"{what} has {values[row, column]:g} at [{row}, {column}]; a variable is 0 or 1")
    else:
        states, weights = values, np.ones(len(values))
    names = [f"x{i + 1}" for i in range(states.shape[1])]
    return Observations(names, states == 1, weights, bool(np.any(weights % 1)))
