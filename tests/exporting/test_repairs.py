"""The repair in the graph against the interpreter, and its solver against SciPy's bounded least squares."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import lsq_linear

import duacompiler as duac
from duacompiler.ir_schemas.crossbar import can_center
from duacompiler.ir_schemas.matrices import Matrices
from duacompiler.ir_schemas.repair import Repaired, RepairedCrossbar
from duacompiler.sizing.covariances import Covariance, patches
from tests.exporting.test_crossbars import FAULTS, SOURCES, crossbar
from tests.networks import mlp, normal, parse, run
from tests.oracles import assert_export_matches_oracle, assert_fused_matches_explicit


def correlated(groups, inputs, seed=0):
    mixing = normal(groups, 1 + inputs // 3, inputs, seed=seed)
    return normal(groups, 400, mixing.shape[1], seed=seed) @ mixing + 0.3 * normal(groups, 400, inputs) + 1


def compensation(edge):
    samples = correlated(*Matrices.of(edge).shape[:2])
    return (
        Covariance.of(samples, True, 8, np.random.default_rng(0)).compensation if can_center(edge) else None
    )


def repaired_cells(source, law=FAULTS, levels=8, times=1):
    return crossbar(source, law, levels, times, RepairedCrossbar, compensation=compensation)


def repaired_drops(source, rate=0.5):
    rng = np.random.default_rng(0)

    def convert(edge):
        center = normal(*Matrices.of(edge).shape[:2], seed=5) if can_center(edge) else None
        copies = duac.Copies.of(rng.integers(0, 4, edge.weight.shape))
        own = Repaired(copies=copies, compensation=compensation(edge), center=center)
        return edge.replace(filters=edge.filters.replace(redundancy=own))

    return duac.map_edges(duac.opt(source, passes=[duac.AttachFilters(drop_rate=rate)]), convert)


@pytest.mark.parametrize("make", [repaired_drops, repaired_cells, lambda s: repaired_cells(s, levels=None)])
@pytest.mark.parametrize("name", SOURCES)
def test_the_explicit_repair_is_the_interpreters(name, make):
    source, x = SOURCES[name]
    assert_export_matches_oracle(make(source), x=x)


def test_a_fused_repair_has_the_law_of_the_explicit_one():
    source, x = mlp(4, 1), normal(1, 4)
    assert_fused_matches_explicit(repaired_drops(source), repaired_drops(source, 0.35), x=x)
    wrong = repaired_cells(source, FAULTS.replace(at_zero=(0.3, 0.3)))
    assert_fused_matches_explicit(repaired_cells(source), wrong, x=x)


@given(st.integers(0, 999), st.floats(0.1, 0.5))
def test_the_solver_comes_close_to_bounded_least_squares(seed, share):
    rng, x = np.random.default_rng(seed), correlated(1, 24, seed)
    middle = np.where(rng.random((24, 12)) < share, rng.normal(size=(24, 12)), 0)
    low, high = middle - np.where(middle == 0, 2, 0.1), middle + np.where(middle == 0, 2, 0.1)
    found = Covariance.of(x, True, 24, rng).compensation.solve(low[None], high[None])[0]
    damped = np.vstack([(x[0] - x[0].mean(axis=0)) / 20, np.eye(24) * 0.2 * x[0].std(axis=0)])
    best = np.transpose(
        [lsq_linear(damped, np.zeros(424), limits).x for limits in zip(low.T, high.T, strict=True)]
    )
    ours, least, unaided = (np.linalg.norm(damped @ d) for d in (found, best, np.clip(0, low, high)))
    assert np.all((low - 1e-9 <= found) & (found <= high + 1e-9)) and ours < 1.1 * least < unaided


@pytest.mark.parametrize(
    "attributes", ["pads = [1, 0, 1, 2], strides = [2, 1]", "group = 2, dilations = [1, 2]"]
)
def test_a_convolutions_matrices_times_its_patches_give_its_outputs(attributes):
    channels = 4 if "group" in attributes else 2
    text = f"g (float[N, {channels}, 5, 6] x) => (float[N, 4, H, W] y) {{ y = Conv <{attributes}> (x, w) }}"
    source, x = parse(text, w=normal(4, 2, 3, 2)), normal(3, 1, channels, 5, 6)
    (edge,), y = duac.edges(duac.load(source).network), run(source, x=x[:, 0])
    found = patches(edge, x, y[:, None].shape, 999, None) @ Matrices.of(edge).view(edge.weight)
    np.testing.assert_allclose(
        found.swapaxes(0, 1).reshape(-1, 4), np.moveaxis(y, 1, -1).reshape(-1, 4), atol=1e-5
    )
