"""What `--fit` finds, how it scores on rows that chose nothing, and how long it takes."""

import time
from collections.abc import Iterator

import numpy as np
from scipy.special import expit

from benchmarks.common import ROOT, table
from duacompiler import compile_boltzmann, invariant_law
from duacompiler.boltzmann.law import state_numbers

Machine = dict[tuple[int, ...], float]


def known_machine(variables: int, seed: int) -> Machine:
    """As many pairs as variables and half as many triples, of size 0.8 to 1.5 and either sign.

    The biases offset the terms, so that no variable is nearly constant.
    """
    random = np.random.default_rng(seed)
    terms: Machine = {(i,): random.normal(0, 0.3) for i in range(variables)}
    for order, total in ((2, 2 * variables), (3, 5 * variables // 2)):
        while len(terms) < total:
            term = tuple(sorted(random.choice(variables, order, replace=False).tolist()))
            terms[term] = random.choice([-1, 1]) * random.uniform(0.8, 1.5)
    for term in list(terms)[variables:]:
        for i in term:
            terms[i,] -= terms[term] / 2 ** (len(term) - 1)
    return terms


def draw(terms: Machine, variables: int, rows: int, seed: int) -> np.ndarray:
    """Each row ends a Gibbs chain of its own, after 40 sweeps."""
    random = np.random.default_rng(seed)
    x = random.random((variables, rows)) < 0.5
    rests = [[([j for j in t if j != i], c) for t, c in terms.items() if i in t] for i in range(variables)]
    for i in list(range(variables)) * 40:
        x[i] = random.random(rows) < expit(sum(c * x[rest].all(axis=0) for rest, c in rests[i]))
    return x.T


def digits() -> np.ndarray:
    return np.load(ROOT / "examples" / "digits.npz")["pixels"] > 0.5


def fitted(title: str, rows: np.ndarray, truth: Machine | None = None) -> list[str]:
    start = time.process_time()
    result = compile_boltzmann(rows, fit=3)
    elapsed = time.process_time() - start
    scores = result.report["fit"]["log_pseudo_likelihood"]
    groups = result.polynomial.terms()
    found = {tuple(term) for order in groups.keys() - {1} for term in groups[order][0].tolist()}
    true = {term for term in truth or () if len(term) > 1}
    return [
        title,
        f"{len(found & true)} of {len(true)}, and {len(found - true)} others" if true else f"{len(found)}",
        *(f"{scores[name]:.2f}" for name in ("independent", "pairwise", "fitted")),
        f"{scores['fitted'] - scores['pairwise']:.2f} ± {scores['standard_error']:.2f}",
        f"{elapsed:.1f} s",
    ]


def cases() -> Iterator[list[str]]:
    yield fitted("The digits: 64 pixels, 600 rows", digits())
    for variables, rows in ((30, 20_000), (300, 10_000)):
        truth = known_machine(variables, 0)
        title = f"A known machine: {variables} variables, {rows:,} rows"
        yield fitted(title, draw(truth, variables, rows, 1), truth)


def twelve_pixels() -> Iterator[list[str]]:
    """A patch of 4 by 3 pixels. Every machine gets the first 450 digits, and is scored on the others."""
    x = digits().reshape(-1, 8, 8)[:, 4:8, 2:5].reshape(-1, 12)
    machines = {
        "The table, without `--fit`": compile_boltzmann(np.bincount(state_numbers(x[:450]), None, 2**12))
    }
    machines |= {f"`--fit {order}`": compile_boltzmann(x[:450], fit=order) for order in (1, 2, 3)}
    for title, result in machines.items():
        score = np.log(invariant_law(result.polynomial)[state_numbers(x[450:])]).mean()
        yield [title, f"{result.polynomial.term_count:,}", f"{score:.2f}"]


def run() -> None:
    table(["Machine", "Terms", "Log-likelihood"], twelve_pixels())
    table(
        ["Observations", "Pairs and triples", "Independent", "Pairwise", "`--fit 3`", "Gain", "CPU time"],
        cases(),
    )
