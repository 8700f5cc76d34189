"""What `duac boltzmann` reads: a table of weights, observations, a polynomial, or clauses."""

import json
import os
from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Set
from contextlib import contextmanager
from dataclasses import dataclass, replace
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from duacompiler.boltzmann.clauses import Clauses, read_clauses
from duacompiler.boltzmann.fitting import Fit, fit_machine
from duacompiler.boltzmann.labels import is_storable
from duacompiler.boltzmann.law import state_numbers
from duacompiler.boltzmann.observations import as_observations, read_observations
from duacompiler.boltzmann.terms import machine, polynomial_of, vartype_of
from duacompiler.boltzmann.theta import as_weights, default_floor
from duacompiler.data.dataset import read_arrays
from duacompiler.data.spreadsheet import read_text
from duacompiler.ir_schemas.base import Array
from duacompiler.ir_schemas.errors import DuacError
from duacompiler.ir_schemas.polynomial import Polynomial
from duacompiler.ir_schemas.subsets import subset_sums
from duacompiler.options.boltzmann import GoalName
from duacompiler.passes.pairwise.algebra import require_table_size

# A file, an array of weights, dimod's polynomial, or what a .json file would hold.
SourceLike = str | os.PathLike[str] | ArrayLike | Mapping[str, Any]
_SIGNS = {"energy": -1, "log_weight": 1}
_ROUNDING = 1e-10


@dataclass(frozen=True)
class Source:
    """A table also has its own `log_weights`, in which `floor` stands for the weight of `zeros` states."""

    polynomial: Polynomial
    labels: list[Hashable]
    log_weights: Array | None = None
    zeros: int = 0
    floor: float | None = None
    goal: GoalName = "law"  # What its QUBO is built for by default.
    clauses: Clauses | None = None
    fit: Fit | None = None
    mostly_unseen: bool = False  # Observations left most states of its table empty.


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    if not path.is_file():
        raise DuacError(f"{path} is not a file" if path.exists() else f"{path} does not exist")
    try:
        yield
    except OSError as error:
        raise DuacError(f"cannot read {path}: {error.strerror or error}") from error


def read_source(source: SourceLike, floor: float | None = None) -> Source:
    if isinstance(source, Mapping):
        return _from_document({"energy": source} if hasattr(source, "vartype") else source, floor)
    if not isinstance(source, str | os.PathLike):
        return _from_weights(as_weights(source), None, floor)
    with _reading(path := Path(source)):
        match path.suffix.lower():
            case ".npy":
                return _from_weights(as_weights(read_arrays(path), str(path)), None, floor)
            case ".csv":
                return _tallied(path, floor)
            case ".json":
                return _from_json(path, floor)
            case ".cnf" | ".wcnf":
                return _from_clauses(path, floor)
    raise DuacError(f"{path} must be a .npy or .csv table, a .json polynomial, or .cnf or .wcnf clauses")


def _from_clauses(path: Path, floor: float | None) -> Source:
    if floor is not None:
        raise DuacError("--floor replaces the zeros of a table, and clauses have none; leave it out")
    clauses = read_clauses(path)
    return Source(clauses.polynomial, [*clauses.polynomial.variables], goal="minimum", clauses=clauses)


def _from_weights(weights: Array, names: list[str] | None, floor: float | None) -> Source:
    labels: list[Hashable] = [*(names or (f"x{i}" for i in range(1, weights.size.bit_length())))]
    zeros = weights.size - int(np.count_nonzero(weights))
    floor = (floor or default_floor(weights)) if zeros else None
    values = np.log(np.where(weights == 0, floor, weights) if floor else weights)
    return Source(
        machine(labels, _without_rounding(subset_sums(values, -1), values)), labels, values, zeros, floor
    )


def _without_rounding(theta: Array, values: Array) -> Array:
    """Drops the terms that are only rounding, so that the table of a sparse machine gives a sparse one."""
    if np.all(real := np.abs(theta) > _ROUNDING):
        return theta
    cleaned = theta * real
    return cleaned if np.abs(subset_sums(cleaned) - values).max() <= _ROUNDING else theta


def _tallied(path: Path, floor: float | None) -> Source:
    """The table of each state's total weight."""
    seen = read_observations(path)
    require_table_size(len(seen.names), str(path), "fit a sparse machine with --fit 3, or keep fewer columns")
    totals = np.bincount(state_numbers(seen.states), seen.weights, 1 << len(seen.names))
    source = _from_weights(as_weights(totals, str(path)), seen.names, floor)
    return replace(source, mostly_unseen=2 * source.zeros > totals.size and not seen.probabilities)


