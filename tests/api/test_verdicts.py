"""Inputs on which a careless check says "holds" or "proved" of a network that fails."""

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st

import duacompiler as duac
from duacompiler.checking.scale import scale_of
from duacompiler.ir_schemas.scenarios import with_true_rates
from tests.networks import mlp, normal, parse, residual_cnn, run, seeded_draws, session

WEIGHTS = {"w": normal(6, 12) / 2, "v": normal(12, 4) / 3, "b": normal(4) / 10}
ROWS, NEW, QUICK = normal(900, 6), normal(600, 6, seed=1), {"draws": 300, "filters": "seeded"}


def classifier(rest="y = Identity (z)", outputs="", **tensors):
    body = "h = MatMul (x, w)  a = Relu (h)  z = Gemm (a, v, b)"
    return parse(f"g (float[N, 6] x) => (float[N, 4] y{outputs}) {{ {body}  {rest} }}", **WEIGHTS | tensors)


def row_failure_rate(source, compiled, rows):
    loaded, expected = session(compiled.model), run(source, x=rows)
    seeds = np.arange(2 * len(rows), dtype=np.int32).reshape(-1, 2)
    found = np.array(
        [loaded.run(None, {"x": x[None], "duac_seed": s})[0][0] for x, s in zip(rows, seeds, strict=True)]
    )
    gaps = np.abs(np.subtract(found, expected, where=found != expected, out=np.zeros_like(found)))
    return np.mean(gaps.max(axis=1) > compiled.report.epsilon["y"])


@pytest.mark.parametrize("share", [0.2, 0.9])
def test_a_frequent_row_counts_as_often_as_it_occurs(share):
    rng = np.random.default_rng(0)
    data, new = ((normal(n, 6) + 8) * (rng.random((n, 1)) > share) + np.float32(0) for n in (3000, 600))
    compiled = duac.compile(classifier(), data=data, **QUICK)
    assert row_failure_rate(classifier(), compiled, new) <= 0.05
    assert row_failure_rate(classifier(), compiled, normal(300, 6, seed=2) + 8) <= 0.05
    blind = duac.compile(classifier(), data=np.unique(data, axis=0), **QUICK)
    assert row_failure_rate(classifier(), blind, 0 * new) > 0.1
    assert duac.verify(classifier(), blind.model, data=np.concatenate([new, new + new])).passed is False


def test_repeating_rows_adds_no_evidence():
    with pytest.raises(duac.DuacError, match=r"100 distinct examples.*takes 106"):
        duac.compile(classifier(), data=np.tile(ROWS[:100], (30, 1)))
    report = duac.compile(classifier(), data=np.tile(ROWS[:150], (20, 1)), **QUICK).report
    assert 90 <= report.independent_rows <= 134


