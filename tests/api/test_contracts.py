"""Each kind of contract, on the example model and on small ones."""

import json
from dataclasses import replace

import numpy as np
import pytest
from onnxruntime import quantization
from scipy import stats

import duacompiler as duac
from duacompiler.exporting import limits
from duacompiler.ir_schemas.scenarios import with_true_rates
from duacompiler.sizing.estimation import Sensitivities
from duacompiler.sizing.gauge import Gauge
from tests.networks import mlp, normal, parse, run, seeded_draws, session

SOURCE, ROWS, NEW = mlp(6, 8, 3), normal(900, 6), normal(32 * 400, 6, seed=1).reshape(400, 32, 6)


def failure_rate(ir, epsilon, source=SOURCE, batches=NEW):
    loaded, original = session(duac.export(ir, "seeded")), session(source)
    errors = [
        np.abs(
            loaded.run(None, {"x": x, "duac_seed": np.array([k, 1], np.int32)})[0]
            - original.run(None, {"x": x})[0]
        ).max()
        for k, x in enumerate(batches)
    ]
    return np.mean(np.array(errors) > epsilon)


@pytest.fixture(scope="module")
def sized():
    return duac.compile(SOURCE, data=ROWS)


def test_the_default_contract_holds_on_new_batches_and_not_by_much(sized):
    report = sized.report
    # The check ended at one of four early looks, which share 40% of the risk.
    at_the_look = 1 - 0.1 * (1 - report.check_confidence)
    assert report.draws < 2500
    assert report.failure_bound == pytest.approx(
        stats.beta.ppf(at_the_look, report.failures + 1, report.draws - report.failures)
    )
    assert report.failure_bound <= 0.05 and report.row_failure_bound <= 0.05
    assert (
        failure_rate(sized.ir, report.epsilon["y"])
        <= 0.05
        < failure_rate(sized.ir, 0.7 * report.epsilon["y"])
    )


def test_the_report_explains_the_size(sized):
    report = sized.report
    assert sum(layer.edges for layer in report.layers) == report.edges == report.filters
    assert sum(layer.error_share for layer in report.layers) == pytest.approx(1)
    assert 0.9 * report.edges < report.first_order_minimum_edges <= report.edges
    enough, too_few = (
        duac.opt(SOURCE, passes=[duac.EdgeReplication(copies=int(k * report.uniform_copies))])
        for k in (1.2, 0.5)
    )
    assert failure_rate(enough, report.epsilon["y"]) <= 0.05 < failure_rate(too_few, report.epsilon["y"])
    plain = duac.opt(SOURCE, passes=["edge-replication"])
    assert 0.01 < failure_rate(plain, report.unprotected_error["y"]) < 0.12


def test_the_one_count_for_all_survives_a_few_draws_that_miss_the_tail(sized, monkeypatch):
    level, lucky = Gauge.level, [0.55]

    def first_too_low(gauge, model, precise=True):
        one_count = all(edge.filters.copies.rungs is None for edge in duac.edges(model.network))
        return lucky.pop() * gauge.margin if one_count and lucky else level(gauge, model, precise)

    monkeypatch.setattr(Gauge, "level", first_too_low)
    found = duac.compile(SOURCE, data=ROWS).report.uniform_copies
    assert not lucky and found == pytest.approx(sized.report.uniform_copies, rel=0.25)


def test_the_contract_holds_at_the_ends_of_the_tolerated_rates_but_not_far_beyond(sized):
    for rate in sized.report.tolerated_drop_rates["0.5"]:
        near, far = (with_true_rates(sized.ir, k * (rate - 0.5)) for k in (1, 30))
        assert (
            failure_rate(near, sized.report.epsilon["y"])
            <= 0.05
            < failure_rate(far, sized.report.epsilon["y"])
        )


def test_verify_never_uses_a_row_that_sized_the_network(sized):
    assert duac.verify(SOURCE, sized.model, data=ROWS).held_out_rows == sized.report.held_out_rows == 300
    twice = np.concatenate([ROWS[::-1], ROWS]).astype(float)
    assert duac.verify(SOURCE, sized.model, data=twice).independent_rows == 300
    with pytest.raises(duac.DuacError, match=r"that did not size the network.*takes 90"):
        duac.verify(SOURCE, sized.model, data=ROWS[:200])
    with pytest.raises(duac.DuacError, match="give examples with --data"):
        duac.verify(SOURCE, sized.model)


def test_verify_catches_another_source(sized):
    report = duac.verify(mlp(6, 8, 3, seed=5), sized.model, data=ROWS)
    assert (report.passed, report.same_source) == (False, False)


@pytest.mark.parametrize("rate", [1e-4, 0.02, 0.9])
def test_sizing_finds_its_way_at_extreme_drop_rates(rate):
    compiled = duac.compile(SOURCE, data=ROWS, drop_rate=rate)
    assert failure_rate(compiled.ir, compiled.report.epsilon["y"]) <= 0.05
    assert rate > 1e-4 or compiled.report.growth < 2


