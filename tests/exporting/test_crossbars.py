"""Crossbars, grids and measured gains: each export against the interpreter, which visits every cell."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import duacompiler as duac
from duacompiler.ir_schemas.crossbar import Cells, Crossbar, can_center
from duacompiler.ir_schemas.faults import Uncertain
from duacompiler.ir_schemas.matrices import Matrices
from duacompiler.ir_schemas.redundancy import Grid
from duacompiler.ir_schemas.scenarios import scenarios
from tests.networks import mlp, normal, parse, reference_evaluator, residual_cnn, run, seeded_draws
from tests.oracles import assert_export_matches_oracle, assert_fused_matches_explicit, explicit_draws

FAULTS = Cells(at_zero=(0.05, 0.12), on=(0.02, 0.06), noise=0.1)
SOURCES = {
    "dense": (mlp(3, 4, 2), normal(2, 3)),
    "grouped": (residual_cnn(), normal(2, 2, 6, 6)),
    "transposed": (parse("g (float[N, 4, 3] x) => (float[N, 3, 4] y) { y = ConvTranspose (x, w) }", w=normal(4, 3, 2)), normal(2, 4, 3)),
    "embedding": (parse("g (int64[N] x) => (float[N, 3] y) { y = Gather (w, x) }", w=normal(5, 3)), np.array([4, 1])),
    "recurrent": (
        parse('g (float[2, N, 3] x) => (float[2, 2, N, 2] y) { y = RNN <hidden_size = 2, direction = "bidirectional"> (x, w, r) }', w=normal(2, 2, 3), r=normal(2, 2, 2)),
        normal(2, 1, 3),
    ),
}  # fmt: skip


def crossbar(source, law=FAULTS, levels=4, times=1, kind=Crossbar, **more):
    rng = np.random.default_rng(0)

    def convert(edge):
        groups, inputs, outputs = Matrices.of(edge).shape
        fields = {
            "rows": times * rng.integers(1, 4, inputs),
            "columns": rng.integers(1, 3, outputs),
            "row_range": np.abs(edge.weight).max() * rng.uniform(0.8, 1.2, (groups, inputs)),
            "column_range": rng.uniform(0.9, 1.2, (groups, outputs)),
            "center": rng.normal(size=(groups, inputs)) / 3 if can_center(edge) else None,
        }
        redundancy = kind(levels=levels, rest=0.4, **fields | {key: make(edge) for key, make in more.items()})
        return edge.replace(filters=edge.filters.replace(redundancy=redundancy))

    return duac.map_edges(duac.opt(source, passes=[duac.AttachFilters(law=law)]), convert)


@pytest.mark.parametrize("levels", [None, 2, 8])
@pytest.mark.parametrize("name", SOURCES)
def test_the_explicit_crossbar_is_the_interpreters(name, levels):
    source, x = SOURCES[name]
    ir = crossbar(source, levels=levels)
    assert_export_matches_oracle(ir, x=x)
    expected = duac.interpret(ir, {"x": x}, None, reference_evaluator)["y"]
    np.testing.assert_allclose(run(duac.export(ir, "mean"), x=x), expected, atol=1e-4)


@pytest.mark.parametrize(("levels", "times"), [(None, 1), (2, 1), (4, 3), (32, 60)])
def test_counting_stuck_cells_gives_the_law_of_the_cells(levels, times):
    source, x = mlp(2, 1), normal(1, 2)
    wrong = crossbar(source, FAULTS.replace(on=(0.2, 0.2)), levels, times)
    assert_fused_matches_explicit(crossbar(source, FAULTS, levels, times), wrong, 6000, x=x)


@pytest.mark.parametrize("times", [30, 500])
@pytest.mark.parametrize("on", [1e-3, 0.05])
def test_beyond_the_exact_tables_the_law_stays_close(times, on):
    ir, x = crossbar(mlp(1, 2), FAULTS.replace(on=(on, on)), 32, times), normal(1, 1)
    fused, cells = (
        seeded_draws(duac.export(ir, "seeded"), 8000, x=x)[:, 0, 0],
        explicit_draws(ir, 8000, x=x)[:, 0, 0],
    )
    assert stats.ks_2samp(fused, cells).statistic < 0.025 and fused.std() == pytest.approx(
        cells.std(), rel=0.04
    )


def test_a_crossbar_with_many_copies_is_the_source_at_every_corner_in_a_file_of_the_same_size():
    source, x = SOURCES["dense"]
    ir = crossbar(source, times=10**8, row_range=lambda edge: np.full(Matrices.of(edge).shape[:2], 9.0))
    assert len(scenarios(ir)) == 4
    for corner in scenarios(ir):
        np.testing.assert_allclose(
            seeded_draws(duac.export(corner, "seeded"), 1, x=x)[0], run(source, x=x), atol=0.01
        )
    assert duac.export(ir).ByteSize() < 1.2 * duac.export(crossbar(source, times=10**4)).ByteSize()


@given(st.integers(2, 40), st.integers(0, 99))
def test_rounding_is_spread_over_the_copies(levels, seed):
    (edge,) = duac.edges(crossbar(mlp(4, 3, seed=seed), levels=levels, times=2).network)
    bar = edge.filters.redundancy
    cells = bar.chip(edge, np.zeros(bar.cell_shape)).cells
    np.testing.assert_allclose(cells * (levels - 1), np.rint(cells * (levels - 1)), atol=1e-9)
    held, reach = bar.by_weight(cells[:, 0] - cells[:, 1]) * bar.unit, bar.pairs * bar.unit
    assert 0 <= cells.min() <= cells.max() <= 1
    assert np.all(np.abs(held - np.clip(edge.weight, -reach, reach)) <= 0.5001 * bar.unit / (levels - 1))


def grid(source, law):
    rng = np.random.default_rng(0)

    def convert(edge):
        _, inputs, outputs = Matrices.of(edge).shape
        units = edge.weight.shape[1] if edge.map == "conv" else inputs
        lines = rng.integers(1, 4, units).repeat(inputs // units), rng.integers(1, 4, outputs)
        return edge.replace(filters=edge.filters.replace(redundancy=Grid.of(edge, *lines)))

    return duac.map_edges(duac.opt(source, passes=[duac.AttachFilters(law=law)]), convert)


@pytest.mark.parametrize(
    "law", [duac.Independent(drop_rate=0.3), Uncertain(lowest=0.1, drop_rate=0.4)], ids=str
)
@pytest.mark.parametrize("name", SOURCES)
def test_a_grid_is_the_interpreters_and_its_mean_is_the_source(name, law):
    source, x = SOURCES[name]
    ir = grid(source, law)
    assert_export_matches_oracle(ir, x=x)
    np.testing.assert_allclose(run(duac.export(ir, "mean"), x=x), run(source, x=x), atol=1e-4)


@pytest.mark.parametrize("scheme", ["dropconnect", "node-dropout"])
def test_a_measured_gain_makes_up_for_any_rate(scheme):
    source, x = SOURCES["dense"]

    def built(law, copies):
        return duac.opt(
            source, passes=[duac.AttachFilters(scheme=scheme, law=law), duac.EdgeReplication(copies=copies)]
        )

    unsure = Uncertain(lowest=0.0, drop_rate=0.6)
    assert_fused_matches_explicit(built(unsure, 4), built(unsure.replace(drop_rate=0.4), 4), x=x)
    for corner in scenarios(built(unsure, 10**7)):
        np.testing.assert_allclose(
            seeded_draws(duac.export(corner, "seeded"), 1, x=x)[0], run(source, x=x), atol=0.01
        )
