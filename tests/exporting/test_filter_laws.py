"""The filters that onnxruntime really draws, read off models whose output is their own multipliers."""

import numpy as np
import onnxruntime as ort
import pytest
from scipy import stats

import duacompiler as duac
from duacompiler.ir_schemas.faults import Uncertain
from tests.networks import mlp, normal, parse, seeded_draws, session
from tests.oracles import assert_fused_matches_explicit

LEVELS = [
    getattr(ort.GraphOptimizationLevel, f"ORT_{name}")
    for name in ("DISABLE_ALL", "ENABLE_BASIC", "ENABLE_EXTENDED", "ENABLE_ALL")
]
EYE = np.eye(32, dtype=np.float32)


def layers_of_ones(layers, columns, opset=18):
    """On the identity matrix, the output holds the multiplier of every weight of every layer."""
    lines = [f"m{k} = MatMul (x, w)\n u{k} = Unsqueeze (m{k}, zero)" for k in range(layers)]
    joined = ", ".join(f"u{k}" for k in range(layers))
    text = f"ones (float[32, 32] x) => (float[{layers}, 32, {columns}] y) {{ {' '.join(lines)} y = Concat <axis = 0> ({joined}) }}"
    return parse(text, opset, w=np.ones((32, columns), np.float32), zero=np.array([0]))


def kept_counts(rate, copies, level, draws, layers=1, columns=256):
    ir = duac.opt(
        layers_of_ones(layers, columns), drop_rate=rate, passes=[duac.EdgeReplication(copies=copies)]
    )
    counts = seeded_draws(session(duac.export(ir, "seeded"), level), draws, x=EYE) * (copies * (1 - rate))
    assert np.abs(counts - np.rint(counts)).max() < 0.02
    return np.rint(counts).astype(int)


def is_binomial(counts, trials, keep):
    """A chi-square test whose outermost bins reach as far into the tails as the sample can."""
    true, chances = stats.binom(trials, keep), np.geomspace(10 / counts.size, 0.5, 12)
    cuts = np.unique(np.concatenate([true.ppf(chances) - 1, true.ppf(chances), true.isf(chances)]))
    cuts = cuts[(true.cdf(cuts) * counts.size >= 5) & (true.sf(cuts) * counts.size >= 5)]
    seen = np.bincount(np.searchsorted(cuts, counts.ravel()), minlength=len(cuts) + 1)
    return stats.chisquare(seen, counts.size * np.diff([0, *true.cdf(cuts), 1])).pvalue > 1e-4


@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.parametrize("rate", [0.5, 0.2, 1e-4])
@pytest.mark.parametrize("copies", [1, 7, 900])
def test_kept_copies_are_binomial(rate, copies, level):
    counts = kept_counts(rate, copies, level, 200)
    assert is_binomial(counts, copies, 1 - rate)
    assert not is_binomial(counts, copies, 1 - rate * (1.6 if rate < 0.01 else 1.01))


@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.parametrize(("rate", "copies"), [(0.5, 1), (0.2, 1), (0.2, 3), (1e-4, 2000)])
def test_sixteen_layers_are_independent_into_their_joint_tails(rate, copies, level):
    counts = kept_counts(rate, copies, level, 100, layers=16, columns=128)
    assert is_binomial(counts.sum(axis=1), 16 * copies, 1 - rate)
    counts[:, 1:4] = counts[:, :1]  # Four layers that share their filters
    assert not is_binomial(counts.sum(axis=1), 16 * copies, 1 - rate)


@pytest.mark.parametrize("axes", [(0,), (2,), (3,)], ids=["seeds", "rows", "columns"])
def test_neighbors_are_independent(axes):
    counts = np.moveaxis(kept_counts(0.5, 1, LEVELS[-1], 320), axes, (0,))
    assert is_binomial(counts.reshape(-1, 16, *counts.shape[1:]).sum(axis=1), 16, 0.5)