def fitted_source(source: SourceLike, order: int) -> Source:
    """A machine of at most that order for a .csv file, or for an array of observations or of 2^n weights."""
    if isinstance(source, Mapping):
        raise DuacError("--fit needs observations, and a polynomial is a machine already; leave it out")
    if not isinstance(source, str | os.PathLike):
        seen = as_observations(source)
    else:
        with _reading(path := Path(source)):
            if path.suffix.lower() not in (".csv", ".npy"):
                raise DuacError(f"--fit needs observations in a .csv or .npy file, not {path}; leave it out")
            is_text = path.suffix.lower() == ".csv"
            seen = read_observations(path) if is_text else as_observations(read_arrays(path), str(path))
    polynomial, fit = fit_machine(seen, order)
    return Source(polynomial, [*seen.names], fit=fit)


def _single_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if twice := [key for key, count in Counter(key for key, _ in pairs).items() if count > 1]:
        raise ValueError(f"the key {twice[0]!r} appears twice")
    return dict(pairs)


def _from_json(path: Path, floor: float | None) -> Source:
    text = read_text(path)
    try:
        return _from_document(json.loads(text, object_pairs_hook=_single_keys), floor)
    except DuacError as error:
        raise type(error)(f"{path}: {error}") from error
    except (ValueError, RecursionError) as error:
        raise DuacError(f"{path} is not valid JSON: {error}") from error


def _are_labels(labels: object) -> bool:
    return isinstance(labels, list | tuple | Set) and all(
        is_storable(label) and not isinstance(label, bool | None) for label in labels
    )


def _hashable(label: Any) -> Any:
    """JSON holds a tuple as a list."""
    return tuple(map(_hashable, label)) if isinstance(label, list | tuple) else label


def _is_term(term: object) -> bool:
    if not (isinstance(term, list | tuple) and len(term) == 2):
        return False
    return _are_labels(term[0]) and isinstance(term[1], Real) and not isinstance(term[1], bool)


def _from_document(document: object, floor: float | None) -> Source:
    keys = [key for key in _SIGNS if key in document] if isinstance(document, Mapping) else []
    if (
        not isinstance(document, Mapping)
        or len(keys) != 1
        or (document.get("vartype") is None and not hasattr(document[keys[0]], "vartype"))
    ):
        raise DuacError(
            'a polynomial needs "vartype", and either "energy" or "log_weight", as in '
            '{"vartype": "BINARY", "energy": [[["a", "b", "c"], 1.5]]}'
        )
    if unknown := [key for key in document if key not in ("vartype", "variables", *keys)]:
        raise DuacError(
            f'the key {unknown[0]!r} is none of "vartype", "variables" and "{keys[0]}"; remove it'
        )
    if floor is not None:
        raise DuacError("--floor replaces the zeros of a table, and a polynomial has none; leave it out")
    terms, variables = document[keys[0]], document.get("variables")
    if variables is not None and not _are_labels(variables):
        raise DuacError('"variables" must be a list of names or numbers')
    if not isinstance(terms, list | tuple | Mapping):
        raise DuacError(f'"{keys[0]}" must be a list of terms, such as [["a", "b", "c"], 1.5]')
    vartype, from_dimod = vartype_of(terms, document.get("vartype")), hasattr(terms, "vartype")
    terms = list(terms.items()) if isinstance(terms, Mapping) else terms
    for number, term in enumerate(terms, 1):
        if not (from_dimod or _is_term(term)):
            raise DuacError(
                f'term {number} is {term!r:.80}; write names and a number, as in [["a", "b", "c"], 1.5]'
            )
    terms = [(map(_hashable, product), value) for product, value in terms]
    polynomial, labels = polynomial_of(terms, vartype, _SIGNS[keys[0]], _hashable(variables))
    if not labels:
        raise DuacError("the polynomial has no variables; give at least one term with a variable")
    if not from_dimod and len(set(map(str, labels))) < len(labels):
        raise DuacError('a variable is named both by a number and by its text, as 1 and "1"; use one of them')
    return Source(polynomial, labels, goal="minimum" if keys == ["energy"] else "law")