def test_centering_saves_edges_and_zero_weights_have_none():
    weight = normal(6, 3) * (normal(6, 3, seed=1) > 0)
    source = parse("g (float[N, 6] x) => (float[N, 3] y) { y = MatMul (x, w) }", w=weight)
    centered, plain = (duac.compile(source, data=ROWS + 5, no_center=flag) for flag in (False, True))
    assert plain.report.edges > 3 * centered.report.edges
    (edge,) = duac.edges(centered.ir.network)
    assert np.array_equal(edge.filters.copies.dense((6, 3)) == 0, weight == 0)


def test_max_growth_keeps_its_budget_and_reports_a_true_epsilon():
    compiled = duac.compile(SOURCE, data=ROWS, max_growth=50)
    assert 45 < compiled.report.growth <= 50
    assert (
        failure_rate(compiled.ir, compiled.report.epsilon["y"])
        <= 0.05
        < failure_rate(compiled.ir, 0.6 * compiled.report.epsilon["y"])
    )


def test_agreement_and_accuracy_on_digits(examples):
    x, labels = np.load(examples / "digits.npz")["pixels"], np.load(examples / "labels.npy")
    compiled = duac.compile(
        examples / "base.onnx", data=x, labels=labels, agreement=0.97, drop_rate=0.1, filters="seeded"
    )
    classes, expected = (
        seeded_draws(compiled.model, 100, pixels=x).argmax(axis=2),
        run(examples / "base.onnx", pixels=x).argmax(axis=1),
    )
    assert np.mean(classes == expected) == pytest.approx(compiled.report.agreement, abs=0.015)
    assert np.mean(classes == labels) == pytest.approx(compiled.report.accuracy, abs=0.03)
    assert compiled.report.growth < 30


def test_a_model_with_only_labels_needs_agreement():
    source = parse(
        "g (float[N, 6] x) => (int64[N] y) { s = MatMul (x, w)  y = ArgMax <axis = 1, keepdims = 0> (s) }",
        w=normal(6, 3),
    )
    with pytest.raises(duac.DuacError, match=r"only label outputs.*--agreement"):
        duac.compile(source, data=ROWS)
    compiled = duac.compile(source, data=ROWS, agreement=0.95, filters="seeded")
    assert np.mean(seeded_draws(compiled.model, 50, x=NEW[0]) == run(source, x=NEW[0])) > 0.9


def test_each_float_output_has_its_own_epsilon():
    source = parse(
        "g (float[N, 6] x) => (float[N, 3] y, float[N, 3] z) { y = MatMul (x, w)  z = MatMul (x, v) }",
        w=normal(6, 3),
        v=1e4 * normal(6, 3),
    )
    epsilon = duac.compile(source, data=ROWS).report.epsilon
    assert epsilon["z"] == pytest.approx(1e4 * epsilon["y"])


def test_max_merge_is_proved_and_its_size_ignores_epsilon():
    loose, tight = (
        duac.compile(SOURCE, scheme="node-dropout", merge="max", epsilon=e) for e in ("10%", 1e-5)
    )
    assert loose.report.edges == tight.report.edges == 9 * 72
    assert (tight.report.guarantee, tight.report.proved_bound) == ("proved", 14 / 2**9)
    assert "reliable max" in tight.summary() and failure_rate(tight.ir, 1e-5) <= 0.05
    assert duac.verify(SOURCE, tight.model, data=ROWS).guarantee == "proved"
    assert duac.verify(SOURCE, tight.model, delta=0.005).passed is False


def test_a_proof_does_not_carry_over_to_another_epsilon_or_box():
    model = duac.compile(SOURCE, prove=True).model
    kinds = [
        duac.verify(SOURCE, model, **change).guarantee
        for change in ({}, {"epsilon": 0.005}, {"range": (-2, 2)}, {"data": ROWS})
    ]
    assert kinds == ["proved", "measured", "measured", "measured"]


@pytest.mark.parametrize("scheme", ["dropconnect", "node-dropout"])
@pytest.mark.parametrize(
    "options",
    [
        {"topology": "tree"},
        {"topology": "layered", "first_layer": "keep"},
        {"topology": "layered", "first_layer": "precompose", "zeroth_activation": "tanh"},
        {"first_layer": "precompose", "filters": "inputs"},
        {"filters": "mean"},
        {"method": "subsets"},
    ],
    ids=str,
)
def test_every_construction_is_sized_to_its_contract(options, scheme):
    source, rows = mlp(2, 4, 1), normal(600, 2)
    compiled = duac.compile(source, data=rows, epsilon="10%", scheme=scheme, draws=400, **options)
    epsilon = compiled.report.epsilon["y"]
    assert failure_rate(compiled.ir, epsilon, source, NEW[..., :2].copy()) <= 0.05
    assert duac.verify(source, compiled.model, data=rows).passed
    if "method" in options:
        assert (
            "does not keep mean mode" in compiled.summary()
            and compiled.report.mean_mode_error["y"] > epsilon / 4
        )
    else:
        assert compiled.report.mean_mode_error["y"] <= epsilon / 10