def test_the_corners_of_a_rectangle_are_independent():
    bits = kept_counts(0.5, 1, LEVELS[-1], 400)[:, 0]
    assert is_binomial(bits.reshape(400, 2, 16, 2, 128).sum(axis=(1, 3)), 4, 0.5)


def test_each_block_follows_its_own_count_and_rate():
    counts, rates = np.tile([0, 1, 6, 181], (32, 64)), np.repeat([0.5, 0.1], 16)[:, None]
    ir = duac.AttachFilters()(duac.load(layers_of_ones(1, 256)))
    ir = duac.map_edges(
        ir, lambda edge: edge.replace(filters=edge.filters.replace(law=duac.Independent(drop_rate=rates)))
    )
    ir = duac.EdgeReplication(per_block={"m0": duac.Copies.of(counts)})(ir)
    kept = np.rint(seeded_draws(duac.export(ir, "seeded"), 100, x=EYE)[:, 0] * counts * (1 - rates))
    assert not kept[..., 0::4].any()
    for column, trials in ((1, 1), (2, 6), (3, 181)):
        assert is_binomial(kept[:, :16, column::4], trials, 0.5)
        assert is_binomial(kept[:, 16:, column::4], trials, 0.9)
        assert not is_binomial(kept[:, 16:, column::4], trials, 0.5)


def test_a_joint_law_is_drawn_from_its_table():
    table = np.array([0.3, 0.05, 0.0, 0.65])
    custom = duac.CustomFilters(blocks={"m0": np.array(0), "m1": np.array(1)}, law=duac.Joint(table=table))
    ir = duac.AttachFilters(custom=(custom,))(duac.load(layers_of_ones(2, 1)))
    states = seeded_draws(duac.export(ir, "seeded"), 4000, x=EYE)[:, :, 0, 0] @ [1, 2]
    seen = np.bincount(states.astype(int), minlength=4)
    assert seen[2] == 0
    assert stats.chisquare(seen[[0, 1, 3]], 4000 * table[[0, 1, 3]]).pvalue > 1e-3


@pytest.mark.parametrize("opset", [18, 22, 24])
@pytest.mark.parametrize("level", [LEVELS[0], LEVELS[-1]])
def test_every_run_of_a_random_export_is_a_new_draw(opset, level):
    ort.set_seed(1)
    loaded = session(
        duac.export(duac.AttachFilters(drop_rate=0.2)(duac.load(layers_of_ones(1, 8, opset)))), level
    )
    masks = np.array([loaded.run(None, {"x": EYE})[0] for _ in range(1600)]).astype(int)
    assert len(np.unique(masks, axis=0)) == 1600
    assert is_binomial(masks.reshape(-1, 16, 256).sum(axis=1), 16, 0.8)


@pytest.mark.parametrize("scheme", ["dropconnect", "node-dropout"])
def test_fused_and_explicit_exports_have_one_output_law(scheme):
    right, wrong = (
        duac.opt(mlp(4, 6, 2), scheme=scheme, passes=[f"edge-replication:copies={n}"]) for n in (20, 10)
    )
    assert_fused_matches_explicit(right, wrong, x=normal(1, 4))


@pytest.mark.parametrize("copies", [1, 50])
def test_a_token_meets_the_same_filters_wherever_it_stands(copies):
    source = parse(
        "e (int64[N] x) => (float[N, 96] y) { y = Gather (table, x) }", table=np.ones((500, 96), np.float32)
    )
    ir = duac.opt(source, passes=[duac.EdgeReplication(copies=copies)])
    rows = seeded_draws(duac.export(ir, "seeded"), 300, x=np.array([3, 499, 3, -1, *range(100, 116)]))
    assert np.array_equal(rows[:, :2], rows[:, 2:4])
    assert is_binomial(np.rint(rows[:, 4:] * copies / 2).sum(axis=1), 16 * copies, 0.5)


