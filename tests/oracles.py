"""Compares exports with the NumPy interpreter, and laws with each other."""

import itertools
import json

import numpy as np
from scipy import stats

import duacompiler as duac
from tests.networks import reference_evaluator, seeded_draws, session


def filter_layout(model):
    """The filter inputs of an explicit export."""
    return json.loads({entry.key: entry.value for entry in model.metadata_props}["duac.export"])[
        "filter_inputs"
    ]


def random_filters(layout, rng):
    def drawn(entry):
        if entry["normal"]:
            return rng.standard_normal(entry["size"])
        if entry["outcomes"]:
            return rng.choice(entry["outcomes"][0], entry["size"], p=entry["outcomes"][1])
        return rng.random(entry["size"]) >= (entry["drop_rate"] or 0.4)

    return [drawn(entry).astype(np.float32) for entry in layout]


def explicit_draws(ir, count, seed=0, **feeds):
    model, rng = duac.export(ir, "inputs"), np.random.default_rng(seed)
    loaded, layout = session(model), filter_layout(model)
    names = [entry["name"] for entry in layout]
    draws = (dict(zip(names, random_filters(layout, rng), strict=True)) for _ in range(count))
    return np.array([loaded.run(None, feeds | filters)[0] for filters in draws])


def assert_export_matches_oracle(ir, **feeds):
    model, rng = duac.export(ir, "inputs"), np.random.default_rng(0)
    loaded, layout = session(model), filter_layout(model)
    noise = {entry["name"] for entry in layout if entry["normal"]}
    sizes = [value.shape[0] for value in loaded.get_inputs() if value.name not in {*feeds, *noise}]
    assert sum(sizes) == duac.size_of(ir).filters
    for _ in range(3):
        pairs = list(zip(layout, random_filters(layout, rng), strict=True))
        found = loaded.run(None, feeds | {entry["name"]: values for entry, values in pairs})
        expected = duac.interpret(
            ir, feeds, {entry["identity"]: values for entry, values in pairs}, reference_evaluator
        )
        for ours, theirs in zip(found, expected.values(), strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=2e-4, atol=2e-5 * (1 + np.abs(theirs).max()))


def same_law(a, b):
    """Whether two samples pass for one law, in the bulk and in the upper tail of their distance from it."""
    a, b = (np.round(sample.reshape(len(sample), -1)[:, 0].astype(float), 4) for sample in (a, b))
    far = np.abs(np.concatenate([a, b]) - np.median(b))
    tail = far > np.quantile(far, 0.99) + 1e-3
    in_tail = stats.binomtest(tail[: len(a)].sum(), max(1, tail.sum()), len(a) / len(far)).pvalue
    return stats.ks_2samp(a, b, method="asymp").pvalue > 1e-3 and in_tail > 1e-3


def assert_fused_matches_explicit(ir, wrong, count=3000, **feeds):
    """`wrong` is a slightly different network, which the same test must tell apart."""
    explicit = explicit_draws(ir, count, **feeds)
    assert same_law(seeded_draws(duac.export(ir, "seeded"), count, **feeds), explicit)
    assert not same_law(seeded_draws(duac.export(wrong, "seeded"), count, **feeds), explicit)


def expectation(ir, **feeds):
    """The exact mean of the first output: every term of every ensemble, under every outcome."""
    values = dict(feeds)
    for node in ir.network.nodes:
        alone = ir.replace(
            network=duac.Network(outputs=tuple(duac.Port(name=k) for k in node.outputs), nodes=(node,))
        )
        if isinstance(node, duac.Ensemble):
            values[node.outputs[0]] = sum(_term_mean(alone, node, t, values) for t in range(len(node.counts)))
        else:
            values |= duac.interpret(alone, values, {}, reference_evaluator)
    return values[ir.network.outputs[0].name]


def _term_mean(alone, ensemble, term, values):
    masks = {identity: mask[[term]] for identity, mask in ensemble.masks.items()}
    single = ensemble.replace(
        coefficients=ensemble.coefficients[[term]], counts=np.ones(1, np.int64), masks=masks
    )
    laws = {edge.filters.identity: edge.filters for edge in duac.edges(ensemble.body) if edge.droppable}
    total = 0
    for outcome in itertools.product(
        *(_outcomes(f, masks.get(identity, np.ones((1, f.blocks), bool))[0]) for identity, f in laws.items())
    ):
        filters = {identity: state for identity, (state, _) in zip(laws, outcome, strict=True)}
        y = duac.interpret(alone.with_nodes([single]), values, filters, reference_evaluator)
        total = total + np.prod([chance for _, chance in outcome]) * y[ensemble.outputs[0]]
    return total


def _outcomes(filters, kept):
    """Every state of the kept blocks, with its chance."""
    for state in itertools.product((0, 1), repeat=kept.sum()):
        on = np.array(state, bool)
        if isinstance(filters.law, duac.Joint):
            bits = np.arange(filters.law.table.size)[:, None] >> np.flatnonzero(kept) & 1
            yield on * 1.0, filters.law.table[(bits == on).all(axis=1)].sum()
        else:
            rates = np.broadcast_to(filters.law.drop_rate, filters.shape).ravel()[kept]
            yield on * 1.0, np.where(on, 1 - rates, rates).prod()