def test_a_wide_tanh_network_compiles_by_subsets():
    source = mlp(1, 64, 1)
    compiled = duac.compile(source, method="subsets", epsilon="5%", draws=300)
    assert compiled.report.terms <= 128
    assert failure_rate(compiled.ir, compiled.report.epsilon["y"], source, np.tanh(NEW[:200, :, :1])) <= 0.05


def test_a_truncated_expansion_meets_a_contract_only_above_its_bias():
    options = {"method": "subsets", "order": 1, "drop_rate": 0.1, "data": normal(300, 5), "draws": 200}
    assert duac.compile(mlp(5, 1, last="Tanh"), epsilon="30%", **options).passed
    with pytest.raises(duac.ContractError, match="Would pass"):
        duac.compile(mlp(5, 1, last="Tanh"), epsilon="0.5%", **options)


def test_a_failed_check_is_reported_though_the_next_attempt_would_be_too_large(monkeypatch):
    source = mlp(5, 1, last="Tanh")
    options = {"method": "subsets", "order": 0, "epsilon": "30%", "filters": "inputs"}
    options |= {"data": normal(300, 5), "draws": 200}
    first = duac.compile(source, dry_run=True, **options).report.filters
    monkeypatch.setattr(limits, "MAX_FILTER_INPUTS", first)
    with pytest.raises(duac.ContractError, match="Would pass") as failure:
        duac.compile(source, **options)
    assert (failure.value.report.attempts, failure.value.report.filters) == (1, first)
    monkeypatch.setattr(limits, "MAX_FILTER_INPUTS", first - 1)
    with pytest.raises(duac.TooLargeError):
        duac.compile(source, **options)


def test_a_mean_export_that_is_far_from_the_source_does_not_pass():
    with pytest.raises(duac.ContractError) as failure:
        duac.compile(mlp(1, 2, 1), method="subsets", filters="mean", range=(-4, 4), draws=200)
    assert failure.value.report.mean_mode_error["y"] > failure.value.report.epsilon["y"]


def test_an_output_that_is_nan_never_passes():
    source = parse(
        "g (float[N, 6] x) => (float[N, 1] y) { h = MatMul (x, w)  y = Log (h) }",
        w=np.ones((6, 1), np.float32),
    )
    with pytest.raises(duac.ContractError, match="NaN or infinite"):
        duac.compile(source, range=(1, 2), copies=1, epsilon=1e30)
    with pytest.raises(duac.DuacError, match="source's own output 'y' is NaN"):
        duac.compile(source)


def test_the_counts_file_rebuilds_the_explicit_network(tmp_path):
    compiled = duac.compile(
        mlp(6, 3), data=ROWS + 2, epsilon="30%", filters="inputs", counts=tmp_path / "n.npz"
    )
    counts, rng = np.load(tmp_path / "n.npz"), np.random.default_rng(0)
    copies, value, first, center = (
        counts[f"dense1.{key}"] for key in ("copies", "value", "first_filter", "center")
    )
    filters = (rng.random(compiled.report.filters) < 0.5).astype(np.float32)
    on = np.array([filters[a : a + n].sum() for a, n in zip(first.flat, copies.flat, strict=True)]).reshape(
        6, 3
    )
    expected = (ROWS[:4] - center) @ (on * value) + run(mlp(6, 3), x=center[None])
    np.testing.assert_allclose(
        run(compiled.model, x=ROWS[:4], **{str(counts["dense1.filter_input"]): filters}), expected, atol=1e-4
    )


def test_a_file_stores_its_contract_but_no_row_and_no_path(sized):
    contract = json.loads({entry.key: entry.value for entry in sized.model.metadata_props}["duac.contract"])
    assert (contract["epsilon"], contract["delta"], len(contract["sizing_rows"])) == (
        sized.report.epsilon,
        0.05,
        600 * 8,
    )
    assert not any(row.tobytes() in sized.model.SerializeToString() for row in ROWS[:100])


def test_a_statically_quantized_model_compiles_within_its_rounding(examples, tmp_path):
    x = np.load(examples / "digits.npz")["pixels"]

    class Calibration(quantization.CalibrationDataReader):
        batches = iter([{"pixels": x}])

        def get_next(self):
            return next(self.batches, None)

    quantization.quantize_static(examples / "base.onnx", tmp_path / "q.onnx", Calibration())
    compiled = duac.compile(tmp_path / "q.onnx", data=x, epsilon="5%", draws=400)
    assert compiled.report.source_edges == 2720
    assert duac.verify(tmp_path / "q.onnx", compiled.model, data=x, draws=1000).passed


def test_misleading_gradients_give_no_larger_network_than_one_count_for_all(monkeypatch):
    honest = Sensitivities.estimate

    def misleading(self, examples):
        rng = np.random.default_rng(0)
        found = honest(self, examples)
        return [replace(s, variance=np.exp(8 * rng.normal(size=s.variance.shape), dtype="f")) for s in found]

    monkeypatch.setattr(Sensitivities, "estimate", misleading)
    compiled = duac.compile(SOURCE, epsilon="5%")
    assert compiled.report.growth < 3 * compiled.report.uniform_copies
    assert len({layer.edges / layer.weights for layer in compiled.report.layers}) == 1