def large_layer(counts, rate=0.5):
    """An export whose output is its own 2²⁰ multipliers, and the copies of each."""
    each = np.resize(counts, (32, 2**15))
    copies = duac.Copies.of(each if len(counts) > 1 else counts[0])
    step = duac.EdgeReplication(per_block={"m0": copies})
    model = duac.export(duac.opt(layers_of_ones(1, 2**15), drop_rate=rate, passes=[step]), "seeded")
    assert "Scan" in {node.op_type for node in model.graph.node}
    return model, each


@pytest.mark.parametrize("counts", [[1], [40], [3, 40]])
def test_a_large_layer_is_drawn_in_independent_blocks(counts):
    model, each = large_layer(counts)
    kept = np.rint(seeded_draws(model, 2, x=EYE) * each / 2)
    for column, trials in enumerate(counts):
        across_blocks = kept[..., column :: len(counts)].reshape(2, 4, -1).sum(axis=1)
        assert is_binomial(across_blocks, 4 * trials, 0.5)
        assert not is_binomial(across_blocks, 4 * trials, 0.505)


@pytest.mark.parametrize(("layers", "columns"), [(1, 2**15), (3, 2731)], ids=["in blocks", "in a sweep"])
@pytest.mark.parametrize(("rate", "copies"), [(0.5, 40), (0.5, 9000), (1e-5, 3)])
def test_patches_give_many_weights_their_tails(rate, copies, layers, columns):
    ir = duac.opt(
        layers_of_ones(layers, columns), drop_rate=rate, passes=[duac.EdgeReplication(copies=copies)]
    )
    model = duac.export(ir, "seeded")
    assert ("Scan" in {node.op_type for node in model.graph.node}) == (layers == 1)

    def kept():
        return np.rint(seeded_draws(model, 2**18 // (layers * columns), x=EYE) * (copies * (1 - rate)))

    assert is_binomial(kept(), copies, 1 - rate)
    graphs = [model.graph, *(node.attribute[0].g for node in model.graph.node if node.op_type == "Scan")]
    (patch,) = (node for graph in graphs for node in graph.node if node.op_type == "ScatterElements")
    patch.op_type = "Identity"
    del patch.input[1:]
    assert not is_binomial(kept(), copies, 1 - rate)


@pytest.mark.parametrize("counts", [[1], [40], [3, 40]])
def test_a_large_layer_of_awkward_size_keeps_its_weights_in_place(counts):
    weight, each = (
        np.arange(1.0, 733 * 727 + 1, dtype=np.float32).reshape(733, 727),
        np.resize(counts, (733, 727)),
    )
    source = parse("g (float[733, 733] x) => (float[733, 727] y) { [m] y = MatMul (x, w) }", w=weight)
    model = duac.export(
        duac.opt(
            source,
            passes=[
                duac.EdgeReplication(per_block={"m": duac.Copies.of(each if len(counts) > 1 else counts[0])})
            ],
        ),
        "seeded",
    )
    assert "Scan" in {node.op_type for node in model.graph.node}
    kept = seeded_draws(model, 2, x=np.eye(733, dtype=np.float32)) / weight * each / 2
    assert np.abs(kept - np.rint(kept)).max() < 1e-4
    for trials in counts:
        drawn = np.rint(kept[:, each == trials])
        assert is_binomial(drawn, trials, 0.5) and not is_binomial(drawn, trials, 0.505)


def test_patches_fall_on_every_part_of_a_block_alike_and_independently():
    # No cell is small enough for a drop at this rate, so each one comes from a patch.
    model, _ = large_layer([2], 2.5e-5)
    dropped = seeded_draws(model, 60, x=EYE).reshape(240, -1) < 0.9
    by_part = dropped.reshape(240, 32, -1).sum(axis=(0, 2))
    assert stats.chisquare(by_part, np.full(32, by_part.mean())).pvalue > 1e-3
    assert dropped[..., [0, -1]].sum() <= 2
    assert is_binomial(dropped.reshape(-1, 2**16).sum(axis=1), 2**16, 5e-5)
    assert not is_binomial(dropped.reshape(-1, 2**16).sum(axis=1), 2**16, 6e-5)


def test_layers_that_share_a_sweep_keep_their_own_laws():
    counts = [[2, 9], [9, 30, 400], [5], [5]]
    each = np.array([np.resize(row, (32, 6)) for row in counts])
    step = duac.EdgeReplication(per_block={f"m{k}": duac.Copies.of(n) for k, n in enumerate(each)})
    kept = np.rint(
        seeded_draws(duac.export(duac.opt(layers_of_ones(4, 6), passes=[step]), "seeded"), 200, x=EYE)
        * each
        / 2
    )
    for layer, row in enumerate(counts):
        for trials in row:
            drawn = kept[:, layer][:, each[layer] == trials]
            assert is_binomial(drawn, trials, 0.5) and not is_binomial(drawn, trials, 0.53)


MIXED = [0, 1, 3, 40, 700, 9000, 2, 181]


@pytest.mark.parametrize(("layers", "columns"), [(1, 2**14), (3, 2728)], ids=["in blocks", "in a sweep"])
@pytest.mark.parametrize("rate", [0.5, 0.02])
def test_patches_give_each_count_its_own_tails(rate, layers, columns):
    each = np.resize(MIXED, (32, columns))
    step = duac.EdgeReplication(per_block={f"m{k}": duac.Copies.of(each) for k in range(layers)})
    model = duac.export(duac.opt(layers_of_ones(layers, columns), drop_rate=rate, passes=[step]), "seeded")

    def right():
        kept = seeded_draws(model, 2**22 // (layers * each.size), x=EYE) * each * (1 - rate)
        assert np.abs(kept - np.rint(kept)).max() < 0.02 and not kept[..., 0 :: len(MIXED)].any()
        return [is_binomial(np.rint(kept[..., each == n]), n, 1 - rate) for n in MIXED[1:]]

    assert all(right())
    graphs = [model.graph, *(node.attribute[0].g for node in model.graph.node if node.op_type == "Scan")]
    (patch,) = (node for graph in graphs for node in graph.node if node.op_type == "ScatterElements")
    patch.op_type = "Identity"
    del patch.input[1:]
    assert not any(right()[3:5])


MEASURED = duac.AttachFilters(law=Uncertain(lowest=0.1, drop_rate=0.3))


@pytest.mark.parametrize("counts", [[5], [0, 3, 40]])
def test_a_large_layer_is_divided_by_the_share_of_its_copies_that_are_on(counts):
    each = np.resize(counts, (32, 16411))  # A prime, so that the blocks are padded
    step = duac.EdgeReplication(per_block={"m0": duac.Copies.of(each if len(counts) > 1 else counts[0])})
    ir = duac.opt(layers_of_ones(1, 16411), drop_rate=0.3, passes=[step])
    model = duac.export(duac.opt(layers_of_ones(1, 16411), passes=[MEASURED, step]), "seeded")
    assert "Scan" in {node.op_type for node in model.graph.node}
    plain, gained = (seeded_draws(m, 1, x=EYE)[0, 0] for m in (duac.export(ir, "seeded"), model))
    share = np.average(plain.astype(np.float64), weights=each)
    assert abs(share - 1) > 1e-5
    np.testing.assert_allclose(gained, plain / share, rtol=3e-6)


@pytest.mark.parametrize("rows", [50, 2**14])
def test_only_a_large_embedding_takes_the_mean_of_its_gain(rows):
    source = parse(
        "e (int64[N] x) => (float[N, 128] y) { y = Gather (table, x) }",
        table=np.ones((rows, 128), np.float32),
    )
    ir = duac.opt(source, passes=[MEASURED, duac.EdgeReplication(copies=9)])
    found = seeded_draws(duac.export(ir, "seeded"), 20, x=np.arange(50))
    assert np.allclose(found.mean(axis=(1, 2)), 1, atol=1e-5) == (rows == 50)
    kept = np.rint(found * 9 * 0.7)
    assert is_binomial(kept, 9, 0.7) and not is_binomial(kept, 9, 0.71)
