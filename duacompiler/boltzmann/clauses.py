"""Clause files in the DIMACS formats `.cnf` and `.wcnf`, as polynomials with one term for each clause."""

import re
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np

from duacompiler.boltzmann.terms import machine
from duacompiler.data.spreadsheet import read_text
from duacompiler.ir_schemas.errors import DuacError, TooLargeError
from duacompiler.ir_schemas.polynomial import Polynomial
from duacompiler.passes.pairwise.unit_sharing import MAX_FACTORS, MAX_ORDER

# A literal takes two bytes at least, so no file has more literals than a polynomial can have factors.
MAX_BYTES = 2 * MAX_FACTORS
MAX_VARIABLES = 2**20
# A clause adds at most twice its weight to any sum in the network, and float64 counts exactly up to 2^53.
MAX_TOTAL_WEIGHT = 2**52

_NUMBER = re.compile(r"0|[+-]?0{0,99}[1-9][0-9]{0,99}")
_HEADER = re.compile(r"p (?:cnf|(?P<weighted>wcnf))(?: [0-9]{1,99}){2}(?(weighted)(?: [0-9]{1,99})?)")


class Clauses(NamedTuple):
    """`polynomial` is minus the weight of the unsatisfied clauses. A hard one weighs `hard_weight`."""

    polynomial: Polynomial
    soft: int
    hard: int
    hard_weight: int

    def describe(self) -> str:
        if not self.hard:
            return f"{self.soft:,}; the energy is the weight of those unsatisfied"
        return (
            f"{self.soft:,} soft and {self.hard:,} hard; the energy is the weight of those unsatisfied, "
            f"and a hard one weighs {self.hard_weight:,}"
        )


class _Header(NamedTuple):
    """A clause that weighs `top` or more is hard."""

    line: int
    variables: int
    clauses: int
    top: int | None = None


def read_clauses(path: Path) -> Clauses:
    if (size := path.stat().st_size) > MAX_BYTES:
        raise TooLargeError(f"{path} has {size:,} bytes, past the limit of {MAX_BYTES:,}; split the problem")
    parser = _Parser(path)
    clauses = list(parser.clauses())
    if not parser.variables:
        raise DuacError(f"{path} has no variables; give at least one clause with a literal")
    soft = [weight for weight, _ in clauses if weight is not None]
    hard, hard_weight = len(clauses) - len(soft), sum(soft) + 1
    if (total := sum(soft) + hard * hard_weight) > MAX_TOTAL_WEIGHT:
        raise TooLargeError(
            f"{path}: the clauses weigh {total:,} together, past the limit of {MAX_TOTAL_WEIGHT:,} for exact "
            "energies; use smaller soft weights, and mark with h the clauses that must hold"
        )
    weights: dict[tuple[int, ...], int] = {}
    for weight, literals in clauses:
        # A clause with opposite literals always holds.
        if weight != 0 and len(set(map(abs, literals))) == len(literals):
            weights[literals] = weights.get(literals, 0) + (weight or hard_weight)
    # A clause is unsatisfied where all its literals are false, so the literal k is the factor 1 − xk.
    members = np.fromiter(chain.from_iterable(weights), np.int64)
    polynomial = machine(
        (f"x{k}" for k in range(1, parser.variables + 1)),
        -np.fromiter(weights.values(), np.float64),
        orders=np.fromiter(map(len, weights), np.int64),
        members=np.abs(members) - 1,
        negated=members > 0,
    )
    return Clauses(polynomial, len(soft), hard, hard_weight)


