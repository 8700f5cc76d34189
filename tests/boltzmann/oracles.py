"""Slow, plain definitions that share no code with the product."""

import itertools
import math

import numpy as np
from hypothesis import settings
from hypothesis import strategies as st

QUICK = settings(derandomize=True, deadline=None, max_examples=60, database=None)
VARTYPES = st.sampled_from(["BINARY", "SPIN"])


def term_lists(variables, longest, most):
    """Terms that may repeat, be reordered, or name a variable twice."""
    product = st.lists(st.integers(0, variables - 1), max_size=longest).map(tuple)
    return st.lists(st.tuples(product, st.integers(-12, 12).map(lambda k: k / 4)), min_size=1, max_size=most)


def states(n, vartype="BINARY"):
    """All states, with the first variable changing fastest."""
    bits = (np.arange(2**n)[:, None] >> np.arange(n)) & 1
    return (2.0 * bits - 1) if vartype == "SPIN" else bits.astype(float)


def values(terms, labels, x):
    column = {label: x[:, i] for i, label in enumerate(labels)}
    total = np.zeros(len(x))
    for product, coefficient in terms:
        total += coefficient * math.prod(column[label] for label in product)
    return total


def full_terms(n):
    random = np.random.default_rng(0)
    return [(s, random.normal()) for k in range(n + 1) for s in itertools.combinations(range(n), k)]


def random_terms(count, n, lowest, highest):
    random = np.random.default_rng(0)
    orders = random.integers(lowest, highest + 1, count)
    return [(tuple(random.choice(n, k, replace=False).tolist()), random.normal()) for k in orders]


def law(energies):
    weights = np.exp(energies.min() - energies)
    return weights / weights.sum()