def test_a_group_is_split_whole_and_counts_once():
    frames, video = np.repeat(ROWS[:150], 10, axis=0) + normal(1500, 6) / 100, np.arange(1500) // 10
    compiled = duac.compile(classifier(), data=frames, groups=video, **QUICK)
    assert compiled.report.independent_rows == compiled.report.row_draws < 135
    assert row_failure_rate(classifier(), compiled, NEW) <= 0.05
    again = duac.verify(classifier(), compiled.model, data=frames, groups=video)
    assert again.independent_rows == compiled.report.independent_rows
    with pytest.raises(duac.DuacError, match=r"50 groups.*takes 106"):
        duac.compile(classifier(), data=frames, groups=video // 3)


@pytest.mark.parametrize(
    ("rest", "tensors"),
    [
        ("y = Add (z, m)", {"m": np.float32([0, 0, 0, -1e9])}),
        ("y = Add (z, m)", {"m": np.float32([0, 0, 0, -np.inf])}),
        ("y = Identity (z)", {"b": WEIGHTS["b"] + 500}),
        (
            "s = Gather <axis = 1> (x, i)  r = Mul (s, m)  y = Add (z, r)",
            {"m": np.float32(300), "i": np.arange(4)},
        ),
    ],
    ids=["mask", "infinite mask", "offset", "residual"],
)
def test_a_percentage_is_a_share_of_what_the_weights_move(rest, tensors):
    source = classifier(rest, **tensors)
    compiled = duac.compile(source, data=ROWS, **QUICK)
    assert 0.5 < compiled.report.epsilon["y"] / (0.01 * np.abs(run(classifier(), x=ROWS)).max()) < 1.1
    assert row_failure_rate(source, compiled, NEW) <= 0.05


def test_minus_infinity_before_a_softmax_is_sized_like_a_large_mask():
    sources = (
        classifier("s = Add (z, m)  y = Softmax (s)", m=np.float32([0, 0, 0, low])) for low in (-1e4, -np.inf)
    )
    finite, infinite = (duac.compile(source, data=ROWS, **QUICK).report for source in sources)
    assert infinite.epsilon == finite.epsilon and infinite.edges == pytest.approx(finite.edges, rel=0.1)


@given(st.integers(16, 500), st.floats(50, 1e9), st.floats(-1e3, 1e3))
def test_neither_a_stray_row_nor_an_offset_inflates_the_scale(rows, stray, offset):
    moves = normal(rows, 5, dtype=np.float64)
    y = np.concatenate([moves, np.full((1, 5), stray)]) + offset
    assert 0 < scale_of(y, np.full_like(y, offset)) <= np.abs(moves).max() * (1 + 1e-9)
    assert scale_of(moves, 0 * moves) == np.abs(moves).max()


FLAGGED = classifier(
    "y = Identity (z)  t = ReduceMax <keepdims = 0> (z, one)  ok = Greater (t, low)",
    ", bool[N] ok, float[N] t",
    one=np.array([1]),
    low=np.float32(-99),
)


def test_agreement_watches_every_class_output_unless_one_is_picked():
    options = {"data": ROWS, "agreement": 0.95, **QUICK}
    both, flag = duac.compile(FLAGGED, **options), duac.compile(FLAGGED, class_output="ok", **options)
    kept, lost = (
        np.mean(seeded_draws(c.model, 40, x=NEW).argmax(axis=2) == run(FLAGGED, x=NEW).argmax(axis=1))
        for c in (both, flag)
    )
    assert lost < 0.95 <= both.report.agreement_bound <= kept
    assert (both.report.watched_outputs, flag.report.uncovered_outputs) == (("y", "ok"), ("y", "t"))
    assert "'y', 'ok'" in both.summary() and "no contract covers 'y', 't'" in flag.summary()
    with pytest.raises(duac.DuacError, match="which 't' is not"):
        duac.compile(FLAGGED, class_output="t", **options)


def test_agreement_needs_rows_enough_to_speak_of_new_inputs():
    with pytest.raises(duac.DuacError, match=r"takes 475 \(459 to check"):
        duac.compile(classifier(), data=ROWS[:474], agreement=0.99)
    with pytest.raises(duac.DuacError, match="no number of rows"):
        duac.compile(classifier(), data=ROWS, agreement=1)


def test_an_agreement_network_holds_across_the_rates_that_it_reports():
    compiled = duac.compile(classifier(), data=ROWS, agreement=0.9, drop_rate=0.1, **QUICK)
    (low, high), expected = (
        compiled.report.tolerated_drop_rates["0.1"],
        run(classifier(), x=NEW).argmax(axis=1),
    )

    def agreement(rate):
        model = duac.export(with_true_rates(compiled.ir, rate - 0.1), "seeded")
        return np.mean(seeded_draws(model, 50, x=NEW).argmax(axis=2) == expected)

    assert low < 0.09 and high >= 0.1 and min(agreement(low), agreement(high)) >= 0.9 > agreement(0.6)


def test_a_proof_is_for_its_own_shapes():
    source = parse(
        "g (float[N, T, 3] x) => (float[N, 2] y) { z = MatMul (x, w)  y = ReduceSum <keepdims = 0> (z, one) }",
        w=normal(3, 2),
        one=np.array([1]),
    )
    short, long = (np.tanh(normal(200, steps, 3)) for steps in (2, 30))
    for given_as in ({"shape": {"x": (1, 2, 3)}}, {"data": short}):
        model = duac.compile(source, prove=True, epsilon=0.1, draws=200, **given_as).model
        assert (
            duac.verify(source, model).guarantee
            == duac.verify(source, model, data=short).guarantee
            == "proved"
        )
        assert duac.verify(source, model, data=long, shape={"x": (1, 30, 3)}).guarantee == "measured"


def test_a_proof_is_for_its_own_source(duac_cli):
    np.save("x.npy", ROWS * (np.arange(6) < 5))
    onnx.save(classifier(), "a.onnx")
    onnx.save(classifier(w=WEIGHTS["w"] + np.float32(9) * (np.arange(6) == 5)[:, None]), "b.onnx")
    duac_cli(
        "compile", "a.onnx", "--data", "x.npy", "--scheme", "node-dropout", "--merge", "max", "-o", "c.onnx"
    )
    same, other = (
        duac_cli("verify", source, "c.onnx", "--data", "x.npy")[1] for source in ("a.onnx", "b.onnx")
    )
    assert "(proved)" in same and "differs" not in same
    assert "proved" not in other and "differs" in other


@pytest.mark.parametrize("how", [{"prove": True}, {"scheme": "node-dropout", "merge": "max"}], ids=str)
def test_a_proved_contract_needs_no_more_draws_or_rows_at_a_tiny_delta(how):
    usual, tiny = (duac.compile(mlp(6, 4, 2), data=np.tanh(ROWS[:40]), delta=d, **how) for d in (0.05, 1e-9))
    assert (tiny.report.guarantee, tiny.report.draws) == ("proved", usual.report.draws)
    assert tiny.report.failure_bound <= 1e-9
    assert duac.verify(mlp(6, 4, 2), tiny.model, data=np.tanh(NEW[:40])).guarantee == "proved"


@pytest.mark.parametrize(
    "source", [residual_cnn(), mlp(40, 300, 3), mlp(6, 8, 3, dtype=np.float16)], ids="abc"
)
def test_max_merge_passes_down_to_the_rounding_of_the_type(source):
    step = np.finfo(np.float16 if source.graph.input[0].type.tensor_type.elem_type == 10 else np.float32).eps
    options = {"scheme": "node-dropout", "merge": "max", "draws": 200}
    assert duac.compile(source, epsilon=f"{100 * 8 * float(step)}%", **options).report.guarantee == "proved"