class _Parser:
    """Reads a file as a stream of words, in which a clause ends at a 0 and not with its line."""

    def __init__(self, path: Path) -> None:
        self.path, self.line, self.variables = path, 0, 0
        self.weighted = path.suffix.lower() == ".wcnf"
        self.header: _Header | None = None

    def clauses(self) -> Iterator[tuple[int | None, tuple[int, ...]]]:
        """Each clause's weight, or None for a hard one, and its different literals in order of variable."""
        words, count = self.words(), 0
        for first in words:
            start, count, literals = self.line, count + 1, set()
            if self.header and count > self.header.clauses:
                raise self.fault(
                    f"clause {count:,} starts here, but the header on line {self.header.line} counts "
                    f"{self.header.clauses:,}; remove a stray 0, or correct the header"
                )
            weight = self.weight(first) if self.weighted else 1
            for word in words if self.weighted else chain([first], words):
                if word == "0":
                    break
                literals.add(self.literal(word))
                if len(literals) > MAX_ORDER:
                    problem = f"the clause is past the limit of {MAX_ORDER:,} literals; is a 0 missing?"
                    raise self.fault(problem, start, TooLargeError)
            else:
                # Only a header can tell a last clause without its 0 from a file that was cut short.
                if not (literals and self.header and count == self.header.clauses):
                    raise self.fault("the clause has no closing 0; the file may be cut short", start)
            yield weight, tuple(sorted(literals, key=abs))
        if self.header and count < self.header.clauses:
            raise self.fault(
                f"the header counts {self.header.clauses:,} clauses, but the file has {count:,}; if it is "
                "whole and each clause ends with 0, correct the header",
                self.header.line,
            )

    def words(self) -> Iterator[str]:
        """The words of the clauses, without comments, the header, and SATLIB's closing `%` and `0`."""
        begun = closed = False
        for self.line, text in enumerate(read_text(self.path).split("\n"), 1):  # noqa: B020
            words = text.split()
            if not words or words[0][0] in "cC":
                continue
            if "c" in words:
                del words[words.index("c") :]
            if closed := closed or words[0] == "%":
                if not {"%", "0"}.issuperset(words):
                    raise self.fault("text follows the % that closes the clauses; start a comment with c")
            elif words[0].lower() == "p":
                if begun:
                    raise self.fault("a file has one header at most, before its first clause")
                self.read_header(" ".join(words))
            else:
                yield from words
            begun = True

    def read_header(self, text: str) -> None:
        if not (match := _HEADER.fullmatch(text.lower())):
            raise self.fault(
                f"the header {text!r:.60} is neither 'p cnf VARIABLES CLAUSES' nor "
                "'p wcnf VARIABLES CLAUSES [TOP]'"
            )
        self.weighted = bool(match["weighted"])
        self.header = _Header(self.line, *map(int, text.split()[2:]))
        self.allow(self.header.variables)

    def weight(self, word: str) -> int | None:
        if word in ("h", "H"):
            return None
        if not _NUMBER.fullmatch(word) or (weight := int(word)) < 0:
            raise self.fault(
                f"{word!r:.40} is not a weight; a clause starts with a whole number from 0 up, or with h if "
                "it is hard, and a comment with c"
            )
        top = self.header.top if self.header else None
        return None if top is not None and weight >= top else weight

    def literal(self, word: str) -> int:
        if not _NUMBER.fullmatch(word):
            raise self.fault(
                f"{word!r:.40} is not a literal; write a clause as in '{'5 ' * self.weighted}1 -2 3 0', and "
                "start a comment with c"
            )
        if abs(literal := int(word)) > self.variables:
            if self.header:
                raise self.fault(
                    f"{word} is past the {self.variables:,} variables that the header on line "
                    f"{self.header.line} counts; correct one of them"
                )
            self.allow(abs(literal))
        return literal

    def allow(self, variables: int) -> None:
        if variables > MAX_VARIABLES:
            problem = f"{variables:,} variables are past the limit of {MAX_VARIABLES:,}; split the problem"
            raise self.fault(problem, kind=TooLargeError)
        self.variables = variables

    def fault(self, problem: str, line: int | None = None, kind: type[DuacError] = DuacError) -> DuacError:
        return kind(f"{self.path}, line {line or self.line}: {problem}")
